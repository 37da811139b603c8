#include <gmock/gmock.h>

#include "cluster/beat.h"
#include "cluster/interfaces.h"
#include "cluster/rank_names.h"
#include "cluster/resources.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;

TEST(Resources, ThreadsFollowTheMaskTheNeighboursAndTheQuota) {
  const std::vector<RankResources> ranks = {{1, 0xFF},
                                            {1, 0xFF},
                                            {1, 0xF00},
                                            {2, 0xFF},
                                            {3, 0x1},
                                            {3, 0x1},
                                            {.machine = 4, .cpus = 0xFF, .cpu_limits = {{{7, 2.5}}}}};
  std::vector<int> threads(ranks.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) threads[rank] = thread_share(ranks, rank);
  EXPECT_THAT(threads, ElementsAre(4, 4, 4, 8, 1, 1, 2));
}

TEST(Resources, MemoryIsDividedAmongThoseUnderOneLimit) {
  const Allowance job = {7, 300};
  const std::vector<RankResources> ranks = {
      {.machine = 1, .available_bytes = 1000, .memory_limits = {job}},
      {.machine = 1, .available_bytes = 1000, .memory_limits = {{{8, 40}, job}}},
      {.machine = 1, .available_bytes = 1000},
      {.machine = 1, .available_bytes = 1000},
      {.machine = 2, .available_bytes = 1000, .memory_limits = {job}}};
  std::vector<int64_t> shares(ranks.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) shares[rank] = memory_share(ranks, rank);
  EXPECT_THAT(shares, ElementsAre(150, 40, 250, 250, 300));
}

auto amounts_to(double amount) { return Field(&Allowance::amount, amount); }

TEST(Cgroups, Version2IsReadUpToTheTopAndCachedFilesAreFree) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "0::/slurm/job_1/task_0\n");
  root.write(
      "proc/self/mountinfo",
      "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  root.write("sys/fs/cgroup/slurm/job_1/memory.max", "1000\n");
  root.write("sys/fs/cgroup/slurm/job_1/memory.current", "700\n");
  root.write("sys/fs/cgroup/slurm/job_1/memory.stat",
             "anon 200\nfile 500\ninactive_file 400\nactive_file 100\n");
  root.write("sys/fs/cgroup/slurm/job_1/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/slurm/job_1/task_0/memory.max", "max\n");
  root.write("sys/fs/cgroup/slurm/job_1/task_0/memory.high", "600\n");
  root.write("sys/fs/cgroup/slurm/job_1/task_0/cpu.max", "max 100000\n");
  const CgroupLimits limits = CgroupLimits::read(root.path());
  ASSERT_THAT(limits.memory, ElementsAre(amounts_to(800), amounts_to(600)));
  EXPECT_NE(limits.memory[0].group, limits.memory[1].group);
  EXPECT_THAT(limits.cpus, ElementsAre(amounts_to(2.5)));
}

TEST(Cgroups, Version1IsFoundWhereAContainerMountsIt) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/ab/inner\n3:cpu,cpuacct:/docker/ab\n0::/\n");
  root.write("proc/self/mountinfo",
             "29 20 0:25 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
             "30 20 0:26 /docker/ab /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
             "31 20 0:27 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
  root.write("sys/fs/cgroup/memory/memory.stat",
             "inactive_file 1\ntotal_inactive_file 600\ntotal_active_file 200\n");
  root.write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  const CgroupLimits limits = CgroupLimits::read(root.path());
  EXPECT_THAT(limits.memory, ElementsAre(amounts_to(900)));
  EXPECT_THAT(limits.cpus, ElementsAre(amounts_to(0.5)));
}

TEST(Beats, OpenOnlyUnchangedAndWithTheirSecret) {
  const Secret secret = Secret::fresh();
  const Beat::Sealed sealed = Beat{3, 0, 42, Beat::Kind::ending, {1, 2, 3}}.seal(secret);
  EXPECT_THAT(Beat::open(sealed, secret), ::testing::Optional(::testing::FieldsAre(
                                              3, 0, 42, Beat::Kind::ending, ::testing::FieldsAre(1, 2, 3))));
  EXPECT_FALSE(Beat::open(sealed, Secret::fresh()));
  EXPECT_FALSE(Beat::open(std::span(sealed).first(sealed.size() - 1), secret));
  for (size_t i = 0; i < sealed.size(); ++i) {
    Beat::Sealed changed = sealed;
    changed[i] ^= 1;
    EXPECT_FALSE(Beat::open(changed, secret)) << i;
  }
}

NetworkView node(uint32_t number, bool lists_infiniband_first = false) {
  NetworkView view = {.stack = number,
                      .slots = {{{{"lo"}, 0x7F000001, 0xFF000000},
                                 {{"docker0"}, 0x0A000001, 0xFFFF0000},
                                 {{"own0"}, 0x0A010001 + (number << 8), 0xFFFFFF00},
                                 {{"eth0"}, 0x0A020000 + number, 0xFFFF0000},
                                 {{"ib0"}, 0x0A030000 + number, 0xFFFF0000}}},
                      .count = 5};
  if (lists_infiniband_first) std::swap(view.slots[3], view.slots[4]);
  return view;
}

std::string chosen(const std::vector<NetworkView>& ranks, std::string_view choice = "",
                   std::string_view hint = "") {
  return choose_interface(ranks, 1, choice, hint).describe();
}

TEST(Interfaces, OneNodeKeepsToLoopbackAndSeveralToASubnetOfAll) {
  EXPECT_EQ(chosen({node(1), node(1)}), "lo (127.0.0.1)");
  EXPECT_EQ(chosen({node(1), node(2)}), "eth0 (10.2.0.2)");
  EXPECT_EQ(chosen({node(1), node(2, /*lists_infiniband_first=*/true)}), "eth0 (10.2.0.2)");
  EXPECT_EQ(chosen({node(1), node(2)}, "", "docker0,ib0"), "ib0 (10.3.0.2)");
}

TEST(Interfaces, AChoiceIsANameOrASubnet) {
  const std::vector ranks = {node(1), node(2)};
  for (const char* choice : {"ib0", "10.3.0.0/16", "10.3.0.2", "ib9,ib0"}) {
    EXPECT_EQ(chosen(ranks, choice), "ib0 (10.3.0.2)");
  }
  EXPECT_THAT([&] { chosen(ranks, "ib"); }, is_rejected_with("there are: lo (127.0.0.1), docker0"));
  EXPECT_THAT([&] { chosen(ranks, "10.3.0.0/99"); }, is_rejected_with("no such interface"));
  EXPECT_THAT([&] { chosen(ranks, "lo"); }, is_rejected_with("cannot reach"));
  EXPECT_THAT([&] { chosen(ranks, "docker0"); }, is_rejected_with("cannot reach"));
}

TEST(RankNames, RunsOnOneHostAreJoinedAndLongListsCut) {
  std::vector<RankOnHost> ranks = {{1, "a"}, {2, "b"}, {3, "b"}, {5, "b"}};
  EXPECT_EQ(name_ranks(ranks), "rank 1 on a, ranks 2-3 on b, rank 5 on b");
  for (int rank = 7; rank < 27; rank += 2) ranks.push_back({rank, "c"});
  EXPECT_THAT(name_ranks(ranks), ::testing::EndsWith("rank 11 on c and 7 more"));
}

}  // namespace
}  // namespace shoal::testing
