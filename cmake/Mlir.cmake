# Debian's shared LLVM and MLIR, and the precompiled header over them.
find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

add_library(fp8-upstream STATIC ${PROJECT_SOURCE_DIR}/lib/Upstream.cpp)
target_include_directories(fp8-upstream PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib>)
target_include_directories(fp8-upstream SYSTEM PUBLIC
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_compile_features(fp8-upstream INTERFACE cxx_std_20)
# Only the shared libraries: a static MLIRIR would register dialects twice.
target_link_libraries(fp8-upstream PUBLIC MLIR LLVM)
# Without a timestamp in the header, ccache can reuse what is built on it.
target_compile_options(fp8-upstream PUBLIC
  "$<BUILD_INTERFACE:-O1;-fno-exceptions;SHELL:-Xclang -fno-pch-timestamp>")
# libstdc++ 12's std::stable_sort calls a function that it has deprecated.
target_compile_options(fp8-upstream PUBLIC $<BUILD_INTERFACE:-Wno-deprecated-declarations>)
target_precompile_headers(fp8-upstream PRIVATE ${PROJECT_SOURCE_DIR}/lib/Upstream.h)

function(fp8_add_library name)
  cmake_parse_arguments(arg "" "" "LIBRARIES" ${ARGN})
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC fp8-upstream ${arg_LIBRARIES})
  target_precompile_headers(${name} REUSE_FROM fp8-upstream)
  add_dependencies(${name} fp8-tablegen)
  string(REPLACE fp8- "" short ${name})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${short})
  set_property(GLOBAL APPEND PROPERTY FP8_LIBRARIES ${name})
endfunction()
