# The simulator finds a kernel's LLVM IR beside its PTX.
find_program(FP8_LLC NAMES llc-22 llc HINTS /usr/lib/llvm-22/bin REQUIRED)
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels)
configure_file(tally.ll ${kernels}/tally.ll COPYONLY)
add_custom_command(
  OUTPUT ${kernels}/tally.ptx
  COMMAND ${FP8_LLC} -mcpu=sm_89 -mattr=+ptx87 ${kernels}/tally.ll
          -o ${kernels}/tally.ptx
  DEPENDS ${kernels}/tally.ll)

# Folders in which one library is too old, or is a file that cannot be loaded.
set(unfit ${CMAKE_CURRENT_BINARY_DIR}/unfit)
add_library(cuda-test-old-library MODULE OldLibrary.cpp)
set_target_properties(cuda-test-old-library PROPERTIES
  PREFIX "" OUTPUT_NAME old LIBRARY_OUTPUT_DIRECTORY ${unfit})
foreach(soname libcuda.so.1 libcublasLt.so.13 libcudnn.so.9 libnccl.so.2)
  file(WRITE ${unfit}/unloadable/${soname}/${soname} "")
  file(MAKE_DIRECTORY ${unfit}/old/${soname})
  file(CREATE_LINK ${unfit}/old.so ${unfit}/old/${soname}/${soname} SYMBOLIC)
endforeach()

fp8_add_gtest(cuda-test
  SOURCES AttentionTest.cpp BlockMatmulTest.cpp DeadlineTest.cpp ErrorTest.cpp
          Fixture.cpp KernelTest.cpp MatmulTest.cpp NcclTest.cpp ReplayTest.cpp
          ../gemm/Oracle.cpp ${kernels}/tally.ptx
  LIBRARIES fp8rt-cuda fp8-cuda-headers
  ENVIRONMENT ${FP8_SIMULATOR_ENVIRONMENT} FP8SIM_KERNELS=${kernels})
target_compile_definitions(cuda-test PRIVATE
  FP8_KERNELS="${kernels}" FP8_UNFIT_LIBRARIES="${unfit}")
add_dependencies(cuda-test fp8-simulator cuda-test-old-library)
# A lost deadline shows as a hang.
set_tests_properties(cuda-test PROPERTIES TIMEOUT 300)

# NVIDIA's own cuDNN comes with a full toolkit, and with PyTorch.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cudnn/lib)
find_path(FP8_REAL_CUDNN libcudnn.so.9 PATHS ${cuda_root}/lib64 ${wheels} NO_DEFAULT_PATH)
if(FP8_REAL_CUDNN)
  set(idle ${CMAKE_CURRENT_BINARY_DIR}/idle)
  add_library(cuda-test-idle-driver MODULE IdleDriver.cpp)
  set_target_properties(cuda-test-idle-driver PROPERTIES
    PREFIX "" OUTPUT_NAME libcuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${idle}
    CXX_VISIBILITY_PRESET default)
  # NVRTC lies beside a toolkit's cuDNN, and in another of PyTorch's packages.
  set(libraries ${idle}:${FP8_REAL_CUDNN}:${FP8_REAL_CUDNN}/../../cu13/lib)
  fp8_add_gtest(real-cudnn-test
    SOURCES RealCudnnTest.cpp
    LIBRARIES fp8rt-cuda fp8-cuda-headers
    ENVIRONMENT FP8RT_CUDA_LIBRARIES=${FP8_REAL_CUDNN} LD_LIBRARY_PATH=${libraries})
  add_dependencies(real-cudnn-test cuda-test-idle-driver)
else()
  message(WARNING "No libcudnn.so.9, so real-cudnn-test is left out")
endif()
