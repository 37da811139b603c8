#include <gmock/gmock.h>

#include "engine/session.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

TEST(Coordinator, CancelsARequestInMidCompletionAndLetsTheNextHaveItsPlace) {
  Job job;
  Session session(job, {.model = test_data("gemma3/model"),
                        .precision = Precision::f32,
                        .device = DeviceChoice::cpu,
                        .threads = 1,
                        .max_num_seqs = 1});
  const auto request = [&](int64_t max_tokens) {
    return session.frontend().prepare(
        {.input_ids = {2, 10, 11},
         .options = {.max_tokens = max_tokens, .temperature = 0, .ignore_eos = true}});
  };
  int cancelled_tokens = 0;
  std::vector<Result> results;
  const auto keep = [&](Result result) { results.push_back(std::move(result)); };
  session.run([&](Coordinator& coordinator) {
    coordinator.submit(request(8), {.on_result = keep});
    const int64_t ticket = coordinator.submit(
        request(1000), {[&](std::string_view, const Result&) { ++cancelled_tokens; }, keep});
    coordinator.submit(request(8), {.on_result = keep});
    while (cancelled_tokens < 3) coordinator.advance();
    coordinator.advance(std::chrono::milliseconds(0));  // leaves a step of it in flight
    coordinator.cancel(ticket);
    coordinator.cancel(ticket);
    coordinator.finish();
  });
  EXPECT_EQ(cancelled_tokens, 3);
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[1].token_ids, results[0].token_ids);
  EXPECT_EQ(results[1].cached_tokens, 2);
}

}  // namespace
}  // namespace shoal::testing
