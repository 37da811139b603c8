#include "text/jinja/printing.h"

#include <utf8proc.h>

#include <cmath>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace shoal::jinja {
namespace {

std::string number_text(const Value& value) {
  if (value.is_whole()) return std::to_string(value.integer());
  if (std::isnan(value.number())) return "nan";
  // fmt picks the same digits as Python, and turns to an exponent at the same sizes.
  const std::string text = fmt::format("{}", value.number());
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

bool is_printable(char32_t c) {
  // The categories of separators, controls and private use are numbered together.
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(c));
  return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string python_string(std::string_view text) {
  const bool prefers_double =
      text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  return quote(text, prefers_double ? '"' : '\'', U"\n\r\t", "nrt", [](std::string& out, uint32_t c) {
    if (is_printable(c)) {
      append_utf8(out, c);
    } else {
      out += c <= 0xFF     ? fmt::format("\\x{:02x}", c)
             : c <= 0xFFFF ? fmt::format("\\u{:04x}", c)
                           : fmt::format("\\U{:08x}", c);
    }
  });
}

// Python's repr().
void write_literal(std::string& out, const Value& value) {
  Budget::spend_steps();
  if (value.is_sequence()) {
    append(out, value.is(Type::list) ? "[" : "(");
    for (const Value& item : value.items()) {
      if (&item != value.items().data()) append(out, ", ");
      write_literal(out, item);
    }
    append(out, value.is(Type::list) ? "]" : value.items().size() == 1 ? ",)" : ")");
  } else if (value.is(Type::dict)) {
    append(out, "{");
    for (const auto& entry : value.entries()) {
      if (&entry != value.entries().data()) append(out, ", ");
      write_literal(out, entry.first);
      append(out, ": ");
      write_literal(out, entry.second);
    }
    append(out, "}");
  } else if (value.is(Type::text)) {
    append(out, python_string(value.text()));
  } else {
    append(out, value.is_defined() ? display(value) : "Undefined");
  }
}

}  // namespace

std::string quote(std::string_view text, char mark, std::u32string_view specials, std::string_view letters,
                  const std::function<void(std::string&, uint32_t)>& write) {
  std::string quoted(1, mark);
  for (const char32_t c : to_code_points(text)) {
    if (c == '\\' || c == static_cast<char32_t>(mark)) {
      quoted += {'\\', static_cast<char>(c)};
    } else if (const size_t index = specials.find(c); index != std::u32string_view::npos) {
      quoted += {'\\', letters[index]};
    } else {
      write(quoted, static_cast<uint32_t>(c));
    }
  }
  return quoted + mark;
}

std::string display(const Value& value) {
  if (!value.is_defined()) return {};
  if (value.is(Type::none)) return "None";
  if (value.is(Type::boolean)) return value.is_true() ? "True" : "False";
  if (value.is_number()) return number_text(value);
  std::string text;
  if (value.is(Type::text)) {
    append(text, value.text());
  } else if (value.is_sequence() || value.is(Type::dict)) {
    write_literal(text, value);
  } else {
    fail("cannot print {}", value.describe());
  }
  return text;
}

}  // namespace shoal::jinja
