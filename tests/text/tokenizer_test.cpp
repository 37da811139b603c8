#include "text/tokenizer.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <string>
#include <vector>

#include "base/json.h"
#include "support/files.h"
#include "text/detokenizer.h"
#include "text/utf8.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

// Byte fallback.
const Tokenizer& gemma() {
  static const Tokenizer tokenizer = Tokenizer::load(test_data("gemma3/model/tokenizer.json"));
  return tokenizer;
}

// Byte-level, with NFC.
const Tokenizer& molmo() {
  static const Tokenizer tokenizer = Tokenizer::load(test_data("molmo/model/tokenizer.json"));
  return tokenizer;
}

std::string decode(const Tokenizer& tokenizer, const std::vector<int32_t>& ids,
                   bool skip_special_tokens = false) {
  Detokenizer detokenizer(tokenizer, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) text += detokenizer.push(id);
  return text + detokenizer.finish();
}

Tokenizer load_text(const std::string& json) {
  return Tokenizer::load(ScratchFolder().write("tokenizer.json", json));
}

Tokenizer load_with_stage(const std::string& stage) {
  return load_text(R"({"model": {"merges": ["a b"], "vocab": {"a": 0, "b": 1, "ab": 2}}, )" + stage + "}");
}

Tokenizer load_with_regex(const std::string& regex) {
  return load_with_stage(
      R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + regex +
      "\"}}");
}

TEST(Tokenizer, GivesTheReferenceIds) {
  const std::string list = read_file(test_data("gemma3/tokenizer_cases.json"));
  const auto cases = JsonObject::parse("{\"cases\": " + list + "}", "cases").list<JsonObject>("cases");
  ASSERT_FALSE(cases.empty());
  for (const JsonObject& entry : cases) {
    const auto text = entry.required<std::string>("text");
    EXPECT_THAT(gemma().encode(text), ElementsAreArray(entry.list<int64_t>("ids"))) << text;
  }
}

TEST(Tokenizer, AddsSpecialTokensOnlyOnRequest) {
  EXPECT_THAT(gemma().encode("\n"), ElementsAre(107));
  EXPECT_THAT(gemma().encode_with_special_tokens("\n"), ElementsAre(2, 107));
}

TEST(Tokenizer, FindsPiecesAndAddedTokens) {
  EXPECT_EQ(gemma().find("<0x00>"), 238);
  EXPECT_EQ(gemma().find("<image_soft_token>"), 1024);
  EXPECT_EQ(gemma().find("<no such token>"), std::nullopt);
}

TEST(Tokenizer, RejectsInvalidText) {
  EXPECT_THAT([] { gemma().encode("abc\xFF"); }, is_rejected_with("not valid UTF-8 at byte 3"));
}

// At this size a quadratic step would run into the suite's time limit.
TEST(Tokenizer, CopesWithLongRuns) {
  for (const std::string unit : {" ", "\n", "e", "7", "!", "🙂", "\u0301", "\u0301\u0323"}) {
    std::string text;
    while (text.size() < 500'000) text += unit;
    EXPECT_TRUE(decode(gemma(), gemma().encode(text)) == text) << unit;
    EXPECT_EQ(decode(molmo(), molmo().encode(text)).size(), text.size()) << unit;  // NFC reorders the marks
  }
}

TEST(Tokenizer, MatchesARepeatedGroupBeyondTheJitStack) {
  EXPECT_EQ(load_with_regex("(?:a|bb)+").encode(std::string(100'000, 'a') + 'b').size(), 100'001);
}

TEST(Tokenizer, RefusesByNameWhatItLacks) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]})",
       R"(tokenizer.json: normalizer.normalizers[0].type "Lowercase" is not supported)"},
      {R"("pre_tokenizer": {"type": "Whitespace"})", "\"Whitespace\" is not supported"},
      {R"("post_processor": {"type": "BertProcessing"})", "\"BertProcessing\" is not supported"},
      {R"("decoder": {"type": "WordPiece"})", "\"WordPiece\" is not supported"},
      {R"("decoder": {"type": "Strip", "content": " ", "start": 1})",
       "\"Strip\" is not supported at this place"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { load_with_stage(entry.first); }, is_rejected_with(entry.second));
  }
}

TEST(Tokenizer, RefusesARegexThatPcre2WouldReadDifferently) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"(\\h)", R"(\h is not supported)"},
      {"[a&&b]", "&& in a class"},
      {"[[:alpha:]]", "a class inside a class"},
      {"a{1,2}+", "{1,2}+ is not supported"},
      {"(?m:.)", "the group (?m"},
      {"(a", "pattern.Regex cannot be used"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { load_with_regex(entry.first); }, is_rejected_with(entry.second));
  }
}

TEST(Tokenizer, NamesTheFaultInABadFile) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": )", "tokenizer.json: not valid JSON: parse error at line 1"},
      {"[]", "expected a JSON object"},
      {std::string(1000, '['), "nested more than"},
      {"{}", "model is missing"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.0]]}})", "\"Unigram\" is not supported"},
      {R"({"model": {"vocab": {"a": 0}, "dropout": 0.1}})", "model.dropout is not supported"},
      {R"({"model": {"vocab": {"a": -1}}})", "must give \"a\" an id"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "must give \"a\" an id"},
      {R"({"model": {"vocab": {"a": 0}, "unk_token": "?"}})", "\"?\" is not in the vocabulary"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})", "model.merges[0] needs \"aa\""},
      {R"({"model": {"vocab": {"a": 0}, "merges": [["a", "a"], ["a"]]}})",
       "model.merges[1] must be two strings"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { load_text(entry.first); }, is_rejected_with(entry.second));
  }
}

TEST(Detokenizer, HoldsACharacterBackUntilItIsWhole) {
  for (const Tokenizer* tokenizer : {&gemma(), &molmo()}) {
    const std::vector<int32_t> ids = tokenizer->encode("\U00010348");
    ASSERT_EQ(ids.size(), 4);
    Detokenizer detokenizer(*tokenizer);
    for (size_t i = 0; i < 3; ++i) EXPECT_EQ(detokenizer.push(ids[i]), "");
    EXPECT_EQ(detokenizer.push(ids[3]), "\U00010348");
    EXPECT_EQ(detokenizer.push(ids[0]), "");
    EXPECT_EQ(detokenizer.finish(), kReplacementCharacter);
  }
}

TEST(Detokenizer, HidesSpecialTokensButNotOtherAddedOnes) {
  EXPECT_EQ(decode(gemma(), {2, 107, 106}, true), "\n");
  EXPECT_EQ(decode(gemma(), {2, 107, 106}, false), "<bos>\n<end_of_turn>");
}

TEST(Detokenizer, GivesNoTextForAnUnknownId) { EXPECT_EQ(decode(gemma(), {-1, 107, 1 << 30}), "\n"); }

RC_GTEST_PROP(Detokenizer, RestoresAnyText, ()) {
  std::string text;
  // Stops short of U+2581, which decodes as a space.
  for (const int code_point : *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 0x2500))) {
    append_utf8(text, code_point);
  }
  RC_ASSERT(decode(gemma(), gemma().encode(text)) == text);
}

RC_GTEST_PROP(Detokenizer, GivesValidTextForAnyIds, ()) {
  const auto ids = *rc::gen::container<std::vector<int>>(rc::gen::resize(100, rc::gen::inRange(0, 600)));
  for (const Tokenizer* tokenizer : {&gemma(), &molmo()}) {
    Detokenizer detokenizer(*tokenizer);
    for (const int id : ids) {
      const std::string text = detokenizer.push(id);
      RC_ASSERT(valid_utf8_length(text) == text.size());
    }
  }
}

}  // namespace
}  // namespace shoal::testing
