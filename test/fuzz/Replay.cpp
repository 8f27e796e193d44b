//===- Replay.cpp - Gives a fuzzer the files of a folder ------------------===//
//
// Files named refused-* must be refused, and all others accepted. So a seed
// that no longer gets through its parser fails the test.
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

int main(int argc, char **argv) {
  namespace fs = std::filesystem;
  require(argc == 2 && !fs::is_empty(argv[1]), "a folder of inputs is given");
  for (const fs::path &path : fs::directory_iterator(argv[1])) {
    std::fprintf(stderr, "%s\n", path.c_str());
    std::ifstream file(path, std::ios::binary);
    std::string input(std::istreambuf_iterator<char>(file), {});
    bool isBad = path.filename().string().starts_with("refused-");
    require(parses(input) != isBad, isBad ? "it is refused" : "it is accepted");
  }
}
