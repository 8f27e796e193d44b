find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# What every part of the runtime, and every test of one, compiles against.
add_library(fp8rt-base INTERFACE)
target_include_directories(fp8rt-base INTERFACE . include)
target_link_libraries(fp8rt-base INTERFACE fp8-schema fmt::fmt-header-only)

add_subdirectory(cpu/gemm)
add_subdirectory(cuda)
