#include "engine/prompt_lookup.h"

#include <gmock/gmock.h>

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<int32_t> draft_after(const std::vector<int32_t>& tokens, int64_t most = 8) {
  return propose_draft(tokens, most);
}

TEST(PromptLookup, NeedsTwoTokensThatCameBefore) {
  EXPECT_THAT(draft_after({}), IsEmpty());
  EXPECT_THAT(draft_after({1, 2, 3, 1}), IsEmpty());
  EXPECT_THAT(draft_after({1, 2, 3, 1, 2}), ElementsAre(3));
}

TEST(PromptLookup, FollowsTheLongestMatchAndOfEqualOnesTheLatest) {
  EXPECT_THAT(draft_after({1, 2, 3, 4, 5, 2, 3, 6, 1, 2, 3}), ElementsAre(4, 5));
  EXPECT_THAT(draft_after({2, 3, 4, 2, 3, 6, 2, 3}), ElementsAre(6));
}

TEST(PromptLookup, GoesRoundALoopUpToTheLimit) {
  EXPECT_THAT(draft_after({1, 2, 1, 2, 1, 2, 1, 2, 1}, 5), ElementsAre(2, 1, 2, 1, 2));
}

}  // namespace
}  // namespace shoal::testing
