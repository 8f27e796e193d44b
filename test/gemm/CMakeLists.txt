# The AVX-512 BF16 kernels, which hold the plain AVX-512 ones, built for AVX2.
fp8_add_gemm_kernels(emulated 64 1 -march=x86-64-v3 -O1
  -include ${CMAKE_CURRENT_SOURCE_DIR}/EmulatedDot.h)

fp8_add_gtest(gemm-test
  SOURCES GemmTest.cpp Oracle.cpp PlanTest.cpp
  LIBRARIES fp8rt-gemm fp8rt-gemm-emulated)

# Code for one instruction set must not stand in for another's at link time, so
# the kernels may define no symbol outside their own namespace.
foreach(variant avx2 avx512 avx512bf16)
  add_test(NAME gemm-symbols-${variant}
    COMMAND sh -c [[! echo "$("$0" -Cg --defined-only "$1")" | grep -v "$2"]]
            ${CMAKE_NM} $<TARGET_OBJECTS:fp8rt-gemm-${variant}> ::${variant}::)
endforeach()
