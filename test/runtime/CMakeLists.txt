# The kernels of the tests' programs, for the CPU and for a GPU. The simulator
# finds the GPU's LLVM IR beside its PTX.
add_library(runtime-test-kernels MODULE Kernels.cpp)

find_program(FP8_LLC NAMES llc-22 llc HINTS /usr/lib/llvm-22/bin REQUIRED)
set(gpu_kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels)
configure_file(kernels.ll ${gpu_kernels}/kernels.ll COPYONLY)
add_custom_command(
  OUTPUT ${gpu_kernels}/kernels.ptx
  COMMAND ${FP8_LLC} -mcpu=sm_89 -mattr=+ptx87 ${gpu_kernels}/kernels.ll
          -o ${gpu_kernels}/kernels.ptx
  DEPENDS ${gpu_kernels}/kernels.ll)
add_custom_target(runtime-test-wire-kernels
  COMMAND ${CMAKE_COMMAND} -E copy_if_different WireKernels.ll WireKernels.ptx ${gpu_kernels}
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/wire-kernels)
add_dependencies(runtime-test-wire-kernels fp8rt-cuda)

fp8_add_gtest(runtime-test
  SOURCES ApiTest.cpp AttentionTest.cpp CallTest.cpp CollectiveTest.cpp
          CommunicatorTest.cpp ConvertTest.cpp DeviceTest.cpp Draft.cpp
          FailureTest.cpp FiniteTest.cpp FolderTest.cpp FromC.c Group.cpp
          HostTest.cpp Machine.cpp MemoryTest.cpp ProcessFaultTest.cpp
          ProgramTest.cpp ReplicaTest.cpp RestoreTest.cpp
          SafetensorsTest.cpp SessionTest.cpp SiblingTest.cpp
          StoreTest.cpp TraceTest.cpp
          ${gpu_kernels}/kernels.ptx
  LIBRARIES fp8rt fp8rt-core fp8-cuda-headers
  ENVIRONMENT ${FP8_SIMULATOR_ENVIRONMENT} FP8SIM_KERNELS=${gpu_kernels}
              FP8RT_POISON=1)
target_compile_definitions(runtime-test PRIVATE
  FP8_CPU_KERNELS="$<TARGET_FILE:runtime-test-kernels>"
  FP8_TEST_DATA="${PROJECT_SOURCE_DIR}/test/data")
target_precompile_headers(runtime-test PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/Support.h>)
add_dependencies(runtime-test
  runtime-test-kernels runtime-test-wire-kernels fp8-simulator)
# A lost deadline shows as a hang.
set_tests_properties(runtime-test PROPERTIES TIMEOUT 600)
