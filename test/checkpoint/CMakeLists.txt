find_package(nlohmann_json REQUIRED)

fp8_add_gtest(checkpoint-test
  SOURCES AtomicTest.cpp DamageTest.cpp Disk.cpp LimitsTest.cpp OrdinaryTest.cpp
          QuantizedTest.cpp ReshardTest.cpp
  LIBRARIES fp8rt fp8rt-core nlohmann_json::nlohmann_json)
target_include_directories(checkpoint-test PRIVATE ../runtime)
target_compile_definitions(checkpoint-test PRIVATE
  FP8_TEST_DATA="${PROJECT_SOURCE_DIR}/test/data")
target_precompile_headers(checkpoint-test PRIVATE Fixture.h)
set_tests_properties(checkpoint-test PROPERTIES TIMEOUT 600)
