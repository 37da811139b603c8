#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <string>
#include <vector>

#include "support/files.h"
#include "text/stop_strings.h"
#include "text/utf8.h"

namespace shoal::testing {
namespace {

TEST(Utf8, EveryCodePointSurvivesARoundTrip) {
  for (char32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    std::string text;
    append_utf8(text, code_point);
    const bool is_surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    ASSERT_EQ(valid_utf8_length(text), is_surrogate ? 0 : text.size());
    ASSERT_TRUE(is_surrogate || last_character(text).code_point == code_point);
  }
}

TEST(Utf8, NamesTheFirstBadByte) {
  for (const std::string bad : {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80",
                                "\xE2\x82", "\xE2\x82x"}) {
    EXPECT_THAT([&] { require_valid_utf8("é" + bad, "the prompt"); },
                is_rejected_with("the prompt is not valid UTF-8 at byte 2"));
  }
}

TEST(StopStrings, HoldsBackOnlyWhatMayBeginAStop) {
  StopStrings stops({"END"});
  EXPECT_EQ(stops.push("the E"), "the ");
  EXPECT_EQ(stops.push("N"), "");
  EXPECT_EQ(stops.push("E"), "EN");
  EXPECT_FALSE(stops.stopped());
  EXPECT_EQ(stops.finish(), "E");
}

TEST(StopStrings, ShowsNothingFromTheStopOnward) {
  StopStrings stops({"END"});
  EXPECT_EQ(stops.push("a END b"), "a ");
  EXPECT_TRUE(stops.stopped());
  EXPECT_EQ(stops.push("c"), "");
  EXPECT_EQ(stops.finish(), "");
}

TEST(StopStrings, RejectsAStopThatIsEmptyOrNotText) {
  EXPECT_THAT([] { return StopStrings({""}); }, is_rejected_with("a stop string is empty"));
  EXPECT_THAT([] { return StopStrings({"\xA9"}); }, is_rejected_with("not valid UTF-8"));
}

std::string text_before_first_stop(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t start = end;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) start = std::min(start, end - stop.size());
    }
    if (start < end) return text.substr(0, start);
  }
  return text;
}

// Few letters, two of which share a first byte, so that partial matches are common.
std::string some_letters(int most) {
  std::string text;
  for (int count = *rc::gen::inRange(1, most + 1); count > 0; --count) {
    text += *rc::gen::element<std::string>("a", "é", "è");
  }
  return text;
}

RC_GTEST_PROP(StopStrings, AgreesWithASearchOfTheWholeText, ()) {
  const std::vector<std::string> stops = {some_letters(5) + "a", some_letters(5) + "é"};
  StopStrings filter(stops);
  std::string whole;
  std::string shown;
  for (int i = 0; i < 10; ++i) {
    const std::string piece = some_letters(4);
    whole += piece;
    shown += filter.push(piece);
    RC_ASSERT(valid_utf8_length(shown) == shown.size());
  }
  RC_ASSERT(shown + filter.finish() == text_before_first_stop(whole, stops));
  RC_ASSERT(filter.stopped() == (text_before_first_stop(whole, stops) != whole));
}

}  // namespace
}  // namespace shoal::testing
