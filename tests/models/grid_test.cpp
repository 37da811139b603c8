#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "models/shared/grid_model.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

constexpr GridImages kPaddle = {
    .patches = {.size = 14, .merge = 2}, .min_pixels = 112896, .max_pixels = 1003520, .widens_slivers = true};

TEST(GridImages, TakeTheSizesOfPaddleOcrVl) {
  const auto size_for = [](int64_t height, int64_t width) {
    const PatchGrid grid = kPaddle.grid_for(width, height);
    return std::array{grid.rows * 14, grid.columns * 14};
  };
  EXPECT_THAT(size_for(20, 500), ElementsAre(84, 1680));
  EXPECT_THAT(size_for(378, 630), ElementsAre(392, 616));
  EXPECT_THAT(size_for(3508, 2480), ElementsAre(1176, 840));
  EXPECT_THAT([&] { size_for(2000, 3); }, is_rejected_with("3 x 2000 pixels"));
}

RC_GTEST_PROP(GridImages, NeverOutgrowTheirPlan, (bool widens_slivers)) {
  const auto any_to = [](int64_t most) {
    return *rc::gen::resize(100, rc::gen::inRange<int64_t>(1, most + 1));
  };
  GridImages images = kPaddle;
  images.widens_slivers = widens_slivers;
  images.max_pixels = any_to(any_to(200'000));
  images.min_pixels = images.max_pixels + 1 - any_to(any_to(images.max_pixels));
  const int64_t height = any_to(any_to(300));
  const PatchGrid grid = images.grid_for(any_to(190 * height), height);
  RC_ASSERT(grid.count() > 0);
  RC_ASSERT(grid.count() <= images.max_patches(/*context=*/1 << 20));
}

TEST(PlaceImages, GivesRowsAndColumnsAndThenCountsOnFromTheLongerSide) {
  const PromptImage image = {.input = std::make_shared<const ImageInput>(ImageInput{.grid = {2, 6, 2}})};
  for (const std::vector<int32_t>& ids : {std::vector{5, 9, 6}, {5, 9, 9, 9, 6}}) {
    const Prompt prompt = place_images(ids, {"<slot>", 9}, {image});
    EXPECT_THAT(prompt.token_ids, ElementsAre(5, 9, 9, 9, 6));
    EXPECT_THAT(prompt.rotary_position(3), ElementsAre(1, 1, 3));
    EXPECT_THAT(prompt.rotary_position(7), ElementsAre(7, 7, 7));
  }
  for (const std::vector<int32_t>& ids : {std::vector{5}, {9, 9}, {9, 9, 5, 9}, {9, 9, 9, 9}}) {
    EXPECT_THAT([&] { place_images(ids, {"<slot>", 9}, {image}); }, is_rejected_with("<slot> for 1 image"));
  }
}

}  // namespace
}  // namespace shoal::testing
