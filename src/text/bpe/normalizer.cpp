#include "text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <list>
#include <span>
#include <utility>

#include "base/error.h"
#include "text/bpe/pattern.h"
#include "text/bpe/tokenizer_file.h"
#include "text/utf8.h"

namespace shoal::bpe {
namespace {

std::vector<int32_t> decompose(std::string_view text, bool compatibility) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags
  constexpr auto kCompatibility = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  const utf8proc_option_t options = compatibility ? kCompatibility : UTF8PROC_DECOMPOSE;
  std::vector<int32_t> code_points;
  std::array<int32_t, 32> parts{};  // the longest decomposition, of U+FDFA, has 18
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.length);
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(character.code_point), parts.data(),
                                               parts.size(), options, nullptr);
    expect(count > 0 && count <= std::ssize(parts), "a character decomposes into a few others");
    code_points.insert(code_points.end(), parts.begin(), parts.begin() + count);
  }
  return code_points;
}

// utf8proc would do this by swapping neighbours, which is quadratic in a run of marks.
void order_marks(std::vector<int32_t>& code_points) {
  const auto combining_class = [](int32_t c) { return utf8proc_get_property(c)->combining_class; };
  for (auto run = code_points.begin(); run != code_points.end();) {
    run = std::find_if(run, code_points.end(), combining_class);
    const auto end = std::find_if_not(run, code_points.end(), combining_class);
    std::list<int32_t> marks(run, end);  // whose sort is stable
    marks.sort([&](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
    std::ranges::copy(marks, run);
    run = end;
  }
}

void append_composed(std::string& text, std::span<int32_t> code_points) {
  // utf8proc 2.8 drops U+11A7 after a Hangul syllable. It composes with nothing, so we cut before it.
  constexpr int32_t kHangulVowelOYae = 0x11A7;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  while (!code_points.empty()) {
    const auto length =
        std::find(code_points.begin() + 1, code_points.end(), kHangulVowelOYae) - code_points.begin();
    const auto composed = utf8proc_normalize_utf32(code_points.data(), length, kOptions);
    for (const int32_t code_point : code_points.first(composed)) append_utf8(text, code_point);
    code_points = code_points.subspan(length);
  }
}

// `form` is NFC, NFD, NFKC or NFKD.
std::string to_normal_form(std::string text, std::string_view form) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text;
  std::vector<int32_t> code_points = decompose(text, form.starts_with("NFK"));
  order_marks(code_points);
  text.clear();
  if (form.ends_with('C')) {
    append_composed(text, code_points);
  } else {
    for (const int32_t code_point : code_points) append_utf8(text, code_point);
  }
  return text;
}

}  // namespace

Normalizer::Normalizer(const JsonObject& tokenizer) {
  for (const JsonObject& step : steps_of(tokenizer, "normalizer", "normalizers")) {
    auto type = step.required<std::string>("type");
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps_.emplace_back(
          [form = std::move(type)](std::string text) { return to_normal_form(std::move(text), form); });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern::of_step(step), content = step.required<std::string>("content")](
                              const std::string& text) { return pattern.replace_all(text, content); });
    } else if (type == "Prepend") {
      steps_.emplace_back([prefix = step.required<std::string>("prepend")](const std::string& text) {
        return text.empty() ? text : prefix + text;
      });
    } else {
      refuse_type(step, "NFC, NFD, NFKC, NFKD, Replace, Prepend and Sequence");
    }
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(std::move(result));
  return result;
}

}  // namespace shoal::bpe
