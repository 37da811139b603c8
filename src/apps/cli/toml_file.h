#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace shoal::cli {

// A value of a TOML file that knows where it stands. It also spares its users toml++'s heavy header.
struct TomlValue {
  enum class Kind : uint8_t { text, number, boolean, list, table };

  // The top table, less its `format_version`, which must be 1 if it is there.
  static TomlValue load(const Path& path);

  // Throws "<file>:<line>: <key> <problem>".
  [[noreturn]] void reject(std::string_view problem) const;
  // Throws that the key is unknown, and names the nearest of `known`.
  [[noreturn]] void reject_key(const std::vector<std::string>& known) const;

  // These three are for tables.
  void allow_only(const std::vector<std::string>& known) const;
  // Null if absent.
  const TomlValue* find(std::string_view name) const;
  const TomlValue& at(std::string_view name) const;

  // A list's items, or else this value alone.
  std::vector<TomlValue> as_list() const;
  const std::string& as_text() const;
  bool as_truth() const;
  double as_positive() const;
  int as_count(int most) const;

  std::string key;    // a list's items have the list's
  std::string place;  // "<file>:<line>"
  Kind kind = Kind::table;
  std::string text;  // as a flag would spell it
  std::vector<TomlValue> items;
};

// In quotes, as TOML spells it.
std::string as_toml_string(std::string_view text);

}  // namespace shoal::cli
