# The AVX-512 BF16 kernels, which hold the plain AVX-512 ones, built for AVX2.
fp8_add_gemm_kernels(emulated 64 1 -march=x86-64-v3 -O1
  -include ${CMAKE_CURRENT_SOURCE_DIR}/EmulatedDot.h)
fp8_add_attention_kernels(emulated)

fp8_add_gtest(gemm-test
  SOURCES BlocksTest.cpp GemmTest.cpp Oracle.cpp PlanTest.cpp
  LIBRARIES fp8rt-gemm fp8rt-gemm-emulated)
fp8_add_gtest(attention-test
  SOURCES AttentionOracle.cpp AttentionTest.cpp Oracle.cpp
  LIBRARIES fp8rt-attention fp8rt-attention-emulated)

# Code for one instruction set must not stand in for another's at link time, so
# the kernels may define no symbol outside their own namespace.
foreach(kernels
    gemm-avx2 gemm-avx512 gemm-avx512bf16 attention-avx2 attention-avx512)
  string(REGEX MATCH "avx.*" variant ${kernels})
  add_test(NAME symbols-${kernels}
    COMMAND sh -c [[! echo "$("$0" -Cg --defined-only "$1")" | grep -v "$2"]]
            ${CMAKE_NM} $<TARGET_OBJECTS:fp8rt-${kernels}> ::${variant}::)
endforeach()
