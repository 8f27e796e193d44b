find_package(fmt REQUIRED)
find_package(Gloo REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

# What every part of the runtime, and every test of one, compiles against.
add_library(fp8rt-base INTERFACE)
target_include_directories(fp8rt-base INTERFACE . include)
target_link_libraries(fp8rt-base INTERFACE fp8-schema fmt::fmt)

add_subdirectory(cpu/gemm)
add_subdirectory(cpu/attention)
add_subdirectory(cuda)

# Everything behind the C API. Tests of the parts link this.
add_library(fp8rt-core STATIC
  checkpoint/Background.cpp
  checkpoint/Balance.cpp
  checkpoint/Checkpoint.cpp
  checkpoint/Checksums.cpp
  checkpoint/Consensus.cpp
  checkpoint/Dequantize.cpp
  checkpoint/Exchange.cpp
  checkpoint/Folder.cpp
  checkpoint/Grid.cpp
  checkpoint/Load.cpp
  checkpoint/Manifest.cpp
  checkpoint/Reader.cpp
  checkpoint/Save.cpp
  checkpoint/SavePlan.cpp
  checkpoint/Shard.cpp
  checkpoint/Target.cpp
  checkpoint/Torch.cpp
  checkpoint/Validate.cpp
  checkpoint/Wholes.cpp
  checkpoint/Workers.cpp
  checkpoint/Writer.cpp
  comm/DirectoryStore.cpp
  comm/Gloo.cpp
  comm/HostCommunicator.cpp
  comm/Reduce.cpp
  comm/Rendezvous.cpp
  comm/Threads.cpp
  cpu/CpuDevice.cpp
  cpu/KernelLibrary.cpp
  cpu/Pages.cpp
  executor/Binder.cpp
  executor/Copies.cpp
  executor/Executor.cpp
  executor/FiniteCheck.cpp
  executor/Memory.cpp
  executor/Operands.cpp
  executor/Traced.cpp
  group/Agreement.cpp
  group/Courier.cpp
  group/Group.cpp
  group/HostCodec.cpp
  group/Request.cpp
  huggingface/Config.cpp
  huggingface/Encode.cpp
  huggingface/Formats.cpp
  huggingface/Globs.cpp
  huggingface/Plan.cpp
  huggingface/StoredCodes.cpp
  huggingface/Weights.cpp
  huggingface/Writer.cpp
  program/Access.cpp
  program/Box.cpp
  program/Listing.cpp
  program/Mesh.cpp
  program/ModelFolder.cpp
  program/Part.cpp
  program/Program.cpp
  program/Safetensors.cpp
  program/TensorSet.cpp
  program/Validate.cpp
  program/ValidateAgreement.cpp
  program/ValidateComputation.cpp
  program/ValidateSchedule.cpp
  session/Calls.cpp
  session/Checkpoints.cpp
  session/Crew.cpp
  session/Family.cpp
  session/Session.cpp
  session/World.cpp
  support/DType.cpp
  support/File.cpp
  support/Finite.cpp
  support/Folders.cpp
  support/Json.cpp
  trace/Clocks.cpp
  trace/Timeline.cpp
  trace/Trace.cpp)
target_link_libraries(fp8rt-core
  PUBLIC fp8rt-attention fp8rt-base fp8rt-cuda fp8rt-gemm Threads::Threads
  PRIVATE gloo nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# A product is rounded before it is added, as in compiled programs.
set_source_files_properties(group/HostCodec.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

add_library(fp8rt SHARED
  api/Checkpoints.cpp
  api/Exporting.cpp
  api/Groups.cpp
  api/Options.cpp
  api/Programs.cpp
  api/Sessions.cpp
  api/Status.cpp
  api/Tensors.cpp
  api/Traces.cpp)
target_include_directories(fp8rt PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(fp8rt PRIVATE fp8rt-core)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/Exports.map)
target_link_options(fp8rt PRIVATE
  LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(fp8rt PROPERTIES
  LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR})
