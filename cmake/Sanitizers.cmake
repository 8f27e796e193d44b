# Instruments the runtime, its commands and its tests. docs/hardening.md says how to use it.
set(FP8_SANITIZE "" CACHE STRING "The runtime's sanitizers: address,undefined or thread")

function(fp8_sanitize target sanitizers level)
  target_compile_options(${target} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all
    ${level} -gline-tables-only -fno-omit-frame-pointer -UNDEBUG -D_GLIBCXX_ASSERTIONS)
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
endfunction()

# Compiles the target's sources in each folder as one unit, as most of the time goes to headers.
# scripts/lint sees to it that their file-local names do not clash.
function(fp8_unite_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(root ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${root})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# The simulator stays as it is: it stands for NVIDIA's libraries, and switches stacks unannounced.
function(fp8_sanitize_runtime)
  # One copy of the sanitizer's library must serve libfp8rt and what links it.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib/linux
    OUTPUT_VARIABLE libraries OUTPUT_STRIP_TRAILING_WHITESPACE)
  foreach(folder runtime runtime/cpu/attention runtime/cpu/gemm runtime/cuda tools/fp8-ckpt
                 tools/fp8-run test/checkpoint test/cuda test/gemm test/runtime)
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      get_target_property(type ${target} TYPE)
      if(type MATCHES "^(EXECUTABLE|(OBJECT|SHARED|STATIC)_LIBRARY)$")
        # Optimizing takes longer than it saves, except in the CPU's kernels.
        if(target MATCHES "^fp8rt-(attention|gemm)-")
          fp8_sanitize(${target} ${FP8_SANITIZE} -O1)
        else()
          fp8_sanitize(${target} ${FP8_SANITIZE} -O0)
        endif()
        target_link_options(${target} PRIVATE -shared-libsan LINKER:-rpath,${libraries})
      endif()
    endforeach()
  endforeach()
  fp8_unite_folders(fp8rt)
  fp8_unite_folders(fp8rt-core)
endfunction()

if(FP8_SANITIZE)
  cmake_language(DEFER CALL fp8_sanitize_runtime)
endif()
