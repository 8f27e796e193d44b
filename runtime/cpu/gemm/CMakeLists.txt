# Compiles the kernels into the object library fp8rt-gemm-VARIANT. Vector.h
# explains the parameters; further arguments are compiler flags.
function(fp8_add_gemm_kernels variant register_bytes bf16_dot)
  set(target fp8rt-gemm-${variant})
  add_library(${target} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Kernels.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_compile_definitions(${target} PRIVATE
    FP8_GEMM_VARIANT=${variant}
    FP8_GEMM_REGISTER_BYTES=${register_bytes}
    FP8_GEMM_BF16_DOT=${bf16_dot})
  # Vectors wider than a register never leave the object, so their ABI is moot.
  target_compile_options(${target} PRIVATE -Wno-psabi -ffp-contract=off -fno-exceptions ${ARGN})
endfunction()

set(avx512 -march=x86-64-v4 -mprefer-vector-width=512)
fp8_add_gemm_kernels(avx2 32 0 -march=x86-64-v3)
fp8_add_gemm_kernels(avx512 64 0 ${avx512})
fp8_add_gemm_kernels(avx512bf16 64 1 ${avx512} -mavx512bf16 -mavx512vbmi)

add_library(fp8rt-gemm STATIC
  Blocked.cpp
  Gemm.cpp
  Operands.cpp
  $<TARGET_OBJECTS:fp8rt-gemm-avx2>
  $<TARGET_OBJECTS:fp8rt-gemm-avx512>
  $<TARGET_OBJECTS:fp8rt-gemm-avx512bf16>)
target_link_libraries(fp8rt-gemm PUBLIC fp8rt-base OpenMP::OpenMP_CXX)
