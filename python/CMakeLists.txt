# fp8c._runtime. With its back end in a package of its own, one build serves every
# later Python. That package's name becomes a macro, which clang-tidy would take
# for a subtraction if it had its usual hyphen.
nanobind_add_module(_runtime NB_SUPPRESS_WARNINGS
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
  binding/Checkpoint.cpp
  binding/Export.cpp
  binding/Group.cpp
  binding/Host.cpp
  binding/Module.cpp
  binding/Program.cpp
  binding/Session.cpp
  binding/Snapshot.cpp
  binding/Tensors.cpp
  binding/Trace.cpp)
target_link_libraries(_runtime PRIVATE fp8rt)
