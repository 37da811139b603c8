#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace shoal::jinja {

class Value;
struct Arguments;

struct None {};
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // in order of insertion
using Variables = std::map<std::string, Value, std::less<>>;
using Function = std::function<Value(const Arguments&)>;

// A value that behaves as Python's would. Cheap to copy, and immutable but for a namespace.
// Making one, like most of this folder, needs a Budget.
class Value {
 public:
  // A generator, as `map` and `select` give, is a list that has no length and is true even when empty.
  enum class Type {
    undefined,
    none,
    boolean,
    integer,
    real,
    text,
    list,
    tuple,
    generator,
    dict,
    name_space,
    function
  };

  Value() = default;
  Value(None /*none*/) : type_(Type::none) {}
  Value(bool value) : type_(Type::boolean), data_(int64_t{value}) {}
  Value(int value) : Value(int64_t{value}) {}
  Value(int64_t value) : type_(Type::integer), data_(value) {}
  Value(double value) : type_(Type::real), data_(value) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items, Type type = Type::list);
  // The keys must differ.
  Value(Dict entries);
  // The renderer owns namespaces, so a cycle through one neither leaks nor recurses.
  explicit Value(Variables* name_space) : type_(Type::name_space), data_(name_space) {}

  // `name` is for the message, should the value be used.
  static Value undefined(std::string_view name);
  // `captured` is the value that the function keeps alive, if any.
  static Value function(Function body, const Value& captured = None());

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_defined() const { return !is(Type::undefined); }
  bool is_whole() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_whole() || is(Type::real); }
  bool is_sequence() const { return is(Type::list) || is(Type::tuple); }
  bool is_true() const;

  // Each rejects a value of another type.
  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  const List& items() const;
  const Dict& entries() const;
  Variables& name_space() const;
  Value call(const Arguments& arguments) const;

  // For messages: "a string", "a list"...
  std::string describe() const;
  void require_defined() const;

  bool operator==(const Value& other) const;

 private:
  template <typename T>
  using Shared = std::shared_ptr<const T>;

  void require(bool holds, std::string_view expected) const;
  void contain(const Value& inner);

  Type type_ = Type::undefined;
  int depth_ = 0;  // bounded, because printing, comparing and destroying recurse
  std::variant<int64_t, double, Shared<std::string>, Shared<List>, Shared<Dict>, Shared<Function>, Variables*>
      data_;
};

using Type = Value::Type;

// Null if absent.
const Value* find_entry(const Dict& entries, const Value& key);
void set_entry(Dict& entries, Value key, Value value);

struct Parameter {
  std::string_view name;
  Value fallback = Value::undefined(name);
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  // One value for each parameter, by position, name or fallback. Rejects arguments that fit none.
  List bind_all(std::span<const Parameter> parameters) const;
  // The same, for structured bindings.
  template <typename... Parameters>
  auto bind(const Parameters&... parameters) const {
    std::array<Value, sizeof...(Parameters)> values;
    std::ranges::move(bind_all(std::array<Parameter, sizeof...(Parameters)>{parameters...}), values.begin());
    return values;
  }
};

}  // namespace shoal::jinja
