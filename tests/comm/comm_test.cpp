// Runs alone and under mpirun. Expectations must not end a test early, or the other ranks would wait.

#include <gmock/gmock.h>

#include <numeric>

#include "cluster/job.h"
#include "comm/backoff.h"
#include "core/error.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

using ::testing::Each;

Job* job = nullptr;

// Either side of the size at which MPI stops buffering and waits for the receiver.
constexpr std::array<int64_t, 2> kSizes = {3, 300'000};

TEST(Communicator, SumsOverItsGroupOnly) {
  const std::unique_ptr<Communicator> group = job->split(job->rank() % 2);
  EXPECT_EQ(group->rank(), job->rank() / 2);
  float sum = 0;
  for (int rank = job->rank() % 2; rank < job->size(); rank += 2) sum += static_cast<float>(rank + 1);
  for (const int64_t size : kSizes) {
    std::vector<float> values(size, static_cast<float>(job->rank() + 1));
    group->all_reduce(Tensor::of(values.data(), 3, size / 3));
    EXPECT_THAT(values, Each(sum));
  }
}

TEST(Communicator, GathersInOrderOfRank) {
  std::vector<int> ranks(job->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  EXPECT_EQ(job->all_gather(job->rank()), ranks);
}

TEST(Communicator, BroadcastsFromAnyRank) {
  const std::unique_ptr<Communicator> group = job->split(0);
  for (int root = 0; root < group->size(); ++root) {
    int value = group->rank();
    group->broadcast(&value, sizeof(value), root);
    EXPECT_EQ(value, root);
  }
}

TEST(Communicator, PassesValuesDownAPipeline) {
  const std::unique_ptr<Communicator> line = job->split(0);
  for (const int64_t size : kSizes) {
    std::vector<char> hops(size);
    if (line->rank() > 0) line->receive(hops.data(), size, line->rank() - 1);
    EXPECT_THAT(hops, Each(line->rank()));
    for (char& count : hops) ++count;
    if (line->rank() + 1 < line->size()) line->send(hops.data(), size, line->rank() + 1);
  }
}

// With blocking sends, this ring would never finish.
TEST(Mailbox, KeepsOrderAndNeverWaitsForTheReceiver) {
  const std::unique_ptr<Mailbox> mailbox = job->open_mailbox();
  if (job->size() == 1) {
    EXPECT_EQ(mailbox, nullptr);
    return;
  }
  const std::vector<size_t> sizes = {size_t{8} << 20, 0, 1, 100'000, 2};
  for (const size_t size : sizes) {
    mailbox->post(std::make_shared<const Mailbox::Message>(size, std::byte{7}),
                  (job->rank() + 1) % job->size());
  }
  std::vector<size_t> received;
  wait_until([&] {
    if (const auto message = mailbox->try_receive()) {
      received.push_back(std::ranges::count(*message, std::byte{7}));
    }
    return mailbox->flush() && received.size() == sizes.size();
  });
  EXPECT_EQ(received, sizes);
}

TEST(Job, OneRanksErrorIsThrownOnAll) {
  const int last = job->size() - 1;
  const auto fail_on_last = [&] {
    if (job->rank() == last) fail("no disk");
  };
  EXPECT_THAT([&] { job->together(fail_on_last); },
              is_rejected_with(last == 0 ? "no disk" : fmt::format("rank {}: no disk", last)));
  EXPECT_THROW(job->on_rank_zero([] { expect(false, "a fault"); }), std::logic_error);
}

}  // namespace
}  // namespace shoal::testing

int main(int argc, char** argv) {
  shoal::Job job;
  shoal::testing::job = &job;
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
