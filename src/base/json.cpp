#include "base/json.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>
#include <mutex>
#include <type_traits>

#include "base/error.h"
#include "base/text_file.h"

namespace shoal {
namespace {

// Copying and printing a value recurse, and one of two bytes can take a hundred in memory, so both are
// bounded before parsing.
void check_extent(std::string_view text, std::string_view origin, int64_t max_values, int64_t max_keys) {
  constexpr int kMaxDepth = 128;
  int depth = 0;
  int64_t values = 0;
  int64_t keys = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ':') {
      ++keys;
    } else if (c == ',') {
      ++values;
    } else if (c == '[' || c == '{') {
      ++values;
      if (++depth > kMaxDepth) fail("{}: JSON nested more than {} deep", origin, kMaxDepth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  if (values > max_values) fail("{}: JSON of more than {} values", origin, max_values);
  if (keys > max_keys) fail("{}: JSON of more than {} keys", origin, max_keys);
}

template <typename Value>
Value parse_within(std::string_view text, std::string_view origin, int64_t max_values, int64_t max_keys) {
  check_extent(text, origin, max_values, max_keys);
  try {
    return Value::parse(text);
  } catch (const Json::exception& error) {
    // Drop the library's "[json.exception...]" tag and its quotation, which can be as long as the file.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail("{}: not valid JSON: {}", origin, cause.substr(0, cause.find("; last read")));
  }
}

// "/outer/0/inner" for "outer[0].inner".
OrderedJson::json_pointer pointer_to(std::string path) {
  std::erase(path, ']');
  std::ranges::replace_if(path, [](char c) { return c == '.' || c == '['; }, '/');
  return OrderedJson::json_pointer("/" + path);
}

std::string excerpt(const Json& value) {
  constexpr size_t kMaxLength = 40;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() > kMaxLength ? text.substr(0, kMaxLength) + "..." : text;
}

bool is_whole_number(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  if (!value.is_number_float()) return value.is_number();
  const auto number = value.get<double>();
  return number == std::trunc(number) && std::abs(number) < 0x1p63;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin, int64_t max_values) {
  return parse_within<Json>(text, origin, max_values, /*max_keys=*/max_values);
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view origin) {
  constexpr int64_t kMaxKeys = 30'000;
  return parse_within<OrderedJson>(text, origin, kMaxJsonValues, kMaxKeys);
}

std::string to_text(const OrderedJson& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, OrderedJson::error_handler_t::replace);
}

std::string as_json_string(const std::string& text) { return to_text(text); }
std::string as_json_strings(const std::vector<std::string>& texts) { return to_text(texts); }

// Few requests have a key whose order matters, so the text is parsed a second time only when one is read.
struct JsonObject::Source {
  std::string text;
  std::mutex mutex;
  OrderedJson ordered;
};

JsonObject::JsonObject(std::shared_ptr<const Json> value, std::string origin, std::string key_prefix,
                       std::shared_ptr<Source> source)
    : value_(std::move(value)),
      origin_(std::move(origin)),
      key_prefix_(std::move(key_prefix)),
      source_(std::move(source)) {}

JsonObject JsonObject::parse_keeping_order(std::string_view text, std::string origin, int64_t max_values) {
  Json value = parse_json(text, origin, max_values);
  JsonObject object = of(std::move(value), std::move(origin));
  object.source_ = std::make_shared<Source>();
  object.source_->text = text;
  return object;
}

JsonObject JsonObject::parse(std::string_view text, std::string origin) {
  Json value = parse_json(text, origin);
  return of(std::move(value), std::move(origin));
}

JsonObject JsonObject::of(Json value, std::string origin) {
  if (!value.is_object()) fail("{}: expected a JSON object, found {}", origin, excerpt(value));
  return {std::make_shared<const Json>(std::move(value)), std::move(origin), ""};
}

JsonObject JsonObject::load(const Path& path) { return parse(read_text(path), path); }

JsonObject JsonObject::load_if_present(const Path& path) {
  return path_exists(path) ? load(path) : parse("{}", path);
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> keys;
  for (const auto& entry : value_->items()) keys.push_back(entry.key());
  return keys;
}

const Json* JsonObject::find(std::string_view key) const {
  const auto entry = value_->find(key);
  return entry == value_->end() || entry->is_null() ? nullptr : &*entry;
}

bool JsonObject::is_null(std::string_view key) const { return value_->contains(key) && !has(key); }

bool JsonObject::is_text(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr && value->is_string();
}

template <typename T>
T JsonObject::convert(const Json& value, std::string_view key) const {
  const auto require = [&](bool matches, std::string_view kind) {
    if (!matches) reject(key, fmt::format("must be {}, not {}", kind, excerpt(value)));
  };
  if constexpr (std::is_same_v<T, JsonObject>) {
    require(value.is_object(), "an object");
    return {std::shared_ptr<const Json>(value_, &value), origin_, fmt::format("{}{}.", key_prefix_, key),
            source_};
  } else {
    if constexpr (std::is_same_v<T, bool>) require(value.is_boolean(), "true or false");
    if constexpr (std::is_same_v<T, int64_t>) require(is_whole_number(value), "a whole number");
    if constexpr (std::is_same_v<T, double>) require(value.is_number(), "a number");
    if constexpr (std::is_same_v<T, std::string>) require(value.is_string(), "a string");
    return value.get<T>();
  }
}

template <typename T>
std::optional<T> JsonObject::optional(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  return convert<T>(*value, key);
}

template <typename T>
std::vector<T> JsonObject::list(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {convert<T>(*value, key)};
  std::vector<T> items;
  for (const Json& item : *value) items.push_back(convert<T>(item, fmt::format("{}[{}]", key, items.size())));
  return items;
}

template std::optional<bool> JsonObject::optional(std::string_view) const;
template std::optional<int64_t> JsonObject::optional(std::string_view) const;
template std::optional<double> JsonObject::optional(std::string_view) const;
template std::optional<std::string> JsonObject::optional(std::string_view) const;
template std::optional<JsonObject> JsonObject::optional(std::string_view) const;
template std::vector<int64_t> JsonObject::list(std::string_view) const;
template std::vector<double> JsonObject::list(std::string_view) const;
template std::vector<std::string> JsonObject::list(std::string_view) const;
template std::vector<JsonObject> JsonObject::list(std::string_view) const;

int64_t JsonObject::count(std::string_view key, std::optional<int64_t> fallback, int64_t max) const {
  const int64_t value = fallback ? get(key, *fallback) : required<int64_t>(key);
  if (value < 1 || value > max) reject(key, fmt::format("must be from 1 to {}, not {}", max, value));
  return value;
}

double JsonObject::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = fallback ? get(key, *fallback) : required<double>(key);
  if (value <= 0) reject(key, fmt::format("must be above 0, not {}", value));
  return value;
}

JsonObject JsonObject::object(std::string_view key) const {
  static const Json empty = Json::object();
  const Json* value = find(key);
  return convert<JsonObject>(value != nullptr ? *value : empty, key);
}

JsonObject JsonObject::over(const JsonObject& below) const {
  Json merged = below.json();
  for (const auto& entry : value_->items()) {
    if (!entry.value().is_null() || !merged.contains(entry.key())) merged[entry.key()] = entry.value();
  }
  return with(std::move(merged));
}

JsonObject JsonObject::with(Json edited) const {
  return {std::make_shared<const Json>(std::move(edited)), origin_, key_prefix_, source_};
}

std::string JsonObject::as_written(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) reject(key, "is missing");
  if (value->is_string()) return value->get<std::string>();
  if (source_ == nullptr) return value->dump();
  const std::lock_guard lock(source_->mutex);
  if (source_->ordered.is_null()) source_->ordered = parse_ordered_json(source_->text, origin_);
  const OrderedJson::json_pointer place = pointer_to(key_prefix_ + std::string(key));
  return source_->ordered.contains(place) ? to_text(source_->ordered.at(place)) : value->dump();
}

std::vector<int32_t> JsonObject::token_ids(std::string_view key) const {
  std::vector<int32_t> ids;
  for (const int64_t id : list<int64_t>(key)) {
    if (id < 0 || id > std::numeric_limits<int32_t>::max()) {
      reject(key, fmt::format("holds {}, which is no token id", id));
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

std::vector<std::vector<int32_t>> JsonObject::token_id_lists(std::string_view key) const {
  std::vector<std::vector<int32_t>> lists;
  const Json* value = find(key);
  if (value == nullptr) return lists;
  for (const Json& item : *value) {
    if (!item.is_array() || item.empty()) reject(key, "must be a list of lists of token ids");
    lists.push_back(
        JsonObject(std::make_shared<const Json>(Json{{key, item}}), origin_, key_prefix_).token_ids(key));
  }
  return lists;
}

void JsonObject::require_neutral(std::string_view key, std::string_view neutral) const {
  const Json* value = find(key);
  if (value == nullptr || value->empty() || *value == Json::parse(neutral)) return;
  reject(key, fmt::format("is {}, which is not supported; leave it out{}", excerpt(*value),
                          neutral == "null" ? "" : fmt::format(", or make it {}", neutral)));
}

void JsonObject::reject(std::string_view key, std::string_view problem) const {
  const std::string path = key_prefix_ + std::string(key);
  throw BadKey(path, fmt::format("{}: {} {}", origin_, path, problem));
}

}  // namespace shoal
