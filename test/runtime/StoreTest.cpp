//===- StoreTest.cpp - Meeting in a folder --------------------------------===//

#include "Support.h"

#include "comm/DirectoryStore.h"

namespace fp8::rt::test {
namespace {

/// Each rank sets a value that ends in `run`, and reads those of all.
void meet(const TemporaryFolder &folder, const std::string &run,
          unsigned lateRank) {
  inParallel(3, [&](unsigned rank) {
    if (rank == lateRank)
      std::this_thread::sleep_for(50ms);
    DirectoryStore store(folder.path / "made/here", rank, 3, patience);
    auto valueOf = [&](unsigned owner) {
      return std::string(owner, '\0') + run;
    };
    store.set(fmt::format("../a b/{}", rank), valueOf(rank));
    for (unsigned other = 0; other < 3; ++other)
      EXPECT_EQ(store.get(fmt::format("../a b/{}", other)), valueOf(other));
  });
}

TEST(DirectoryStore, EarlierRunsDoNotMisleadWhicheverRankIsLate) {
  TemporaryFolder folder;
  std::filesystem::path here = folder.path / "made/here";
  meet(folder, "first", 0);
  for (unsigned late = 0; late < 3; ++late) {
    // As a run leaves them that is killed while its ranks meet.
    folder.write("made/here/hello-1", "0123456789abcdef");
    folder.write("made/here/welcome-1", "0123456789abcdefrun-0");
    std::filesystem::create_directories(here / "run-0/fp8rt-seats");
    folder.write("made/here/run-0/fp8rt-seats/1", "");
    meet(folder, std::to_string(late), late);
    EXPECT_TRUE(std::filesystem::is_empty(here));
  }
}

TEST(DirectoryStore, LeavesAloneWhatIsNotItsOwn) {
  TemporaryFolder folder;
  std::filesystem::create_directories(folder.path / "made/here/run-1");
  std::filesystem::path notes = folder.write("made/here/run-1/notes", "kept");
  meet(folder, "first", 0);
  EXPECT_EQ(readFile(notes), "kept");
}

TEST(DirectoryStore, NamesWhatDoesNotCome) {
  TemporaryFolder folder;
  EXPECT_THAT(errorOf([&] { DirectoryStore(folder.path, 0, 3, 20ms); }),
              HasSubstr("waiting for rank 1, rank 2 to join"));
  EXPECT_THAT(errorOf([&] { DirectoryStore(folder.path, 1, 3, 20ms); }),
              HasSubstr("waiting for rank 0 to join"));
  EXPECT_THAT(
      errorOf([&] { DirectoryStore(folder.path, 0, 1, 20ms).get("key"); }),
      HasSubstr("after 0.02 s waiting for 'key'"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path));
}

TEST(DirectoryStore, NamesAFolderThatCannotBeMade) {
  TemporaryFolder folder;
  EXPECT_THAT(errorOf([&] {
                DirectoryStore(folder.write("file", ""), 0, 1, patience);
              }),
              HasSubstr("cannot make the rendezvous folder"));
}

} // namespace

} // namespace fp8::rt::test
