# The kernels of collectives outside programs, as PTX in a string. The simulator
# finds their LLVM IR beside it.
find_program(FP8_CLANG NAMES clang++-22 clang++ REQUIRED)
set(wire_kernels ${PROJECT_BINARY_DIR}/wire-kernels)
file(MAKE_DIRECTORY ${wire_kernels})
add_custom_command(
  OUTPUT ${wire_kernels}/WireKernels.inc
  BYPRODUCTS ${wire_kernels}/WireKernels.ll ${wire_kernels}/WireKernels.ptx
  COMMAND ${FP8_CLANG} -std=c++20 -O2 -ffp-contract=off -S -emit-llvm
          --cuda-device-only --cuda-gpu-arch=sm_89 --cuda-feature=+ptx87
          --cuda-path-ignore-env -nocudainc -nocudalib -Wno-unknown-cuda-version
          -I${CMAKE_CURRENT_SOURCE_DIR}/.. -I${CMAKE_CURRENT_SOURCE_DIR}/../include
          ${CMAKE_CURRENT_SOURCE_DIR}/WireKernels.cu -o WireKernels.ll
  COMMAND ${FP8_CLANG} -O2 -ffp-contract=off -S --target=nvptx64-nvidia-cuda
          -march=sm_89 --cuda-feature=+ptx87 WireKernels.ll -o WireKernels.ptx
  COMMAND ${CMAKE_COMMAND} -DINPUT=WireKernels.ptx -DOUTPUT=WireKernels.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS WireKernels.cu ../group/Message.h ../include/fp8rt/collectives.h
  WORKING_DIRECTORY ${wire_kernels})

# NVIDIA's libraries are opened at run time, so this builds and links anywhere.
add_library(fp8rt-cuda STATIC
  Alarm.cpp
  AttentionGraphs.cpp
  Attentions.cpp
  Backlog.cpp
  Context.cpp
  CublasLt.cpp
  CudaCodec.cpp
  CudaDevice.cpp
  CudaStopwatch.cpp
  Cudnn.cpp
  CudnnGraph.cpp
  Driver.cpp
  Gpu.cpp
  Graphs.cpp
  Kernels.cpp
  Library.cpp
  MatmulForm.cpp
  Matmuls.cpp
  Nccl.cpp
  NcclCommunicator.cpp
  NcclGroups.cpp
  Streams.cpp
  ${wire_kernels}/WireKernels.inc)
target_link_libraries(fp8rt-cuda
  PUBLIC fp8rt-base
  PRIVATE fp8-cuda-headers ${CMAKE_DL_LIBS})
target_include_directories(fp8rt-cuda PRIVATE ${wire_kernels})
