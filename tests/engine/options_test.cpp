#include "engine/options.h"

#include <boost/pfr/core.hpp>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "engine/validation.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

template <typename T>
void change(T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = !value;
  } else if constexpr (std::is_enum_v<T> || std::is_arithmetic_v<T>) {
    value = static_cast<T>(static_cast<int64_t>(value) + 1);
  } else if constexpr (requires { value.has_value(); }) {
    change(value.emplace());
  } else {
    value.insert(value.end(), typename T::value_type());
  }
}

// By their numbers, the fields that no option of the table reads.
template <typename Target>
std::vector<size_t> fields_missing_from(const OptionTable<Target>& table) {
  std::vector<size_t> missing;
  Target target;
  boost::pfr::for_each_field(target, [&](auto& field, size_t number) {
    if (static_cast<const void*>(&field) == &target.family_options) return;
    const Target before = target;
    change(field);
    const auto notices = [&](const Option<Target>& it) {
      return it.field.get(target) != it.field.get(before);
    };
    if (std::ranges::none_of(table, notices)) missing.push_back(number);
  });
  return missing;
}

TEST(Options, CoverEveryFieldOfThePublicStructs) {
  EXPECT_THAT(fields_missing_from(engine_options()), ::testing::IsEmpty());
  EXPECT_THAT(fields_missing_from(generation_options()), ::testing::IsEmpty());
}

TEST(Options, HaveNamesOfTheirOwn) {
  std::set<std::string_view> flags;
  const auto add_all = [&](const auto& table) {
    std::set<std::string_view> keys;
    for (const auto& option : table) {
      EXPECT_TRUE(keys.insert(option.name).second) << option.name;
      EXPECT_TRUE(option.has(kNoFlag) || flags.insert(option.name).second) << option.name;
    }
  };
  add_all(engine_options());
  add_all(generation_options());
}

TEST(Options, AreJournalledAsEarlierReleasesWroteThem) {
  const GenerationOptions options = {.max_tokens = 5,
                                     .temperature = 0,
                                     .stop = {"a\n"},
                                     .skip_special_tokens = false,
                                     .table_format = TableFormat::html,
                                     .logit_bias = {{3, -1}},
                                     .stop_token_ids = {1, 2}};
  const std::map<std::string, std::string> expected = {
      {"max-tokens", "5"},        {"temperature", "0"},
      {"stop", R"(["a\n"])"},     {"skip-special-tokens", "false"},
      {"table-format", "html"},   {"logit-bias", "[[3,-1.0]]"},
      {"stop-token-ids", "[1,2]"}};
  EXPECT_EQ(settings_that_change_results(generation_options(), options), expected);
}

TEST(Options, OfAFamilyCountForRanksAndResumingUnlessTheySayOtherwise) {
  const OptionTable<EngineOptions> table = {
      family_option<EngineOptions>("tile_size", takes::integer(1, 9), "")};
  const EngineOptions options = {.family_options = {{"tile_size", "12"}}};
  EXPECT_EQ(settings_that_change_results(table, options).at("tile-size"), "12");
  EXPECT_EQ(settings_that_ranks_share(table, options).at("--tile-size"), "12");
  EXPECT_THAT([&] { check_limits(table, options); }, is_rejected_with("tile_size must be from 1 to 9"));
  EXPECT_THAT([&] { validate(options); }, is_rejected_with("tile_size, which no family has"));
}

}  // namespace
}  // namespace shoal::testing
