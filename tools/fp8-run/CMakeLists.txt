find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

add_executable(fp8-run Bench.cpp Destinations.cpp Inspect.cpp Launch.cpp main.cpp
  Outputs.cpp Resuming.cpp Run.cpp Signals.cpp Training.cpp)
target_include_directories(fp8-run PRIVATE ..)
target_link_libraries(fp8-run PRIVATE fp8rt CLI11::CLI11 fmt::fmt)
# Nothing here is hot, and CLI11 is slow to optimize.
target_compile_options(fp8-run PRIVATE -O1)
