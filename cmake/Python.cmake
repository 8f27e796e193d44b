# Finds Python and nanobind. pip names its interpreter; any other build takes
# that of .venv/.
set(Python_ROOT_DIR ${PROJECT_SOURCE_DIR}/.venv CACHE PATH "The Python to build for")
set(Python_FIND_VIRTUALENV STANDARD)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The stable ABI of wheel.py-api in pyproject.toml, for builds without pip too.
set(SKBUILD_SABI_VERSION 3.11)
