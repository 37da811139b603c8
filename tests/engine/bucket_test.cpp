#include "engine/bucket.h"

#include <gmock/gmock.h>

namespace shoal::testing {
namespace {

constexpr Limits kLimits = {.max_sequences = 100, .max_step_tokens = 256};

Step step_of_decodes(size_t rows) {
  return {.token_ids = std::vector<int32_t>(rows),
          .sequences = std::vector<StepSequence>(rows),
          .samples = std::vector<SampleRequest>(rows)};
}

TEST(DecodeBucket, DoublesAndThenGrowsBySixteenUpToTheLimits) {
  std::vector<int64_t> buckets;
  for (const size_t rows : {1, 2, 3, 5, 16, 17, 33, 97}) {
    buckets.push_back(decode_bucket(step_of_decodes(rows), kLimits).value_or(0));
  }
  EXPECT_THAT(buckets, ::testing::ElementsAre(1, 2, 4, 8, 16, 32, 48, 100));
  EXPECT_EQ(decode_bucket(step_of_decodes(5), {.max_sequences = 16, .max_step_tokens = 7}), 7);
}

TEST(DecodeBucket, HoldsTheDraftTokensOfALoneSequence) {
  Step drafted = step_of_decodes(5);
  drafted.sequences.resize(1);
  EXPECT_EQ(decode_bucket(drafted, {.max_sequences = 1, .max_step_tokens = 256, .max_draft_tokens = 4}), 8);
}

TEST(DecodeBucket, IsOnlyForSampledTokensWithoutImages) {
  Step unsampled = step_of_decodes(2);
  unsampled.samples.pop_back();
  Step imaged = step_of_decodes(1);
  imaged.has_images = true;
  Step in_block = step_of_decodes(1);
  in_block.block_ends = {1};
  for (const Step& step : {unsampled, imaged, in_block}) {
    EXPECT_EQ(decode_bucket(step, kLimits), std::nullopt);
  }
}

}  // namespace
}  // namespace shoal::testing
