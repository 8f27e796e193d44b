add_executable(fp8-compile Main.cpp)
target_include_directories(fp8-compile PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib)
target_compile_options(fp8-compile PRIVATE -O0)
# CLI11 throws, so this file does without the libraries' compile options.
target_link_libraries(fp8-compile PRIVATE $<LINK_ONLY:fp8-pipelines>)
