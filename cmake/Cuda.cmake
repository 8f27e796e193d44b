# Finds the parts of CUDA that the build reads: headers for the runtime,
# libdevice for the compiler, and ptxas for the tests. Nothing links against
# CUDA. All come from one folder, so that versions never mix: the machine's
# toolkit if it has them all, or else .cuda/. scripts/setup runs this file as a
# script, and fills .cuda/ if it fails. Under pip, the build requirements stand
# in for .cuda/.
cmake_minimum_required(VERSION 3.25)

function(fp8_check_cuda_root is_fit root)
  set(${is_fit} FALSE PARENT_SCOPE)
  foreach(part include/cuda.h include/cublasLt.h include/cudnn_graph.h
               include/cudnn_version.h include/nccl.h
               nvvm/libdevice/libdevice.10.bc bin/ptxas)
    if(NOT EXISTS ${root}/${part})
      return()
    endif()
  endforeach()
  file(STRINGS ${root}/include/cuda.h cuda REGEX "^#define CUDA_VERSION ")
  file(STRINGS ${root}/include/nccl.h nccl REGEX "^#define NCCL_VERSION_CODE ")
  string(REGEX MATCH "[0-9]+" nccl "${nccl}")
  file(STRINGS ${root}/include/cudnn_version.h cudnn REGEX "^#define CUDNN_M(AJ|IN)OR ")
  string(REGEX MATCHALL "[0-9]+" cudnn "${cudnn}")
  list(JOIN cudnn . cudnn)
  if(cuda MATCHES " 13[0-9][0-9][0-9]$" AND cudnn VERSION_GREATER_EQUAL 9.19
     AND nccl GREATER_EQUAL 22800)
    set(${is_fit} TRUE PARENT_SCOPE)
  endif()
endfunction()

set(toolkit /usr/local/cuda)
if(DEFINED ENV{CUDA_HOME})
  set(toolkit $ENV{CUDA_HOME})
endif()
find_path(cuda_root include/cuda.h
  PATHS ${toolkit} ${CMAKE_CURRENT_LIST_DIR}/../.cuda
  VALIDATOR fp8_check_cuda_root NO_DEFAULT_PATH NO_CACHE)
if(NOT cuda_root AND SKBUILD)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/gather_cuda.py ${PROJECT_BINARY_DIR}/cuda
    COMMAND_ERROR_IS_FATAL ANY)
  set(cuda_root ${PROJECT_BINARY_DIR}/cuda)
endif()
if(NOT cuda_root)
  message(FATAL_ERROR "${toolkit} lacks CUDA 13, cuDNN 9.19 or NCCL 2.28. Set "
                      "CUDA_HOME, or run scripts/setup, which fetches what is needed.")
endif()
if(CMAKE_SCRIPT_MODE_FILE)
  return()
endif()

file(REAL_PATH ${cuda_root} cuda_root)
set(FP8_LIBDEVICE ${cuda_root}/nvvm/libdevice/libdevice.10.bc CACHE INTERNAL "")
set(FP8_PTXAS ${cuda_root}/bin/ptxas CACHE INTERNAL "")

add_library(fp8-cuda-headers INTERFACE)
target_include_directories(fp8-cuda-headers SYSTEM INTERFACE ${cuda_root}/include)
