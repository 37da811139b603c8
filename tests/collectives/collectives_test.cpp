// Runs alone and under mpirun. Expectations must not end a test early, or the other ranks would wait.

#include <gmock/gmock.h>

#include <numeric>

#include "base/backoff.h"
#include "base/error.h"
#include "cluster/hardware.h"
#include "support/backends.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

using ::testing::Each;

Job* job = nullptr;

// Either side of the size at which MPI stops buffering and waits for the receiver.
constexpr std::array<int64_t, 2> kSizes = {3, 300'000};
constexpr int64_t kFloatBytes = sizeof(float);

class OnEveryBackend : public ::testing::TestWithParam<BackendKind> {
 protected:
  void SetUp() override {
    if (GetParam() != BackendKind::gpu) {
      backend = open_backend(GetParam());
    } else if (const auto problem = job->attempt([] { open_backend(BackendKind::gpu); })) {
      GTEST_SKIP() << "no GPU: " << *problem;
    } else {
      backend = Hardware::choose(*job, {.device = DeviceChoice::cuda}).backend;  // which lets ranks share one
    }
    device = backend->make_device({.precision = Precision::f32, .scratch_bytes = 1 << 20});
  }

  std::unique_ptr<Communicator> split(int color) const { return backend->connect(job->split(color)); }

  Tensor upload(const std::vector<float>& values) {
    const Memory& memory = held.emplace_back(device->allocate(std::ssize(values) * kFloatBytes));
    device->upload(std::as_bytes(std::span(values)), memory.data());
    return Tensor::of(memory.data<float>(), 1, std::ssize(values));
  }
  Tensor filled(int64_t count, int value) { return upload(std::vector(count, static_cast<float>(value))); }
  std::vector<float> download(Tensor tensor) const {
    std::vector<float> values(tensor.cols);
    device->download(tensor.data, std::as_writable_bytes(std::span(values)));
    return values;
  }

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Device> device;
  std::vector<Memory> held;
};

INSTANTIATE_TEST_SUITE_P(Communicators, OnEveryBackend,
                         ::testing::Values(BackendKind::cpu, BackendKind::emulated, BackendKind::gpu),
                         [](const auto& chosen) { return name_of(chosen.param); });

TEST_P(OnEveryBackend, SumsOverItsGroupOnly) {
  const std::unique_ptr<Communicator> group = split(job->rank() % 2);
  EXPECT_EQ(group->rank(), job->rank() / 2);
  float sum = 0;
  for (int rank = job->rank() % 2; rank < job->size(); rank += 2) sum += static_cast<float>(rank + 1);
  for (const int64_t size : kSizes) {
    const Tensor values = filled(size, job->rank() + 1);
    group->all_reduce(Tensor::of(values.row(0), 3, size / 3));
    EXPECT_THAT(download(values), Each(sum));
  }
}

TEST_P(OnEveryBackend, GathersInOrderOfRank) {
  std::vector<float> ranks(job->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::unique_ptr<Communicator> group = split(0);
  const Tensor all = filled(job->size(), -1);
  group->all_gather(filled(1, job->rank()).data, kFloatBytes, all.data);
  EXPECT_EQ(download(all), ranks);
}

TEST_P(OnEveryBackend, BroadcastsFromAnyRank) {
  const std::unique_ptr<Communicator> group = split(0);
  for (int root = 0; root < group->size(); ++root) {
    const Tensor value = filled(1, group->rank());
    group->broadcast(value.data, kFloatBytes, root);
    EXPECT_THAT(download(value), Each(root));
  }
}

TEST_P(OnEveryBackend, PassesValuesDownAPipeline) {
  const std::unique_ptr<Communicator> line = split(0);
  for (const int64_t size : kSizes) {
    const Tensor hops = filled(size, 0);
    if (line->rank() > 0) line->receive(hops.data, size * kFloatBytes, line->rank() - 1);
    device->add(filled(size, 1), hops);
    if (line->rank() + 1 < line->size()) line->send(hops.data, size * kFloatBytes, line->rank() + 1);
    EXPECT_THAT(download(hops), Each(line->rank() + 1));
  }
}

// As a decode step does, with two groups and kernels between their calls.
TEST_P(OnEveryBackend, RepeatsCallsInOrderWithKernels) {
  const std::unique_ptr<Communicator> group = split(0);
  const std::unique_ptr<Communicator> line = split(0);
  const Tensor one = filled(64, 1);
  const Tensor value = filled(64, 0);
  const Tensor passed = filled(64, 0);
  int expected = 0;
  for (int step = 0; step < 4; ++step) {
    device->repeat(1, [&] {
      device->add(one, value);
      group->all_reduce(value);
      if (line->rank() > 0) line->receive(passed.data, passed.cols * kFloatBytes, line->rank() - 1);
      if (line->rank() + 1 < line->size()) line->send(value.data, value.cols * kFloatBytes, line->rank() + 1);
    });
    expected = (expected + 1) * group->size();
    EXPECT_THAT(download(value), Each(static_cast<float>(expected)));
    EXPECT_THAT(download(passed), Each(static_cast<float>(line->rank() > 0 ? expected : 0)));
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

TEST(Job, GroupsAreOrderedByKey) {
  EXPECT_EQ(job->split(0, -job->rank())->rank(), job->size() - 1 - job->rank());
}

TEST(Job, TextsOfAnyLengthAreGathered) {
  const std::vector<std::string> texts = job->all_gather_text(std::string(job->rank(), '\0'));
  for (int rank = 0; rank < job->size(); ++rank) EXPECT_EQ(texts.at(rank), std::string(rank, '\0'));
}

TEST(Job, OneRanksErrorIsThrownOnAll) {
  const int last = job->size() - 1;
  const auto fail_on_last = [&] {
    if (job->rank() == last) fail("no disk");
  };
  EXPECT_THAT(
      [&] { job->together(fail_on_last); },
      is_rejected_with(last == 0 ? "no disk" : fmt::format("rank {} on {}: no disk", last, host_name())));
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
