//===- OldLibrary.cpp - Passes for an old NVIDIA library ------------------===//
//
// As NCCL it owns up to 2.18.3. As the others it lacks every function.
//
//===----------------------------------------------------------------------===//

extern "C" int ncclGetVersion(int *version) {
  *version = 21803;
  return 0;
}
