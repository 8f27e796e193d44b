//===- AtomicTest.cpp - The old checkpoint or the new, whole --------------===//

#include "Disk.h"
#include "Fixture.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>

namespace fp8::rt::test {
namespace {

class Atomic : public Checkpoints {
protected:
  static constexpr float old = 0, fresh = 1000;

  /// Tensors that two ranks shard, and one that both hold.
  static ShardsOf state(float first, int tensors = 3) {
    return [=](unsigned rank) {
      Shards shards{wholeOf("shared", {8, 8}, first)};
      for (int index = 0; index < tensors; ++index)
        shards.push_back(partOf(std::to_string(index), {4, 6}, index % 2, rank,
                                2, first + float(index)));
      return shards;
    };
  }

  /// Whether the checkpoint is the fresh one. If not, it must be the old.
  bool isFresh(int tensors = 3) {
    fp8rt::Checkpoint checkpoint(path);
    checkpoint.verify();
    Shards first{{"shared", Floats(1), {1, 1}, {}, {8, 8}}};
    checkpoint.read(viewsOf(first));
    bool found = first[0].data.as<float>()[0] == fresh;
    expectLoad(2, state(found ? fresh : old, tensors));
    return found;
  }

  fp8rt::Group joinOverGloo(unsigned rank) const {
    std::string meeting = meetings.path;
    fp8rt::SessionOptions options;
    options.rendezvous_dir = meeting.c_str();
    options.rank = rank;
    options.world_size = 2;
    options.network_interface = "lo";
    options.timeout_seconds = patience / 1s;
    return fp8rt::Group(options);
  }

  static int withoutSwaps(std::string_view call) {
    return call == "swap" ? EINVAL : 0;
  }

  /// Saves as a process, and dies at that call, if it makes so many.
  pid_t startRank(unsigned rank, int fatalCall, int tensors, bool canSwap) {
    if (pid_t child = fork())
      return child;
    std::string error = errorOf([&] {
      fp8rt::Group group = joinOverGloo(rank);
      Disk disk([&](std::string_view call, const std::string &) {
        if (--fatalCall == 0)
          raise(SIGKILL);
        return canSwap ? 0 : withoutSwaps(call);
      });
      Shards shards = state(fresh, tensors)(rank);
      fp8rt::save(path, &group, viewsOf(shards));
    });
    _exit(error == "no error"                                      ? 0
          : error.find("lost the connection") != std::string::npos ? 1
                                                                   : 2);
  }

  /// Kills `victim` at each of its calls in turn. Returns how many it makes.
  int killEverywhere(unsigned victim, int tensors, bool canSwap) {
    int freshOnes = 0;
    for (int call = 1;; ++call) {
      {
        Disk quick([](std::string_view, const std::string &) { return 0; });
        save(2, state(old, tensors));
      }
      EXPECT_THAT(namesIn(folder.path), ElementsAre("checkpoint"));
      pid_t dying = startRank(victim, call, tensors, canSwap),
            surviving = startRank(1 - victim, 0, tensors, canSwap);
      int died = 0, survived = 0;
      waitpid(dying, &died, 0);
      waitpid(surviving, &survived, 0);
      if (!WIFSIGNALED(died) || HasFailure()) {
        EXPECT_TRUE(died == 0 && survived == 0 && isFresh(tensors));
        // Only rank 0 has work after the commit.
        EXPECT_EQ(freshOnes > 0, victim == 0);
        return call - 1;
      }
      EXPECT_TRUE(WIFEXITED(survived) && WEXITSTATUS(survived) == 1) << call;
      freshOnes += isFresh(tensors);
    }
  }

  TemporaryFolder meetings;
};

TEST_F(Atomic, ARankIsKilledAtEachOf200Points) {
  EXPECT_GE(killEverywhere(0, 44, true) + killEverywhere(1, 44, true), 200);
}

TEST_F(Atomic, RankZeroIsKilledWhereFoldersCannotBeSwapped) {
  EXPECT_GE(killEverywhere(0, 0, false), 20);
}

TEST_F(Atomic, AnEmptyFolderDoesNotHideWhatAKillMovedAside) {
  fs::create_directory(path);
  EXPECT_FALSE(fp8rt::Checkpoint::exists(path));
  save(2, state(old));
  fs::rename(path, folder.path / ".checkpoint.previous");
  EXPECT_TRUE(fp8rt::Checkpoint::exists(path));
  fs::create_directory(path);
  EXPECT_TRUE(fp8rt::Checkpoint::exists(path));
  EXPECT_FALSE(isFresh());

  Disk full([](std::string_view call, const std::string &) {
    return call == "write" ? ENOSPC : 0;
  });
  EXPECT_THAT(trySave(2, state(fresh)), Each(HasSubstr("No space left")));
  EXPECT_FALSE(isFresh());
  EXPECT_THAT(namesIn(folder.path), ElementsAre("checkpoint"));
}

TEST_F(Atomic, TheDiskFillsAtEachPoint) {
  save(2, state(old));
  for (int room = 0;; ++room) {
    int calls = 0;
    Errors errors;
    {
      Disk disk([&](std::string_view call, const std::string &) {
        return call != "remove" && call != "rename" && ++calls > room ? ENOSPC
                                                                      : 0;
      });
      errors = trySave(2, state(fresh));
    }
    EXPECT_THAT(namesIn(folder.path), ElementsAre("checkpoint"));
    if (calls <= room) {
      EXPECT_TRUE(room > 30 && isFresh());
      return;
    }
    ASSERT_THAT(errors,
                Each(AllOf(HasSubstr(path), HasSubstr("No space left"))));
    // The last call syncs the swap, which has then been made.
    if (isFresh())
      ASSERT_EQ(calls, room + 1);
  }
}

TEST_F(Atomic, AllIsSyncedBeforeItAppears) {
  std::map<std::string, bool> isSynced;
  bool hasAppeared = false;
  Disk disk([&](std::string_view call, const std::string &file) {
    if (call == "rename" && file == path) {
      // Two shards, the manifest and their folder.
      EXPECT_THAT(isSynced, AllOf(testing::SizeIs(4),
                                  Each(testing::Pair(testing::_, true))));
      hasAppeared = true;
    } else if (call != "rename") {
      isSynced[file] = call == "sync";
    }
    return 0;
  });
  save(2, state(old));
  EXPECT_TRUE(hasAppeared && isSynced[folder.path]);
}

TEST_F(Atomic, OtherFilesAreNeverLost) {
  fs::create_directories(path / "tokenizer");
  folder.write("checkpoint/manifest.json", "{}");
  EXPECT_THAT(trySave(2, state(old)),
              Each(HasSubstr("not empty, and holds no checkpoint")));
  fs::remove_all(path);
  folder.write("checkpoint", "a file");
  EXPECT_THAT(trySave(2, state(old)), Each(HasSubstr("is not a folder")));
  fs::remove(path);

  save(2, state(old));
  fs::create_directories(path / "tokenizer");
  folder.write("checkpoint/tokenizer/vocab", "words");
  fs::permissions(path, fs::perms::owner_all);
  for (bool canSwap : {true, false}) {
    Disk disk([&](std::string_view call, const std::string &) {
      return canSwap ? 0 : withoutSwaps(call);
    });
    save(1, everywhere({wholeOf("w", {2, 2})}));
    EXPECT_THAT(namesIn(path),
                ElementsAre("manifest.json", firstShard, "tokenizer"));
    EXPECT_EQ(readFile(path / "tokenizer/vocab"), "words");
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
    EXPECT_THAT(namesIn(folder.path), ElementsAre("checkpoint"));
  }
}

TEST_F(Atomic, PathsMayBeNewLinkedOrEndInASlash) {
  path = folder.path / "runs/one/";
  save(2, state(old));
  fs::create_directory_symlink("runs/one", path = folder.path / "latest");
  save(2, state(fresh));
  EXPECT_TRUE(fs::is_symlink(path));
  path = folder.path / "runs/one";
  EXPECT_TRUE(isFresh());
}

TEST_F(Atomic, AnOpenCheckpointOutlastsASave) {
  save(2, state(old));
  fp8rt::Checkpoint opened(path);
  save(2, state(fresh));
  Options options;
  options.checkpoint = opened.get();
  expectLoad(2, state(old), options);
}

TEST_F(Atomic, ASaveGoesOnInTheBackground) {
  save(2, state(old));
  std::promise<void> release;
  std::shared_future<void> released = release.get_future();
  std::vector<std::optional<fp8rt::Saving>> savings(2);
  std::atomic<bool> isHeld = false;
  Disk disk([&](std::string_view call, const std::string &file) {
    if (isHeld && call == "write" && file.ends_with(".safetensors"))
      released.wait();
    return 0;
  });
  isHeld = true;
  inParallel(2, [&](unsigned rank) {
    fp8rt::Group group = joinOverGloo(rank);
    Shards shards = state(fresh)(rank);
    savings[rank].emplace(path, &group, viewsOf(shards));
    // Neither the buffers nor the group's links are needed any more.
    for (Shard &shard : shards)
      std::ranges::fill(shard.data.bytes, 0);
    group.allReduce(shards[0].view().buffer, FP8RT_SUM);
  });
  EXPECT_FALSE(savings[0]->isDone() || savings[1]->isDone());
  release.set_value();
  // This waits for it.
  EXPECT_TRUE(isFresh());
  for (std::optional<fp8rt::Saving> &saving : savings)
    saving->wait();
}

TEST_F(Atomic, AFailureInTheBackgroundReachesEveryRank) {
  save(2, state(old));
  Disk disk([](std::string_view call, const std::string &file) {
    return call == "write" && file.ends_with(secondShard) ? ENOSPC : 0;
  });
  EXPECT_THAT(onRanks(2,
                      [&](fp8rt::Group &group) {
                        Shards shards = state(fresh)(group.rank());
                        fp8rt::Saving(path, &group, viewsOf(shards)).wait();
                      }),
              Each(AllOf(HasSubstr(secondShard), HasSubstr("No space left"))));
  EXPECT_FALSE(isFresh());
  EXPECT_THAT(namesIn(folder.path), ElementsAre("checkpoint"));
}

TEST_F(Atomic, SaversAndReadersThatKnowNothingOfEachOther) {
  save(1, everywhere({wholeOf("w", {64, 64})}));
  Disk quick([](std::string_view, const std::string &) { return 0; });
  inParallel(3, [&](unsigned who) {
    for (int round = 0; round < 50; ++round) {
      Shards shards{wholeOf("w", {64, 64}, float(who + round))};
      if (who == 0)
        fp8rt::Checkpoint(path).verify();
      else
        fp8rt::save(path, nullptr, viewsOf(shards));
    }
  });
}

} // namespace
} // namespace fp8::rt::test
