#include "text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <span>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

// Never null, which PCRE2 refuses even for an empty text.
PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Owned<pcre2_code> compile(std::string_view source, bool anchors_lines) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const uint32_t options = PCRE2_UTF | PCRE2_UCP | (anchors_lines ? PCRE2_MULTILINE : 0);
  pcre2_code* code =
      pcre2_compile(code_units(source), source.size(), options, &error, &offset, context.get());
  if (code == nullptr) fail("{}", error_text(error));
  // Where this fails, as on a system that forbids generated code, matching falls back to the interpreter.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return own(code, pcre2_code_free);
}

// Where a match, and then each of its groups, begins and ends.
struct Groups {
  size_t count() const { return offsets.size() / 2; }
  Match whole() const { return {offsets[0], offsets[1]}; }
  // Empty for a group that took no part.
  std::string_view text_of(size_t group, std::string_view text) const {
    if (group >= count() || offsets[2 * group] == PCRE2_UNSET) return {};
    return text.substr(offsets[2 * group], offsets[(2 * group) + 1] - offsets[2 * group]);
  }

  std::span<const PCRE2_SIZE> offsets;
};

}  // namespace

class Regex::Program {
 public:
  Program(std::string_view source, const RegexOptions& options)
      : code_(compile(source, options.anchors_lines)) {
    pcre2_set_match_limit(limits_.get(), options.max_steps);
  }

  template <typename Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    const auto data = own(pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
    const Groups groups = {
        {pcre2_get_ovector_pointer(data.get()), size_t{2} * pcre2_get_ovector_count(data.get())}};
    size_t last_end = std::string_view::npos;
    for (size_t from = 0; search(text, from, data.get());) {
      const Match match = groups.whole();
      // An empty match right after another match does not count.
      if (match.end != last_end) visit(groups);
      last_end = match.end;
      if (match.end == text.size()) break;
      from = match.end + (match.begin == match.end ? first_character(text.substr(match.end)).length : 0);
    }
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
      fail("the regular expression gave up on this text: {}", error_text(status));
    }
    return status >= 0;
  }

  Owned<pcre2_code> code_;
  Owned<pcre2_match_context> limits_ = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

Regex::Regex(std::string_view source, const RegexOptions& options)
    : program_(std::make_shared<const Program>(source, options)) {}

std::vector<Match> Regex::find_all(std::string_view text) const {
  std::vector<Match> matches;
  program_->for_each_match(text, [&](const Groups& groups) { matches.push_back(groups.whole()); });
  return matches;
}

std::vector<std::string_view> Regex::captures(std::string_view text) const {
  std::vector<std::string_view> found;
  program_->for_each_match(text, [&](const Groups& groups) {
    size_t group = std::min<size_t>(groups.count() - 1, 1);
    while (group + 1 < groups.count() && groups.text_of(group, text).empty()) ++group;
    found.push_back(groups.text_of(group, text));
  });
  return found;
}

std::string Regex::substitute(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t done = 0;
  program_->for_each_match(text, [&](const Groups& groups) {
    result += text.substr(done, groups.whole().begin - done);
    for (std::string_view rest = replacement; !rest.empty();) {
      const bool is_group = rest.size() > 1 && rest[0] == '\\' && rest[1] >= '1' && rest[1] <= '9';
      result += is_group ? groups.text_of(rest[1] - '0', text) : rest.substr(0, 1);
      rest.remove_prefix(is_group ? 2 : 1);
    }
    done = groups.whole().end;
  });
  return result += text.substr(done);
}

}  // namespace shoal
