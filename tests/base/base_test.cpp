#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <vector>

#include "base/dtype.h"
#include "base/json.h"
#include "base/units.h"
#include "support/files.h"
#include "weights/tensor_table.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

TEST(Dtype, EveryHalfSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const float half = f16_to_float(static_cast<uint16_t>(bits));
    const float brain = bf16_to_float(static_cast<uint16_t>(bits));
    ASSERT_TRUE(std::isnan(half) ? std::isnan(f16_to_float(float_to_f16(half))) : float_to_f16(half) == bits);
    ASSERT_TRUE(std::isnan(brain) ? std::isnan(bf16_to_float(float_to_bf16(brain)))
                                  : float_to_bf16(brain) == bits);
  }
}

TEST(Dtype, RoundsTiesToEven) {
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(0xFBFF), -65504);
  EXPECT_EQ(f16_to_float(float_to_f16(2049)), 2048);
  EXPECT_EQ(f16_to_float(float_to_f16(2051)), 2052);
  EXPECT_EQ(float_to_f16(0x1p-25F), 0);
  EXPECT_EQ(float_to_f16(65520), 0x7C00);
  EXPECT_EQ(bf16_to_float(float_to_bf16(257)), 256);
  EXPECT_EQ(bf16_to_float(float_to_bf16(259)), 260);
}

TEST(Units, ReadsSizesAsPeopleWriteThem) {
  EXPECT_EQ(parse_bytes("24GiB"), int64_t{24} << 30);
  EXPECT_EQ(parse_bytes("24g"), int64_t{24} << 30);
  EXPECT_EQ(parse_bytes("1.5 TB"), 1'500'000'000'000);
  EXPECT_EQ(parse_bytes("4096"), 4096);
  for (const char* bad : {"", "GiB", "-1G", "24 apples", "nan", "1e30"}) {
    EXPECT_THAT([&] { parse_bytes(bad); }, is_rejected_with("is not a size")) << bad;
  }
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.50 GiB");
}

TEST(JsonObject, ErrorsNameTheFileAndTheKey) {
  const JsonObject config =
      JsonObject::parse(R"({"a": {"n": "7", "zero": 0, "whole": 12.0}, "none": null})", "f");
  EXPECT_EQ(config.object("a").count("whole"), 12);
  EXPECT_EQ(config.count("none", 3), 3);
  EXPECT_THAT([&] { config.object("a").count("n"); }, is_rejected_with("f: a.n must be"));
  EXPECT_THAT([&] { config.object("a").count("zero"); }, is_rejected_with("f: a.zero must be"));
  EXPECT_THAT([&] { config.count("b"); }, is_rejected_with("f: b is missing"));
  EXPECT_THAT([] { JsonObject::parse("{\n\"a\": }", "f"); }, is_rejected_with("line 2"));
  EXPECT_THAT([] { JsonObject::parse(std::string(100'000, '['), "f"); }, is_rejected_with("f: "));
}

std::vector<Range> shares_of(const Partition& partition, int ranks) {
  std::vector<Range> shares(ranks);
  for (int rank = 0; rank < ranks; ++rank) shares[rank] = Shard{rank, ranks}.units_of(partition);
  return shares;
}

TEST(Shares, AreUnevenWhereTheyMustBe) {
  EXPECT_THAT(shares_of(Partition::blocks(29568), 4),
              ElementsAre(Range{0, 115}, Range{115, 231}, Range{231, 346}, Range{346, 462}));
  EXPECT_THAT(shares_of(Partition::kv_heads(8, 128, 64), 3),
              ElementsAre(Range{0, 3}, Range{2, 6}, Range{5, 8}));
}

RC_GTEST_PROP(Shares, CoverAnAxisOnceAndInWholeBlocks, ()) {
  const int64_t size = *rc::gen::inRange(1, 3000);
  const int ranks = *rc::gen::inRange(1, 70);
  int64_t next = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range share = Shard{rank, ranks}.share_of(Partition::blocks(size));
    if (share.empty()) continue;
    RC_ASSERT(share.begin == next && share.begin % kBlockValues == 0);
    next = share.end;
  }
  RC_ASSERT(next == size);
}

RC_GTEST_PROP(Shares, HoldExactlyTheKeyHeadsThatTheirQueriesRead, ()) {
  const int64_t kv_heads = *rc::gen::inRange(1, 9);
  const int64_t group = *rc::gen::inRange(1, 9);
  const int ranks = *rc::gen::inRange(1, 70);
  for (int rank = 0; rank < ranks; ++rank) {
    const Range queries = Shard{rank, ranks}.units_of(Partition::heads(kv_heads * group, 16));
    const Range keys = Shard{rank, ranks}.units_of(Partition::kv_heads(kv_heads, 16, kv_heads * group));
    const Range read = {queries.begin / group, ((queries.end - 1) / group) + 1};
    RC_ASSERT((queries.empty() ? keys.empty() : keys == read));
  }
}

}  // namespace
}  // namespace shoal::testing
