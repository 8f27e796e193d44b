cmake_minimum_required(VERSION 3.25)
if(FP8_CHECK_PACKAGES)
  include(cmake/SystemPackages.cmake)
endif()
project(fp8c VERSION 0.1.0 LANGUAGES C CXX)

option(FP8_BUILD_COMPILER "Build the compiler, which needs LLVM and MLIR" ON)
option(FP8_BUILD_PYTHON "Build the Python package, which needs nanobind" ON)
option(FP8_BUILD_TESTS "Build the tests and benchmarks" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

include(cmake/Cuda.cmake)
include(cmake/Sanitizers.cmake)

add_subdirectory(schema)
add_subdirectory(runtime)
add_subdirectory(tools/fp8-ckpt)
add_subdirectory(tools/fp8-run)

if(FP8_BUILD_COMPILER)
  include(cmake/Mlir.cmake)
  add_subdirectory(include/fp8)
  add_subdirectory(lib)
  add_subdirectory(tools/fp8-opt)
  add_subdirectory(tools/fp8-compile)
endif()

include(cmake/Install.cmake)

if(FP8_BUILD_PYTHON)
  include(cmake/Python.cmake)
  add_subdirectory(python)
  include(cmake/Package.cmake)
endif()

if(FP8_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
  add_subdirectory(bench)
  # A test builds these against an installation. Here they get their compile commands.
  add_library(fp8-examples OBJECT EXCLUDE_FROM_ALL
    examples/embedding/infer.c examples/embedding/train.cpp)
  target_link_libraries(fp8-examples PRIVATE fp8rt)
endif()
