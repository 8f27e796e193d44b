set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels)
set(llvm ${LLVM_TOOLS_BINARY_DIR})
file(MAKE_DIRECTORY ${kernels})
foreach(name faults intrinsics unknown)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.ll)
  set(result ${kernels}/${name})
  # The optimizer would be entitled to remove the planted faults.
  set(passes "$<IF:$<STREQUAL:${name},intrinsics>,default<O3$<ANGLE-R>,verify>")
  add_custom_command(
    OUTPUT ${result}.ll ${result}.ptx
    COMMAND ${llvm}/llvm-link --only-needed --internalize --suppress-warnings
            ${source} ${FP8_LIBDEVICE} -o ${result}.bc
    COMMAND ${llvm}/opt -mcpu=sm_89 -passes=${passes} -S ${result}.bc
            -o ${result}.ll
    COMMAND ${llvm}/llc -mcpu=sm_89 -mattr=+ptx87 ${result}.ll -o ${result}.ptx
    DEPENDS ${source} VERBATIM)
  list(APPEND modules ${result}.ptx)
endforeach()

fp8_add_gtest(simulator-test
  SOURCES CaptureTest.cpp CublasLtTest.cpp DriverTest.cpp IntrinsicTest.cpp
          KernelFaultTest.cpp NcclTest.cpp StreamTest.cpp ${modules}
  LIBRARIES fp8sim-cuda fp8sim-cublasLt fp8sim-nccl
  ENVIRONMENT ${FP8_SIMULATOR_ENVIRONMENT})
target_compile_definitions(simulator-test PRIVATE FP8_KERNELS="${kernels}")
add_dependencies(simulator-test fp8-simulator)
set_tests_properties(simulator-test PROPERTIES TIMEOUT 300)
