#include "apps/cli/toml_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/text_file.h"
#include "text/strings.h"

namespace shoal::cli {
namespace {

constexpr int kFormatVersion = 1;
constexpr int64_t kMaxTomlBytes = int64_t{16} << 20;

// toml++ bounds the nesting of brackets but not that of dotted keys, which it follows by recursion.
void require_shallow_keys(std::string_view text, const Path& path) {
  constexpr int kMaxDots = 1000;
  int64_t line = 1;
  int dots = 0;
  for (const char c : text) {
    if (c == '\n') {
      ++line;
      dots = 0;
    } else if (c == '.' && ++dots > kMaxDots) {
      fail("{}:{}: has more dots than the limit of {} in a line", path.string(), line, kMaxDots);
    }
  }
}

TomlValue convert(const toml::node& node, const std::string& key, const std::string& file) {
  using Kind = TomlValue::Kind;
  const std::string place = fmt::format("{}:{}", file, node.source().begin.line);
  if (const auto* text = node.as_string()) return {key, place, Kind::text, text->get()};
  if (const auto* whole = node.as_integer()) return {key, place, Kind::number, std::to_string(whole->get())};
  if (const auto* real = node.as_floating_point()) {
    return {key, place, Kind::number, fmt::format("{}", real->get())};
  }
  if (const auto* truth = node.as_boolean()) {
    return {key, place, Kind::boolean, truth->get() ? "true" : "false"};
  }
  TomlValue value = {key, place, node.is_array() ? Kind::list : Kind::table};
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& item : *list) value.items.push_back(convert(item, key, file));
  } else if (const toml::table* table = node.as_table()) {
    for (const auto& [name, item] : *table) {
      value.items.push_back(convert(item, std::string(name.str()), file));
    }
  } else {
    value.reject("is a date or a time; put it in quotes");
  }
  return value;
}

}  // namespace

TomlValue TomlValue::load(const Path& path) {
  const std::string text = read_text(path, kMaxTomlBytes);
  require_shallow_keys(text, path);
  TomlValue top;
  try {
    top = convert(toml::parse(text), "the file", path);
  } catch (const toml::parse_error& error) {
    const toml::source_position& where = error.source().begin;
    fail("{}:{}:{}: not valid TOML: {}", path.string(), where.line, where.column, error.description());
  }
  top.place = path;
  if (const TomlValue* version = top.find("format_version")) {
    if (version->as_count(std::numeric_limits<int>::max()) > kFormatVersion) {
      version->reject(fmt::format("is {}, which needs a newer Shoal", version->text));
    }
    top.items.erase(top.items.begin() + (version - top.items.data()));
  }
  return top;
}

void TomlValue::reject(std::string_view problem) const { fail("{}: {} {}", place, key, problem); }

void TomlValue::reject_key(const std::vector<std::string>& known) const {
  const auto distance = [&](const std::string& name) { return edit_distance(lower_case(key), name); };
  fail("{}: unknown key '{}'; did you mean '{}'?", place, key,
       *std::ranges::min_element(known, {}, distance));
}

void TomlValue::allow_only(const std::vector<std::string>& known) const {
  if (kind != Kind::table) reject("must be a table");
  for (const TomlValue& item : items) {
    if (std::ranges::count(known, item.key) == 0) item.reject_key(known);
  }
}

const TomlValue* TomlValue::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &TomlValue::key);
  return found == items.end() ? nullptr : &*found;
}

const TomlValue& TomlValue::at(std::string_view name) const {
  const TomlValue* found = find(name);
  if (found == nullptr) reject(fmt::format("lacks the key '{}'", name));
  return *found;
}

std::vector<TomlValue> TomlValue::as_list() const { return kind == Kind::list ? items : std::vector{*this}; }

const std::string& TomlValue::as_text() const {
  if (kind != Kind::text) reject("must be text, in quotes");
  return text;
}

bool TomlValue::as_truth() const {
  if (kind != Kind::boolean) reject("must be true or false, without quotes");
  return text == "true";
}

double TomlValue::as_positive() const {
  const double number = kind == Kind::number ? std::strtod(text.c_str(), nullptr) : 0;
  if (!std::isnormal(number) || number < 0) reject("must be a number above 0, without quotes");
  return number;
}

int TomlValue::as_count(int most) const {
  const double number = as_positive();
  if (number != std::floor(number) || number > most) {
    reject(fmt::format("must be a whole number up to {}", most));
  }
  return static_cast<int>(number);
}

std::string as_toml_string(std::string_view text) {
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value<std::string>(std::string(text)), toml::format_flags::none);
  return quoted.str();
}

}  // namespace shoal::cli
