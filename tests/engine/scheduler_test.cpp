#include "engine/scheduler.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "engine/simulation.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kContext = 128;
constexpr int64_t kAmple = 1000;

int64_t any_from(int64_t least, int64_t most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

PromptImage image(int64_t content, int32_t first, int32_t count) {
  const auto make = [content] {
    return std::make_shared<const ImageInput>(ImageInput{.crop_count = content});
  };
  PromptImage image = {.content = static_cast<uint64_t>(content), .input = make(), .remake_input = make};
  for (int32_t slot = 0; slot < count; ++slot) {
    image.positions.push_back(first + slot);
    image.features.push_back(slot + 1);
  }
  return image;
}

// Prompts are zeros with a few differences, so they share prefixes of all lengths.
SequenceRequest any_request(const Limits& limits) {
  const int64_t length = any_from(2, any_from(0, 1) == 0 ? 45 : kContext - 1);
  SequenceRequest request = {.prompt = {std::vector<int32_t>(length)},
                             .max_tokens = any_from(0, 5) == 0 ? 0 : any_from(1, kContext - length)};
  if (request.max_tokens == 0 || any_from(0, 4) == 0) request.scored_tokens = any_from(1, length - 1);
  for (int64_t changes = any_from(0, 2); changes > 0; --changes) {
    request.prompt.token_ids[any_from(0, length - 1)] = 1;
  }
  for (int32_t first = 1; first + 37 <= length && any_from(0, 1) == 1; first += 40) {
    request.prompt.images.push_back(image(any_from(1, 2), first, 37));
  }
  request.may_rewind = limits.short_context == 0 && request.scored_tokens == 0 && any_from(0, 3) == 0;
  if (limits.max_block_tokens > 0 && any_from(0, 1) == 1) {
    const int64_t end = any_from(1, length);
    request.prompt.blocks = {{{{std::max<int64_t>(end - limits.max_block_tokens, 0), end}}}};
  }
  return request;
}

Limits any_limits() {
  const int64_t sequences = any_from(1, 6);
  return {kContext,
          sequences,
          any_from(1, 150),
          any_from(kContext / kPageTokens, 10),
          static_cast<int>(any_from(1, 4)),
          any_from(0, 1) * ((2 * sequences) + any_from(0, 3)),
          /*max_draft_tokens=*/any_from(0, 1) * any_from(1, 40)};
}

void run_any_requests(const Limits& limits, Simulation& run) {
  for (int64_t count = any_from(1, 14); count > 0; --count) {
    run.add(any_request(limits));
    for (int64_t steps = any_from(0, 1) * any_from(0, 40); steps > 0 && !run.open.empty(); --steps) {
      run.advance();
    }
    if (!run.open.empty() && any_from(0, 5) == 0) {
      run.cancel(std::next(run.open.begin(), any_from(0, std::ssize(run.open) - 1))->first);
    }
  }
  run.finish();
  RC_CLASSIFY(run.scheduler.preemptions() > 0, "with preemption");
  RC_CLASSIFY(run.scheduler.accepted_tokens() > 0, "with right guesses");
  RC_ASSERT(run.scheduler.free_pages() == limits.kv_pages);
  RC_ASSERT(run.scheduler.free_states() == limits.state_slots);
}

RC_GTEST_PROP(Scheduler, GivesEveryRequestItsOwnContextAndLeaksNoPage, ()) {
  const Limits limits = any_limits();
  Simulation run(limits, any_from(0, 12));
  run_any_requests(limits, run);
  RC_ASSERT(!run.scheduler.next_step());
}

RC_GTEST_PROP(Scheduler, CutsNoBidirectionalBlockAndRestartsSequencesThatGrowLong, ()) {
  Limits limits = any_limits();
  limits.state_slots = 0;
  limits.max_block_tokens = any_from(1, 60);
  limits.short_context = any_from(2, kContext);
  limits.draft_model_len = limits.max_draft_tokens > 0 ? any_from(0, 1) * kContext : 0;
  Simulation run(limits, any_from(0, 12));
  run_any_requests(limits, run);
}

RC_GTEST_PROP(Scheduler, GivesADraftModelTheSameContextsInTheSamePages, ()) {
  Limits limits = any_limits();
  limits.max_draft_tokens = any_from(1, 40);
  limits.draft_model_len = any_from(0, 2) == 0 ? any_from(2, kContext) : kContext;
  limits.has_fixed_draft_length = any_from(0, 1) == 1;
  Simulation run(limits, any_from(0, 12));
  run.not_finite = 0.05;
  run_any_requests(limits, run);
}

RC_GTEST_PROP(Scheduler, StarvesNoRequestHoweverManyFollow, ()) {
  const Limits limits = any_limits();
  Simulation run(limits, any_from(0, 12));
  const std::vector<SequenceRequest> kinds = {any_request(limits), any_request(limits), any_request(limits)};
  size_t added = 0;
  for (int64_t oldest = 0; oldest < 5; ++oldest) {
    // Each of its positions takes at most one trip through the pipeline, once those before it have ended, and
    // one more if it is rewound.
    for (int64_t patience = kContext * 4 * (limits.stage_count + 1); added == 0 || run.open.contains(oldest);
         --patience) {
      RC_ASSERT(patience > 0);
      while (run.open.size() < 8) run.add(kinds[added++ % kinds.size()]);
      run.advance();
    }
  }
}

TEST(Scheduler, MixesCompletionsAndPromptChunksInOneStep) {
  Scheduler scheduler({kContext, /*max_sequences=*/4, /*max_step_tokens=*/4, /*kv_pages=*/8}, kAmple);
  const auto next_ids = [&] { return scheduler.next_step().value_or(Step()).token_ids; };
  scheduler.add(0, {.prompt = {{1, 2}}, .max_tokens = 5});
  scheduler.add(1, {.prompt = {{11, 12, 13, 14, 15, 16}}, .max_tokens = 5});
  EXPECT_THAT(next_ids(), ElementsAre(1, 2, 11, 12));
  scheduler.obey(0, command::Extend{3});
  EXPECT_THAT(next_ids(), ElementsAre(3, 13, 14, 15));
}

TEST(Scheduler, AcceptsDraftTokensUpToTheFirstWrongOne) {
  Scheduler scheduler({.max_model_len = kContext,
                       .max_sequences = 1,
                       .max_step_tokens = 64,
                       .kv_pages = 4,
                       .max_draft_tokens = 3},
                      kAmple);
  const auto next_ids = [&] { return scheduler.next_step().value_or(Step()).token_ids; };
  scheduler.add(0, {.prompt = {{1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3}}, .max_tokens = 9});
  next_ids();
  scheduler.obey(0, command::Extend{4});
  EXPECT_THAT(next_ids(), ElementsAre(4, 5, 6, 7));
  for (const int32_t sampled_token : {5, 9}) {
    EXPECT_FALSE(scheduler.discards_sample(0));
    scheduler.obey(0, command::Extend{sampled_token});
  }
  for (const bool is_void : {true, true, false}) EXPECT_EQ(scheduler.discards_sample(0), is_void);
  EXPECT_THAT(scheduler.next_step().value_or(Step()).positions, ElementsAre(13));
}

TEST(Scheduler, GivesEachStageAStep) {
  Scheduler scheduler(
      {kContext, /*max_sequences=*/6, /*max_step_tokens=*/64, /*kv_pages=*/24, /*stage_count=*/3}, kAmple);
  for (int32_t id = 0; id < 6; ++id) scheduler.add(id, {.prompt = {{id}}, .max_tokens = 5});
  ASSERT_TRUE(scheduler.next_step());
  for (int32_t id = 0; id < 6; ++id) scheduler.obey(id, command::Extend{9});
  for (int stage = 0; stage < 3; ++stage) {
    EXPECT_EQ(scheduler.next_step().value_or(Step()).token_ids.size(), 2);
  }
}

SequenceRequest question_about(int64_t content, int32_t question) {
  SequenceRequest request = {.prompt = {std::vector<int32_t>(50), {image(content, 1, 44)}}, .max_tokens = 1};
  std::iota(request.prompt.token_ids.begin() + 47, request.prompt.token_ids.end(), question);
  return request;
}

TEST(Scheduler, RunsOnlyWhatFollowsACachedImageAndPrefix) {
  Simulation run({kContext, 4, 256, 16}, kAmple);
  const auto rows_for = [&](const SequenceRequest& request) {
    run.add(request);
    run.finish();
    return std::exchange(run.rows, 0);
  };
  EXPECT_EQ(rows_for(question_about(1, 10)), 50);
  EXPECT_EQ(rows_for(question_about(2, 10)), 49);
  EXPECT_EQ(rows_for(question_about(1, 20)), 3);
  EXPECT_EQ(rows_for(question_about(1, 20)), 1);
  EXPECT_EQ(run.replica.encoded_images, 2);
}

TEST(Scheduler, ResumesARecurrentModelAfterAnImageAndAtABranchItHasSeen) {
  Simulation run({kContext, 4, 256, 16, 1, /*state_slots=*/6}, kAmple);
  const auto rows_for = [&](const SequenceRequest& request) {
    run.add(request);
    run.finish();
    return std::exchange(run.rows, 0);
  };
  EXPECT_EQ(rows_for(question_about(1, 10)), 50);
  EXPECT_EQ(rows_for(question_about(1, 20)), 5);
  for (int32_t question = 1; question < 20; ++question) {
    SequenceRequest request = {.prompt = {std::vector<int32_t>(70, 7)}, .max_tokens = 1};
    request.prompt.token_ids[60] = 10 + question;
    EXPECT_EQ(rows_for(request), question <= 2 ? 70 : 10);
  }
}

TEST(Scheduler, RunsARevisedPromptOnceWithoutAnyCache) {
  Simulation run({kContext, 1, 256, 4, 1, /*state_slots=*/2}, /*max_idle_pages=*/0);
  run.add({.prompt = {std::vector<int32_t>(127)}, .max_tokens = 1, .may_rewind = true});
  run.add({.prompt = {std::vector<int32_t>(80)}, .max_tokens = 30, .may_rewind = true});
  run.finish();
  EXPECT_LE(run.rows, (127 + 1) + (80 + 29 + 40));
}

TEST(Scheduler, EncodesAnImageOnceForRequestsInOneStep) {
  for (const auto& [max_idle_pages, encodings] : {std::pair{kAmple, 1}, {0, 3}}) {
    Simulation run({kContext, 4, 256, 16}, max_idle_pages);
    for (const int32_t question : {10, 20, 30}) run.add(question_about(1, question));
    run.finish();
    EXPECT_EQ(run.replica.encoded_images, encodings);
  }
}

TEST(Scheduler, PreemptsTheYoungestWhenPagesRunOut) {
  Simulation run({kContext, 4, 256, /*kv_pages=*/4}, kAmple);
  for (const int32_t token : {5, 6}) run.add({.prompt = {{token}}, .max_tokens = 100});
  while (run.open.size() == 2) run.advance();
  EXPECT_TRUE(run.open.contains(1));
  EXPECT_EQ(run.scheduler.preemptions(), 1);
  run.finish();
}

}  // namespace
}  // namespace shoal::testing
