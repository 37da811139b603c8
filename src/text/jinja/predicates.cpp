#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace shoal::jinja {
namespace {

template <Type Wanted>
bool has_type(const Value& value) {
  return value.is(Wanted);
}

// To Jinja, whatever has a length and can be subscripted.
bool counts_as_sequence(const Value& value) { return is_iterable(value) && !value.is(Type::generator); }

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, bool (*)(const Value&)> plain = {
      {"boolean", has_type<Type::boolean>},
      {"callable", has_type<Type::function>},
      {"defined", [](const Value& v) { return v.is_defined(); }},
      {"even", [](const Value& v) { return apply_arithmetic("%", v, 2) == 0; }},
      {"false", [](const Value& v) { return v.is(Type::boolean) && !v.is_true(); }},
      {"float", has_type<Type::real>},
      {"integer", has_type<Type::integer>},
      {"iterable", is_iterable},
      {"mapping", has_type<Type::dict>},
      {"none", has_type<Type::none>},
      {"number", [](const Value& v) { return v.is_number(); }},
      {"odd", [](const Value& v) { return apply_arithmetic("%", v, 2) == 1; }},
      {"sequence", counts_as_sequence},
      {"string", has_type<Type::text>},
      {"true", [](const Value& v) { return v.is(Type::boolean) && v.is_true(); }},
      {"undefined", has_type<Type::undefined>},
  };
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"==", "=="},         {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="}, {"<", "<"},
      {"lt", "<"},          {"lessthan", "<"}, {"<=", "<="},      {"le", "<="}, {">", ">"},   {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="},      {"ge", ">="},      {"in", "in"},
  };
  if (const auto test = plain.find(name); test != plain.end()) {
    arguments.bind();
    return test->second(subject);
  }
  const auto other = [&] { return arguments.bind(Parameter{"other"})[0]; };
  if (const auto test = comparisons.find(name); test != comparisons.end()) {
    return apply_comparison(test->second, subject, other());
  }
  if (name == "divisibleby") return apply_arithmetic("%", subject, other()) == 0;
  // Templates use it on none, true and false, for which being equal is being the same.
  if (name == "sameas") return subject.type() == other().type() && subject == other();
  fail("the test '{}' is not supported", name);
}

}  // namespace shoal::jinja
