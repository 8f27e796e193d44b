# Lays out the Python package, the same in a wheel and in BUILD/python:
#   fp8c/*.py   fp8c/_runtime.abi3.so   fp8c/bin/   fp8c/lib/   fp8c_commands/

# In the build tree it is made of links, so that edits need no build.
set(site ${PROJECT_BINARY_DIR}/python)
file(MAKE_DIRECTORY ${site}/fp8c)
file(GLOB entries ${site}/fp8c/*)
foreach(entry IN LISTS entries)
  if(IS_SYMLINK ${entry} AND NOT EXISTS ${entry})
    file(REMOVE ${entry})
  endif()
endforeach()
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python python/fp8c/[_a-z]*)
list(REMOVE_ITEM sources fp8c/__pycache__)
foreach(source IN LISTS sources ITEMS fp8c_commands)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/${source} ${site}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${site}/fp8c/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${site}/fp8c/lib SYMBOLIC)
set_target_properties(_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${site}/fp8c)

# scikit-build-core adds the Python files. A wheel cannot hold links, so the
# runtime goes in under the one name by which it is loaded.
set(wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(FILES $<TARGET_FILE:fp8rt> DESTINATION fp8c/lib
        RENAME $<TARGET_SONAME_FILE_NAME:fp8rt> ${wheel})

# The two layouts agree, so one RPATH serves both.
set_target_properties(_runtime PROPERTIES
  INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS _runtime DESTINATION fp8c ${wheel})
install(TARGETS fp8-ckpt fp8-run DESTINATION fp8c/bin ${wheel})
if(FP8_BUILD_COMPILER)
  install(TARGETS fp8-compile fp8-opt DESTINATION fp8c/bin ${wheel})
endif()
