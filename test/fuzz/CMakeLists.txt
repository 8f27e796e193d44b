# Each NAME has a test, replay-NAME, that gives it the files in inputs/NAME; and
# a libFuzzer program, fuzz-NAME, which only scripts/fuzz builds.
find_package(nlohmann_json REQUIRED)

# Builds some sources of `library` again, instrumented. The linker takes these
# before the library's own.
function(fp8_add_fuzzed name library root)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/${root}/)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name} PUBLIC ${library})
  fp8_sanitize(${name} address,undefined,fuzzer-no-link -O1)
  fp8_unite_folders(${name})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_library(fuzz-replay OBJECT Replay.cpp)
target_compile_options(fuzz-replay PRIVATE -O0)

function(fp8_add_fuzzer name source fuzzed)
  get_target_property(library ${fuzzed} LINK_LIBRARIES)
  add_executable(replay-${name} ${source})
  target_link_libraries(replay-${name} PRIVATE fuzz-replay ${library})
  target_compile_options(replay-${name} PRIVATE -O0)
  add_test(NAME replay-${name} COMMAND replay-${name} ${CMAKE_CURRENT_SOURCE_DIR}/inputs/${name})

  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(fuzz-${name} PRIVATE ${fuzzed})
  fp8_sanitize(fuzz-${name} address,undefined,fuzzer -O1)
  set_target_properties(fuzz-${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  set_target_properties(replay-${name} fuzz-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
endfunction()

fp8_add_fuzzed(fuzzed-runtime "fp8rt-core;nlohmann_json::nlohmann_json" runtime
  checkpoint/Grid.cpp checkpoint/Manifest.cpp checkpoint/Torch.cpp
  checkpoint/Validate.cpp huggingface/Config.cpp huggingface/Formats.cpp
  huggingface/Globs.cpp huggingface/Plan.cpp huggingface/StoredCodes.cpp
  program/Access.cpp program/Box.cpp
  program/Listing.cpp program/Mesh.cpp program/Part.cpp program/Program.cpp
  program/Safetensors.cpp program/TensorSet.cpp program/Validate.cpp
  program/ValidateAgreement.cpp program/ValidateComputation.cpp program/ValidateSchedule.cpp
  support/DType.cpp support/Json.cpp)
fp8_add_fuzzer(export ExportFuzzer.cpp fuzzed-runtime)
fp8_add_fuzzer(manifest ManifestFuzzer.cpp fuzzed-runtime)
fp8_add_fuzzer(program ProgramFuzzer.cpp fuzzed-runtime)
fp8_add_fuzzer(safetensors SafetensorsFuzzer.cpp fuzzed-runtime)

if(FP8_BUILD_COMPILER)
  fp8_add_fuzzed(fuzzed-compiler "fp8-autodiff;fp8-parallel;fp8-quantize;fp8-stages" lib
    Autodiff/Differentiate.cpp Dialect/Mesh.cpp Dialect/Options.cpp Parallel/DeclareMesh.cpp
    Parallel/Styles.cpp Quantize/Recipe.cpp Stages/CutStages.cpp)
  add_dependencies(fuzzed-compiler fp8-tablegen)
  fp8_add_fuzzer(options OptionsFuzzer.cpp fuzzed-compiler)
endif()
