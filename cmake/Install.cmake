# What `cmake --install` gives: the commands, find_package(fp8rt) with a
# pkg-config file, and find_package(fp8). Package.cmake lays out the wheel.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

function(fp8_install_package name)
  set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/${name})
  set(made ${PROJECT_BINARY_DIR}/packages/${name}Config)
  install(EXPORT ${name} NAMESPACE ${name}:: FILE ${name}Targets.cmake DESTINATION ${folder})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/${name}Config.cmake.in ${made}.cmake @ONLY)
  write_basic_package_version_file(${made}Version.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${made}.cmake ${made}Version.cmake DESTINATION ${folder})
endfunction()

install(TARGETS fp8rt EXPORT fp8rt INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY runtime/include/fp8rt TYPE INCLUDE)
fp8_install_package(fp8rt)

# Paths start from the file itself, so that an installation can move.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/fp8rt.pc.in packages/fp8rt.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/packages/fp8rt.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The build tree and the wheel have bin/ beside lib/ too.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(rpath $ORIGIN/../lib $ORIGIN/${bin_to_lib})
list(REMOVE_DUPLICATES rpath)
set_target_properties(fp8-ckpt fp8-run PROPERTIES
  INSTALL_RPATH "${rpath}" BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS fp8-ckpt fp8-run)

if(FP8_BUILD_COMPILER)
  set_target_properties(fp8-compile fp8-opt PROPERTIES
    INSTALL_RPATH ${LLVM_LIBRARY_DIR} BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS fp8-compile fp8-opt)
  get_property(libraries GLOBAL PROPERTY FP8_LIBRARIES)
  install(TARGETS fp8-upstream fp8-schema ${libraries} EXPORT fp8
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY include/fp8 ${PROJECT_BINARY_DIR}/include/fp8 TYPE INCLUDE
          FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc PATTERN CMakeFiles EXCLUDE)
  fp8_install_package(fp8)
endif()
