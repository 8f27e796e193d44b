find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

add_executable(fp8-ckpt Export.cpp Inspect.cpp main.cpp)
target_include_directories(fp8-ckpt PRIVATE ..)
target_link_libraries(fp8-ckpt PRIVATE fp8rt CLI11::CLI11 fmt::fmt)
# Nothing here is hot, and CLI11 is slow to optimize.
target_compile_options(fp8-ckpt PRIVATE -O1)
