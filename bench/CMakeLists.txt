add_executable(fp8-bench-ceilings Ceilings.cpp)
target_compile_options(fp8-bench-ceilings PRIVATE -mavx2)
target_link_libraries(fp8-bench-ceilings PRIVATE fp8rt-gemm)

# For tuning: built on request only.
add_executable(fp8-bench-matmul EXCLUDE_FROM_ALL Matmul.cpp ../runtime/cpu/Pages.cpp)
target_compile_options(fp8-bench-matmul PRIVATE -mavx2)
target_link_libraries(fp8-bench-matmul PRIVATE fp8rt-gemm)

add_executable(fp8-bench-attention EXCLUDE_FROM_ALL Attention.cpp)
target_compile_options(fp8-bench-attention PRIVATE -O1)
target_link_libraries(fp8-bench-attention PRIVATE fp8rt-attention)
