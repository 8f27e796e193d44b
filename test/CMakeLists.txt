find_package(GTest REQUIRED)

# A GoogleTest program that ctest runs under the same name.
function(fp8_add_gtest name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;ENVIRONMENT" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE
    ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${arg_ENVIRONMENT}")
endfunction()

add_subdirectory(simulator)
add_subdirectory(gemm)
add_subdirectory(cuda)
add_subdirectory(runtime)
add_subdirectory(checkpoint)
add_subdirectory(fuzz)
if(FP8_BUILD_COMPILER)
  add_subdirectory(lit)
endif()
