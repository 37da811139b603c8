#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace shoal {

using Json = nlohmann::json;
// Keeps keys in the order written, for output that people read. Look-up is linear.
using OrderedJson = nlohmann::ordered_json;

// Gemma's tokenizer, among the largest, has two million.
inline constexpr int64_t kMaxJsonValues = 10'000'000;

// Parses untrusted text. Errors start with `origin` and give the line and column.
Json parse_json(std::string_view text, std::string_view origin, int64_t max_values = kMaxJsonValues);

// The same with its keys as written. It takes far fewer of them, since look-up is linear.
OrderedJson parse_ordered_json(std::string_view text, std::string_view origin);

// One line, or indented when `indent` is positive. Invalid UTF-8 becomes U+FFFD.
std::string to_text(const OrderedJson& value, int indent = -1);

// The same for a string, and for a list of them.
std::string as_json_string(const std::string& text);
std::string as_json_strings(const std::vector<std::string>& texts);

// Typed reading of a JSON object, with errors that name its origin and the key. A null counts as absent.
// Cheap to copy. It also spares its users nlohmann's heavy header.
class JsonObject {
 public:
  static JsonObject parse(std::string_view text, std::string origin);
  // It also keeps the text, for `as_written`.
  static JsonObject parse_keeping_order(std::string_view text, std::string origin,
                                        int64_t max_values = kMaxJsonValues);
  static JsonObject of(Json value, std::string origin);
  static JsonObject load(const Path& path);
  // An empty object if there is no such file.
  static JsonObject load_if_present(const Path& path);

  const Json& json() const { return *value_; }
  const std::string& origin() const { return origin_; }
  std::vector<std::string> keys() const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  // True only for a key that is written and null.
  bool is_null(std::string_view key) const;
  bool is_text(std::string_view key) const;
  // This object's keys, and those of `below` that it lacks.
  JsonObject over(const JsonObject& below) const;
  // An edited copy, which stands in this object's place for messages and for `as_written`.
  JsonObject with(Json edited) const;
  // A value as JSON text, for where the order of its keys has a meaning. A string gives its own contents.
  std::string as_written(std::string_view key) const;

  // T is bool, int64_t (12.0 will do), double, std::string or JsonObject.
  template <typename T>
  std::optional<T> optional(std::string_view key) const;
  template <typename T>
  T required(std::string_view key) const {
    if (std::optional<T> value = optional<T>(key)) return *std::move(value);
    reject(key, "is missing");
  }
  template <typename T>
  T get(std::string_view key, T fallback) const {
    return optional<T>(key).value_or(std::move(fallback));
  }
  // Absent gives an empty list, and a lone value a list of one.
  template <typename T>
  std::vector<T> list(std::string_view key) const;

  // A list of token ids, and a list of such lists, none of which is empty.
  std::vector<int32_t> token_ids(std::string_view key) const;
  std::vector<std::vector<int32_t>> token_id_lists(std::string_view key) const;

  // A whole number from 1 to `max`, by default one that products of two cannot overflow. Required unless
  // there is a fallback.
  int64_t count(std::string_view key, std::optional<int64_t> fallback = std::nullopt,
                int64_t max = int64_t{1} << 24) const;
  double positive(std::string_view key, std::optional<double> fallback = std::nullopt) const;
  // An empty object if absent.
  JsonObject object(std::string_view key) const;

  // For a setting that is not implemented: throws unless the key is absent, an empty list or object, or equal
  // to `neutral`, which is JSON text.
  void require_neutral(std::string_view key, std::string_view neutral = "null") const;

  // Throws a BadKey: "<origin>: <key> <problem>".
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;

 private:
  struct Source;

  JsonObject(std::shared_ptr<const Json> value, std::string origin, std::string key_prefix,
             std::shared_ptr<Source> source = nullptr);

  const Json* find(std::string_view key) const;
  template <typename T>
  T convert(const Json& value, std::string_view key) const;

  std::shared_ptr<const Json> value_;
  std::string origin_;
  std::string key_prefix_;          // "outer.inner." in a nested object
  std::shared_ptr<Source> source_;  // null unless the order is kept
};

}  // namespace shoal
