#include "engine/scheduler.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <deque>
#include <map>

#include "engine/wire.h"

namespace shoal::testing {
namespace {

constexpr int64_t kContext = 128;
constexpr int32_t kIdsPerSequence = 1000;

// Every token of every sequence has an id of its own, so a cache slot shows whose it is.
int32_t token_at(int64_t sequence, int64_t position) {
  return static_cast<int32_t>((sequence * kIdsPerSequence) + position);
}

int64_t any_from(int64_t least, int64_t most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

SequenceRequest any_request(int64_t sequence) {
  const int64_t length = any_from(1, kContext - 1);
  SequenceRequest request = {.max_tokens = any_from(1, std::min<int64_t>(kContext - length, 40))};
  for (int64_t position = 0; position < length; ++position) {
    request.prompt.token_ids.push_back(token_at(sequence, position));
  }
  for (int32_t first = 0; first + 20 <= length && any_from(0, 1) == 1; first += 20) {
    const std::vector<int32_t> slots = {first + 1, first + 2, first + 19};
    const auto input =
        std::make_shared<const ImageInput>(ImageInput{.crop_count = token_at(sequence, first)});
    request.prompt.images.push_back({input, slots, {1, 2, 19}});
  }
  return request;
}

// Stands in for the ranks, and checks that each step finds the cache and the held image as it needs them.
class FakeWorker {
 public:
  explicit FakeWorker(const Limits& limits) : limits_(limits), cache_(limits.kv_pages * kPageTokens, -1) {}

  void run(const Step& step) {
    RC_ASSERT(std::ssize(step.token_ids) <= limits_.max_step_tokens);
    RC_ASSERT(std::ssize(step.sequences) <= limits_.max_sequences);
    for (size_t row = 0; row < step.token_ids.size(); ++row) {
      RC_ASSERT(step.positions[row] == step.token_ids[row] % kIdsPerSequence);
      cache_.at(step.cache_slots[row]) = step.token_ids[row];
    }
    for (const StepSequence& sequence : step.sequences) check_context(step, sequence);
    for (const ImageUse& use : step.images) {
      if (use.image != nullptr) held_image_ = use.image->crop_count;
      for (size_t i = 0; i < use.rows.size(); ++i) {
        RC_ASSERT(step.token_ids.at(use.rows[i]) == held_image_ + use.features[i]);
      }
      filled_slots += std::ssize(use.rows);
    }
  }

  int64_t filled_slots = 0;

 private:
  void check_context(const Step& step, const StepSequence& sequence) const {
    const int64_t owner = step.token_ids[sequence.first_row] / kIdsPerSequence;
    for (int64_t position = 0; position < sequence.context_length; ++position) {
      const int64_t page = step.pages.at(sequence.first_page + (position / kPageTokens));
      RC_ASSERT(cache_.at((page * kPageTokens) + (position % kPageTokens)) == token_at(owner, position));
    }
  }

  Limits limits_;
  std::vector<int32_t> cache_;
  int64_t held_image_ = -1;
};

RC_GTEST_PROP(Scheduler, FinishesEveryRequestOnItsOwnPagesAndLeaksNone, ()) {
  const Limits limits = {kContext, any_from(1, 5), any_from(1, 70), any_from(kContext / kPageTokens, 12)};
  const auto stages = static_cast<int>(any_from(1, 4));
  Scheduler scheduler(limits, stages);
  std::map<int64_t, int64_t> tokens_to_come;
  int64_t image_slots = 0;
  for (int64_t id = 0, count = any_from(1, 8); id < count; ++id) {
    SequenceRequest request = any_request(id);
    tokens_to_come[id] = any_from(1, request.max_tokens);
    image_slots += 3 * std::ssize(request.prompt.images);
    scheduler.add(id, std::move(request));
  }

  FakeWorker worker(limits);
  std::deque<Step> in_flight;
  while (!tokens_to_come.empty()) {
    // Steps take the way that they take to another rank.
    const std::optional<Step> sent =
        std::ssize(in_flight) < stages ? decode_step(encode_step(scheduler.next_step(), true)) : std::nullopt;
    if (sent) {
      worker.run(in_flight.emplace_back(*sent));
      continue;
    }
    RC_ASSERT(!in_flight.empty());
    for (const SampleRequest& sample : in_flight.front().samples) {
      if (--tokens_to_come.at(sample.sequence) > 0) {
        scheduler.extend(sample.sequence, in_flight.front().token_ids[sample.row] + 1);
      } else {
        scheduler.remove(sample.sequence);
        tokens_to_come.erase(sample.sequence);
      }
    }
    in_flight.pop_front();
  }
  RC_ASSERT(worker.filled_slots == image_slots);
  RC_ASSERT(scheduler.free_pages() == limits.kv_pages);
  RC_ASSERT(!scheduler.next_step());
}

TEST(Scheduler, MixesRepliesAndPromptChunksInOneStep) {
  Scheduler scheduler({kContext, /*max_sequences=*/4, /*max_step_tokens=*/4, /*kv_pages=*/8}, 1);
  const auto next_ids = [&] { return scheduler.next_step().value_or(Step()).token_ids; };
  scheduler.add(0, {.prompt = {{1, 2}}, .max_tokens = 5});
  scheduler.add(1, {.prompt = {{11, 12, 13, 14, 15, 16}}, .max_tokens = 5});
  EXPECT_THAT(next_ids(), ::testing::ElementsAre(1, 2, 11, 12));
  scheduler.extend(0, 3);
  EXPECT_THAT(next_ids(), ::testing::ElementsAre(3, 13, 14, 15));
}

}  // namespace
}  // namespace shoal::testing
