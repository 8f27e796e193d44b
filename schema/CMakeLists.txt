find_program(FP8_FLATC flatc REQUIRED)

add_custom_command(
  OUTPUT program_generated.h
  COMMAND ${FP8_FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          ${CMAKE_CURRENT_SOURCE_DIR}/program.fbs
  DEPENDS program.fbs)

add_library(fp8-schema INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/program_generated.h)
target_include_directories(fp8-schema SYSTEM INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(fp8-schema INTERFACE xxhash)
