#include "text/jinja/value.h"

#include "base/error.h"
#include "text/jinja/budget.h"

namespace shoal::jinja {

Value::Value(std::string text) : type_(Type::text) {
  check_text_size(text.size());
  Budget::spend_steps();
  Budget::spend(text.size());
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items, Type type) : type_(type) {
  for (const Value& item : items) contain(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) : type_(Type::dict) {
  for (const auto& [key, value] : entries) {
    contain(key);
    contain(value);
  }
  data_ = std::make_shared<const Dict>(std::move(entries));
}

Value Value::undefined(std::string_view name) {
  Value value(name);
  value.type_ = Type::undefined;
  return value;
}

Value Value::function(Function body, const Value& captured) {
  Value value;
  value.type_ = Type::function;
  value.contain(captured);
  value.data_ = std::make_shared<const Function>(std::move(body));
  return value;
}

void Value::contain(const Value& inner) {
  constexpr int kMaxDepth = 200;
  Budget::spend_steps();
  depth_ = std::max(depth_, inner.depth_ + 1);
  if (depth_ > kMaxDepth) fail("a value nests more than {} deep", kMaxDepth);
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is_sequence()) return !items().empty();
  if (is(Type::text)) return !text().empty();
  if (is(Type::dict)) return !entries().empty();
  return is_defined() && !is(Type::none);
}

int64_t Value::integer() const {
  require(is_whole(), "an integer");
  return std::get<int64_t>(data_);
}

double Value::number() const {
  require(is_number(), "a number");
  return is_whole() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const std::string& Value::text() const {
  require(is(Type::text), "a string");
  return *std::get<Shared<std::string>>(data_);
}

const List& Value::items() const {
  require(is_sequence() || is(Type::generator), "a list");
  return *std::get<Shared<List>>(data_);
}

const Dict& Value::entries() const {
  require(is(Type::dict), "a mapping");
  return *std::get<Shared<Dict>>(data_);
}

Variables& Value::name_space() const {
  require(is(Type::name_space), "a namespace");
  return *std::get<Variables*>(data_);
}

Value Value::call(const Arguments& arguments) const {
  require(is(Type::function), "a function");
  return (*std::get<Shared<Function>>(data_))(arguments);
}

std::string Value::describe() const {
  constexpr std::array kNames = {"an undefined value", "none",      "a boolean", "an integer",  "a float",
                                 "a string",           "a list",    "a tuple",   "a generator", "a mapping",
                                 "a namespace",        "a function"};
  return kNames[static_cast<size_t>(type_)];
}

void Value::require_defined() const {
  if (is_defined()) return;
  const auto* name = std::get_if<Shared<std::string>>(&data_);
  fail("'{}' is undefined", name != nullptr ? **name : "a value");
}

void Value::require(bool holds, std::string_view expected) const {
  if (holds) return;
  require_defined();
  fail("expected {}, found {}", expected, describe());
}

bool Value::operator==(const Value& other) const {
  Budget::spend_steps();
  if (is_whole() && other.is_whole()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (type_ != other.type_) return false;
  if (is(Type::text)) {
    Budget::spend(std::min(text().size(), other.text().size()));
    return text() == other.text();
  }
  if (is_sequence()) return items() == other.items();
  if (is(Type::dict)) {
    return entries().size() == other.entries().size() &&
           std::ranges::all_of(entries(), [&](const auto& entry) {
             const Value* twin = find_entry(other.entries(), entry.first);
             return twin != nullptr && *twin == entry.second;
           });
  }
  return !is_defined() || is(Type::none) || data_ == other.data_;
}

const Value* find_entry(const Dict& entries, const Value& key) {
  const auto entry = std::ranges::find(entries, key, &Dict::value_type::first);
  return entry == entries.end() ? nullptr : &entry->second;
}

void set_entry(Dict& entries, Value key, Value value) {
  const auto entry = std::ranges::find(entries, key, &Dict::value_type::first);
  if (entry == entries.end()) {
    entries.emplace_back(std::move(key), std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

List Arguments::bind_all(std::span<const Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    fail("expected at most {} arguments, found {}", parameters.size(), positional.size());
  }
  Budget::spend_steps(parameters.size() * (1 + named.size()));
  List values = positional;
  for (const Parameter& parameter : parameters.subspan(values.size())) values.push_back(parameter.fallback);
  for (const auto& [name, value] : named) {
    const size_t index = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (index == parameters.size()) fail("the argument '{}' is not supported here", name);
    if (index < positional.size()) fail("the argument '{}' is given twice", name);
    values[index] = value;
  }
  return values;
}

}  // namespace shoal::jinja
