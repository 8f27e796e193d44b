# Finds the parts of CUDA that the build reads: headers for the runtime, and
# libdevice for the compiler. Nothing links against CUDA. scripts/setup fills
# .cuda/ from NVIDIA's PyPI packages with whatever the machine lacks.
set(cuda_roots
  $ENV{CUDA_HOME} /usr/local/cuda
  ${PROJECT_SOURCE_DIR}/.cuda/nvidia/cu13
  ${PROJECT_SOURCE_DIR}/.cuda/nvidia/nccl)

find_path(FP8_CUDA_INCLUDE_DIR cublasLt.h
  HINTS ${cuda_roots} PATH_SUFFIXES include REQUIRED)
find_path(FP8_NCCL_INCLUDE_DIR nccl.h
  HINTS ${cuda_roots} PATH_SUFFIXES include REQUIRED)
find_file(FP8_LIBDEVICE libdevice.10.bc
  HINTS ${cuda_roots} PATH_SUFFIXES nvvm/libdevice REQUIRED)
find_program(FP8_PTXAS ptxas HINTS ${cuda_roots} PATH_SUFFIXES bin)

add_library(fp8-cuda-headers INTERFACE)
target_include_directories(fp8-cuda-headers SYSTEM INTERFACE
  ${FP8_CUDA_INCLUDE_DIR} ${FP8_NCCL_INCLUDE_DIR})
