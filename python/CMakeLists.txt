# fp8c._runtime. With its back end in a package of its own, one build serves every
# later Python.
nanobind_add_module(_runtime BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS
  binding/Host.cpp
  binding/Module.cpp
  binding/Program.cpp
  binding/Session.cpp
  binding/Snapshot.cpp
  binding/Tensors.cpp)
target_link_libraries(_runtime PRIVATE fp8rt)
