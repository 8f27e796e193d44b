# Compiles the kernels into the object library fp8rt-attention-VARIANT, exactly
# as the GEMM's are, since the two share inline functions.
function(fp8_add_attention_kernels variant)
  set(target fp8rt-attention-${variant})
  add_library(${target} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Kernels.cpp)
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    get_target_property(value fp8rt-gemm-${variant} ${property})
    set_target_properties(${target} PROPERTIES ${property} "${value}")
  endforeach()
endfunction()

fp8_add_attention_kernels(avx2)
fp8_add_attention_kernels(avx512)

add_library(fp8rt-attention STATIC
  Attention.cpp
  $<TARGET_OBJECTS:fp8rt-attention-avx2>
  $<TARGET_OBJECTS:fp8rt-attention-avx512>)
target_link_libraries(fp8rt-attention PUBLIC fp8rt-gemm)
