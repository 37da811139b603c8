#include "text/bpe/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>
#include <utility>

#include "base/error.h"
#include "text/bpe/oniguruma.h"
#include "text/utf8.h"

namespace shoal::bpe {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Owned<pcre2_code> compile(std::string_view source) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  // In Oniguruma, ^ and $ always match at line ends.
  pcre2_code* code = pcre2_compile(code_units(source), source.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                                   &error, &offset, context.get());
  if (code == nullptr) fail("{}", error_text(error));
  // Where this fails, as on a system that forbids generated code, matching falls back to the interpreter.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return own(code, pcre2_code_free);
}

}  // namespace

class Pattern::Regex {
 public:
  explicit Regex(std::string_view source) : code_(compile(translate_to_pcre2(source))) {
    // `\s*[\r\n]+` takes a step back for each space of a run, and the default allows only ten million.
    pcre2_set_match_limit(limits_.get(), 1U << 30);
  }

  std::vector<Match> find_all(std::string_view text) const {
    const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data.get());
    std::vector<Match> matches;
    for (size_t from = 0; search(text, from, data.get());) {
      const Match match = {offsets[0], offsets[1]};
      // An empty match right after another match does not count.
      if (matches.empty() || match.end > matches.back().end) matches.push_back(match);
      if (match.end == text.size()) break;
      from = match.end + (match.begin == match.end ? first_character(text.substr(match.end)).length : 0);
    }
    return matches;
  }

 private:
  bool search(std::string_view text, size_t from, pcre2_match_data* data) const {
    // PCRE2's own UTF check reads to the end of the text on every call, which is quadratic over all matches.
    const auto run = [&](uint32_t options) {
      return pcre2_match(code_.get(), code_units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK, data,
                         limits_.get());
    };
    int status = run(0);
    // A repeated group can outgrow the JIT's small stack. The interpreter backtracks on the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(PCRE2_NO_JIT);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH) {
      fail("the tokenizer's regular expression gave up on this text: {}", error_text(status));
    }
    return status >= 0;
  }

  Owned<pcre2_code> code_;
  Owned<pcre2_match_context> limits_ = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

Pattern Pattern::literal(std::string text) {
  expect(!text.empty(), "a literal pattern is not empty");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<const Regex>(source);
  return pattern;
}

Pattern Pattern::of_step(const JsonObject& step) {
  const auto pattern = step.required<JsonObject>("pattern");
  if (auto text = pattern.optional<std::string>("String")) {
    if (text->empty()) pattern.reject("String", "is empty");
    return literal(*std::move(text));
  }
  const auto source = pattern.required<std::string>("Regex");
  try {
    return regex(source);
  } catch (const InputError& error) {
    pattern.reject("Regex", fmt::format("cannot be used: {}", error.what()));
  }
}

std::vector<Match> Pattern::find_all(std::string_view text) const {
  if (text.empty()) return {};
  if (regex_) return regex_->find_all(text);
  std::vector<Match> matches;
  for (size_t at = text.find(literal_); at != std::string_view::npos;
       at = text.find(literal_, matches.back().end)) {
    matches.push_back({at, at + literal_.size()});
  }
  return matches;
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t done = 0;
  for (const Match& match : find_all(text)) {
    result.append(text.substr(done, match.begin - done)).append(replacement);
    done = match.end;
  }
  result += text.substr(done);
  return result;
}

}  // namespace shoal::bpe
