# NVIDIA's libraries are opened at run time, so this builds and links anywhere.
add_library(fp8rt-cuda STATIC
  Alarm.cpp
  Backlog.cpp
  Context.cpp
  CublasLt.cpp
  CudaDevice.cpp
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
  Streams.cpp)
target_link_libraries(fp8rt-cuda
  PUBLIC fp8rt-base
  PRIVATE fp8-cuda-headers ${CMAKE_DL_LIBS})
