add_executable(fp8-opt Main.cpp)
target_link_libraries(fp8-opt PRIVATE fp8-pipelines)
target_precompile_headers(fp8-opt REUSE_FROM fp8-upstream)
# The header was compiled for a library, and must match.
target_compile_options(fp8-opt PRIVATE -fPIC)
