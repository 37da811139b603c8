#include "apps/runs/journal.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <atomic>
#include <barrier>

#include "support/files.h"

namespace shoal::testing {
namespace {

constexpr Lease::Seconds kExpiry(0.4);
constexpr std::string_view kForeignLease = "node7 4242 elsewhere 1 : 0\n000000000005\n";

Origin origin_with_seed(const std::string& seed) { return {{{"the data", "ab"}}, {{"seed", seed}}}; }

std::string data_of(int64_t item) { return fmt::format(R"({{"text":"é {}","data":{{}}}})", item); }

struct Folder : ScratchFolder {
  Journal open(const std::string& seed = "1") { return {journal, "out", origin_with_seed(seed), lease}; }

  Path journal = path() / "journal";
  Lease lease = Lease(path() / "lease", "out");
};

RC_GTEST_PROP(Journal, KeepsEveryWholeLineWhereverItIsCutOrDamaged, ()) {
  Folder folder;
  std::vector<size_t> ends;
  {
    Journal journal = folder.open();
    ends.push_back(std::filesystem::file_size(folder.journal));
    for (int64_t item = 0; item < 5; ++item) {
      journal.append(item, {.data = data_of(item)});
      ends.push_back(std::filesystem::file_size(folder.journal));
    }
  }
  std::string bytes = read_file(folder.journal);
  const size_t flipped = *rc::gen::resize(100, rc::gen::inRange(ends[0], bytes.size()));
  const bool is_break = bytes[flipped] == '\n';
  bytes[flipped] ^= 1;
  bytes.resize(*rc::gen::resize(100, rc::gen::inRange<size_t>(0, bytes.size() + 1)));
  write_file(folder.journal, bytes);

  folder.open().append(9, {.is_failed = true, .data = data_of(9)});
  const Journal journal = folder.open();
  RC_ASSERT(journal.has_failed(9));
  for (int64_t item = 0; item < 5; ++item) {
    const bool is_hit = flipped + (is_break ? 1 : 0) >= ends[item] && flipped < ends[item + 1];
    RC_ASSERT(journal.has(item) == (ends[item + 1] <= bytes.size() && !is_hit));
    if (journal.has(item)) RC_ASSERT(journal.read(item).data == data_of(item));
  }
}

TEST(Journal, RefusesAnotherOriginOnlyOnceItHasItems) {
  Folder folder;
  folder.open("0");
  folder.open("1").append(0, {.data = "{}"});
  EXPECT_THAT([&] { folder.open("2"); }, is_rejected_with(R"(--seed was "1" and is now "2")"));
  EXPECT_TRUE(folder.open("1").has(0));
  write_file(folder.journal, "{\"format_version\":3}\n");
  EXPECT_THAT([&] { folder.open(); }, is_rejected_with("needs a newer Shoal"));
}

TEST(Lease, RefusesALivingHolderAndLeavesNothingBehind) {
  const ScratchFolder folder;
  {
    const Lease first(folder.path() / "lease", "out", kExpiry);
    EXPECT_THAT([&] { Lease(folder.path() / "lease", "out", kExpiry); },
                is_rejected_with("out: is in use by another job"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Lease, RefusesAHolderElsewhereThatRenews) {
  const ScratchFolder folder;
  const Path file = folder.write("lease", kForeignLease);
  const std::jthread holder([&](const std::stop_token& stop) {
    for (int count = 0; !stop.stop_requested(); ++count) {
      File::open_for_writing(file).write(fmt::format("{}{}", kForeignLease, count));
      std::this_thread::sleep_for(kExpiry / 40);
    }
  });
  EXPECT_THAT([&] { Lease(file, "out"); }, is_rejected_with("process 4242 on node7"));
}

TEST(Lease, GoesToJustOneOfThoseWhoFindItStale) {
  for (const std::string_view stale : {kForeignLease, std::string_view()}) {
    const ScratchFolder folder;
    const Path file = folder.write("lease", stale);
    constexpr int kRivals = 6;
    std::atomic<int> holders = 0;
    std::barrier all_have_tried(kRivals);
    std::vector<std::jthread> rivals(kRivals);
    for (std::jthread& rival : rivals) {
      rival = std::jthread([&] {
        try {
          const Lease lease(file, "out", kExpiry);
          ++holders;
          all_have_tried.arrive_and_wait();
        } catch (const InputError&) {
          all_have_tried.arrive_and_wait();
        }
      });
    }
    rivals.clear();
    EXPECT_EQ(holders, 1);
  }
}

TEST(Lease, StopsAHolderThatWasTakenOver) {
  const ScratchFolder folder;
  const Path file = folder.path() / "lease";
  {
    Lease lease(file, "out", kExpiry);
    lease.confirm();
    replace_file(file, kForeignLease);
    std::this_thread::sleep_for(kExpiry);
    EXPECT_THAT([&] { lease.confirm(); }, is_rejected_with("another job has taken over"));
  }
  EXPECT_EQ(read_file(file), kForeignLease);
}

}  // namespace
}  // namespace shoal::testing
