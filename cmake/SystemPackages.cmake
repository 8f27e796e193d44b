# pip cannot install system packages, so name all the missing ones at once,
# before CMake stops at the first of their files.
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../requirements/apt.txt packages REGEX "^[^#]")
set(missing "")
foreach(package IN LISTS packages)
  execute_process(COMMAND dpkg-query --show "--showformat=\${db:Status-Status}" ${package}
    OUTPUT_VARIABLE status ERROR_QUIET)
  if(NOT status STREQUAL "installed")
    string(APPEND missing " ${package}")
  endif()
endforeach()
if(NOT EXISTS ${Python_INCLUDE_DIR}/Python.h)
  string(APPEND missing " python3-dev")
endif()
if(missing)
  message(FATAL_ERROR "Building fp8c needs system packages that are missing. On Debian 12, "
    "with bookworm-security among apt's sources:\n  apt-get install${missing}\n"
    "If you have them by other means, give pip -C cmake.define.FP8_CHECK_PACKAGES=OFF.")
endif()
