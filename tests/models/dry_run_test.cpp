#include "models/interface/dry_run.h"

#include <gtest/gtest.h>

#include "layers/decoder.h"
#include "models/shared/config_keys.h"

namespace shoal::testing {
namespace {

constexpr int64_t kHidden = 64;
constexpr int64_t kTokens = 100;

Model model_with_mlps(const std::vector<int64_t>& widths) {
  TensorTable table;
  const HeadsSpec heads = {2, 2, kHidden / 2};
  DecoderSpec decoder = {.rotaries = {plain_rotary(heads.size, 1e4)}};
  add_embedding_and_head({JsonObject::parse("{}", "config.json")}, {table, ""}, "", /*vocabulary=*/10,
                         kHidden, /*may_tie=*/true, decoder);
  for (const int64_t width : widths) {
    const TableScope layer(table, "", Site::in_layer(std::ssize(decoder.layers)));
    decoder.layers.push_back(
        {.attention_norm = layer.rms_norm("first", kHidden, 1),
         .attention = standard_attention(layer, heads, kHidden, Bias::without, Bias::without),
         .mlp_norm = layer.rms_norm("second", kHidden, 1),
         .mlp = standard_mlp(layer, kHidden, width, Activation::silu, Bias::without)});
  }
  decoder.final_norm = TableScope(table, "", {Site::output}).rms_norm("last", kHidden, 1);
  return {describe_decoder("mixed", std::move(table), decoder, /*max_positions=*/128), decoder};
}

int64_t arena_of(const std::vector<int64_t>& widths, const Shard& shard = {}) {
  const Model model = model_with_mlps(widths);
  const std::vector<Storage> storage(model.description().tensors.size());
  return dry_run_of(model, storage)(shard, /*is_first_stage=*/true, {.max_step_tokens = kTokens}).arena;
}

TEST(DryRun, SizesTheWorkspaceForTheWidestLayerWhereverItLies) {
  constexpr int64_t kWide = 4096;
  constexpr int64_t kGatedMlpBytes = kTokens * 2 * kWide * sizeof(float);
  EXPECT_EQ(arena_of({64, kWide, 64}), arena_of({kWide, 64}));
  EXPECT_EQ(arena_of({kWide, 64, kWide}), arena_of({64, kWide}));
  EXPECT_GT(arena_of({64, kWide, 64}), kGatedMlpBytes);
  EXPECT_LT(arena_of({64, kWide, 64}), kGatedMlpBytes * 11 / 10);
  EXPECT_LT(arena_of({64, kWide, 64}, {.index = 1, .count = 2}), kGatedMlpBytes * 6 / 10);
}

}  // namespace
}  // namespace shoal::testing
