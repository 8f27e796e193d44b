# A simulated GPU for the tests. docs/simulator.md describes it.
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/llvm)

set(FP8_SIMULATOR_DIR ${PROJECT_BINARY_DIR}/simulator)
set(FP8_SIMULATOR_ENVIRONMENT LD_LIBRARY_PATH=${FP8_SIMULATOR_DIR})
set(FP8_SIMULATOR_DIR ${FP8_SIMULATOR_DIR} PARENT_SCOPE)
set(FP8_SIMULATOR_ENVIRONMENT ${FP8_SIMULATOR_ENVIRONMENT} PARENT_SCOPE)

add_executable(fp8sim-retarget
  retarget/Instrument.cpp retarget/Main.cpp retarget/Tables.cpp)
target_include_directories(fp8sim-retarget PRIVATE .)
target_include_directories(fp8sim-retarget SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(fp8sim-retarget PRIVATE
  FP8SIM_LINKER="${LLVM_TOOLS_BINARY_DIR}/ld.lld")
target_compile_options(fp8sim-retarget PRIVATE -O0)
target_link_libraries(fp8sim-retarget PRIVATE LLVM)
set_target_properties(fp8sim-retarget PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${FP8_SIMULATOR_DIR})

# A library that a link gives the file name of NVIDIA's. Its soname is its own, so
# that PyTorch in the same process never takes it for the real one. Its threads
# outlive a dlclose.
file(MAKE_DIRECTORY ${FP8_SIMULATOR_DIR})
function(fp8_add_stand_in name version)
  set(target fp8sim-${name})
  file(CREATE_LINK lib${target}.so ${FP8_SIMULATOR_DIR}/lib${name}.so.${version} SYMBOLIC)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PUBLIC .)
  target_compile_options(${target} PRIVATE -O3 -march=x86-64-v3)
  target_link_libraries(${target} PUBLIC fp8-cuda-headers PRIVATE fmt::fmt)
  target_link_options(${target} PRIVATE
    LINKER:-Bsymbolic-functions LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${FP8_SIMULATOR_DIR})
endfunction()

# The driver also holds the simulated GPUs, which the others queue work on.
fp8_add_stand_in(cuda 1
  driver/Allocations.cpp driver/Copies.cpp driver/Devices.cpp driver/Errors.cpp
  driver/Graphs.cpp driver/Modules.cpp driver/ProcAddress.cpp driver/Streams.cpp
  gpu/Context.cpp gpu/Memory.cpp gpu/Scheduler.cpp gpu/Stream.cpp
  kernel/Arithmetic.cpp kernel/Block.cpp kernel/Conversions.cpp kernel/Fiber.cpp
  kernel/Intrinsics.cpp kernel/Launch.cpp kernel/Module.cpp kernel/Ordering.cpp
  kernel/Region.cpp kernel/ThreadIntrinsics.cpp
  support/Counters.cpp support/Refusal.cpp support/Settings.cpp)
target_link_libraries(fp8sim-cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(fp8sim-cuda PRIVATE
  FP8SIM_RETARGET="${FP8_SIMULATOR_DIR}/fp8sim-retarget")
set_source_files_properties(kernel/Arithmetic.cpp kernel/Conversions.cpp
  PROPERTIES COMPILE_OPTIONS -frounding-math)

fp8_add_stand_in(cublasLt 13
  cublaslt/Descriptors.cpp cublaslt/Matmul.cpp cublaslt/Problem.cpp
  cublaslt/Product.cpp cublaslt/Scales.cpp)
target_link_libraries(fp8sim-cublasLt PRIVATE fp8sim-cuda)

fp8_add_stand_in(cudnn 9
  cudnn/Descriptors.cpp cudnn/Evaluation.cpp cudnn/Graph.cpp cudnn/Library.cpp)
target_link_libraries(fp8sim-cudnn PRIVATE fp8sim-cuda)

fp8_add_stand_in(nccl 2
  nccl/Collectives.cpp nccl/Communicator.cpp nccl/Exchange.cpp nccl/Mailbox.cpp
  nccl/Reduction.cpp)
target_link_libraries(fp8sim-nccl PRIVATE fp8sim-cuda)

add_custom_target(fp8-simulator)
add_dependencies(fp8-simulator
  fp8sim-cuda fp8sim-cublasLt fp8sim-cudnn fp8sim-nccl fp8sim-retarget)

add_subdirectory(tests)
