#include <ctime>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace shoal::jinja {
namespace {

Value range(const Arguments& arguments) {
  constexpr size_t kMaxLength = 100'000;  // as in Jinja's sandbox
  const auto [first, second, stride] =
      arguments.bind(Parameter{"start"}, Parameter{"stop"}, Parameter{"step", 1});
  const bool from_zero = arguments.positional.size() == 1;
  const int64_t stop = (from_zero ? first : second).integer();
  const int64_t step = stride.integer();
  if (step == 0) fail("a range's step cannot be zero");
  List items;
  for (int64_t i = from_zero ? 0 : first.integer(); step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxLength) fail("a range is longer than the limit of {}", kMaxLength);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return items;
}

Value dict(const Arguments& arguments) {
  const auto [base] = Arguments{.positional = arguments.positional}.bind(Parameter{"mapping", Dict()});
  Dict entries = base.entries();
  for (const auto& [name, value] : arguments.named) set_entry(entries, name, value);
  return entries;
}

Value raise_exception(const Arguments& arguments) {
  fail("{}", display(arguments.bind(Parameter{"message"})[0]));
}

Value strftime_now(const Arguments& arguments) {
  const auto [format] = arguments.bind(Parameter{"format"});
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  localtime_r(&now, &local);
  std::string text(256 + 16 * format.text().size(), '\0');
  Budget::spend(text.size());
  text.resize(std::strftime(text.data(), text.size(), format.text().c_str(), &local));
  require_valid_utf8(text, "the formatted date");
  return text;
}

}  // namespace

Variables global_functions(std::deque<Variables>& namespaces) {
  const auto make_namespace = [&namespaces](const Arguments& arguments) {
    const Value initial = dict(arguments);
    Variables& members = namespaces.emplace_back();
    for (const auto& [name, value] : initial.entries()) members[display(name)] = value;
    return Value(&members);
  };
  return {
      {"dict", Value::function(dict)},
      {"namespace", Value::function(make_namespace)},
      {"raise_exception", Value::function(raise_exception)},
      {"range", Value::function(range)},
      {"strftime_now", Value::function(strftime_now)},
  };
}

}  // namespace shoal::jinja
