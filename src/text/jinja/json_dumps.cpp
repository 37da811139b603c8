#include "text/jinja/json_dumps.h"

#include <cmath>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace shoal::jinja {
namespace {

std::string json_string(std::string_view text, bool ensure_ascii) {
  return quote(text, '"', U"\n\r\t\b\f", "nrtbf", [&](std::string& out, uint32_t c) {
    if (c >= ' ' && (c <= '~' || !ensure_ascii)) {
      append_utf8(out, c);
    } else if (c <= 0xFFFF) {
      out += fmt::format("\\u{:04x}", c);
    } else {
      out += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
    }
  });
}

std::string json_scalar(const Value& value) {
  if (value.is(Type::none)) return "null";
  if (value.is(Type::boolean)) return value.is_true() ? "true" : "false";
  value.require_defined();
  if (!value.is_number()) fail("cannot write {} as JSON", value.describe());
  if (std::isnan(value.number())) return "NaN";
  if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
  return display(value);
}

struct JsonWriter {
  const JsonStyle& style;
  std::string out;

  void write(const Value& value, int depth) {
    Budget::spend_steps();
    if (value.is_sequence()) {
      write_all("[]", value.items(), depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is(Type::dict)) {
      const Dict entries = style.sort_keys ? sort_by_key(value.entries()) : value.entries();
      write_all("{}", entries, depth, [&](const Dict::value_type& entry) {
        const Value& key = entry.first;
        append(out, json_string(key.is(Type::text) ? key.text() : json_scalar(key), style.ensure_ascii));
        append(out, style.key_separator);
        write(entry.second, depth + 1);
      });
    } else {
      append(out, value.is(Type::text) ? json_string(value.text(), style.ensure_ascii) : json_scalar(value));
    }
  }

  void write_all(std::string_view brackets, const auto& items, int depth, const auto& write_item) {
    append(out, brackets.substr(0, 1));
    for (const auto& item : items) {
      if (&item != items.data()) append(out, style.item_separator);
      start_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) start_line(depth);
    append(out, brackets.substr(1));
  }

  void start_line(int depth) {
    if (!style.indent) return;
    append(out, "\n");
    for (int level = 0; level < depth; ++level) append(out, *style.indent);
  }
};

}  // namespace

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer = {style};
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace shoal::jinja
