//===- OldLibrary.cpp - Passes for an old NVIDIA library ------------------===//
//
// As NCCL it owns up to 2.18.3, and as cuDNN to 9.10.2. As the others it lacks
// every function.
//
//===----------------------------------------------------------------------===//

extern "C" int ncclGetVersion(int *version) {
  *version = 21803;
  return 0;
}

extern "C" unsigned long cudnnGetVersion() { return 91002; }
