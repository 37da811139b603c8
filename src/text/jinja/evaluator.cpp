#include "text/jinja/evaluator.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace shoal::jinja {

using Kind = Expression::Kind;

Value Scope::look_up(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent.get()) {
    if (const auto entry = scope->variables.find(name); entry != scope->variables.end()) return entry->second;
  }
  return Value::undefined(name);
}

Nesting Evaluator::enter(int line) {
  constexpr int kMaxDepth = 512;
  line_ = line;
  Budget::spend_steps();
  return {depth_, kMaxDepth};
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  Value value = evaluate_leniently(expression, scope);
  const Kind kind = expression.kind;
  if (dialect_ == Dialect::task &&
      (kind == Kind::variable || kind == Kind::attribute || kind == Kind::item)) {
    value.require_defined();
  }
  return value;
}

Value Evaluator::evaluate_leniently(const Expression& expression, const Scope& scope) {
  const Nesting nesting = enter(expression.line);
  const auto operand = [&](size_t i) { return evaluate(expression.operands[i], scope); };
  switch (expression.kind) {
    case Kind::constant:
      return expression.constant;
    case Kind::variable:
      return scope.look_up(expression.name);
    case Kind::negation:
      return !operand(0).is_true();
    case Kind::conjunction:
    case Kind::disjunction: {
      const Value left = operand(0);
      return left.is_true() == (expression.kind == Kind::conjunction) ? operand(1) : left;
    }
    case Kind::conditional:
      return operand(operand(0).is_true() ? 1 : 2);
    case Kind::comparison:
      return compare(expression, scope);
    case Kind::call:
      return call(expression, scope);
    case Kind::filter: {
      const bool is_default = expression.name == "default" || expression.name == "d";
      return filter(expression, is_default ? evaluate_leniently(expression.operands[0], scope) : operand(0),
                    scope);
    }
    case Kind::test: {
      const Value subject = evaluate_leniently(expression.operands[0], scope);
      return apply_test(expression.name, subject, evaluate_arguments(expression, scope));
    }
    default:
      return combine(expression, scope);
  }
}

// The kinds that need all their operands.
Value Evaluator::combine(const Expression& expression, const Scope& scope) {
  List operands = evaluate_operands(expression, scope);
  switch (expression.kind) {
    case Kind::attribute:
      return get_attribute(operands[0], operands[1]);
    case Kind::item:
      return get_item(operands[0], operands[1]);
    case Kind::slice:
      return get_slice(operands[0], operands[1], operands[2], operands[3]);
    case Kind::arithmetic:
      return apply_arithmetic(expression.name, operands[0], operands[1]);
    case Kind::dict: {
      Dict entries;
      for (size_t i = 0; i < operands.size(); i += 2) set_entry(entries, operands[i], operands[i + 1]);
      return entries;
    }
    default:
      return {std::move(operands), expression.kind == Kind::tuple ? Type::tuple : Type::list};
  }
}

List Evaluator::evaluate_operands(const Expression& expression, const Scope& scope) {
  List values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
  line_ = expression.line;
  return values;
}

Arguments Evaluator::evaluate_arguments(const Expression& expression, const Scope& scope) {
  const size_t first_named = expression.operands.size() - expression.labels.size();
  Arguments arguments;
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    Value value = evaluate(expression.operands[i], scope);
    if (i < first_named) {
      arguments.positional.push_back(std::move(value));
    } else if (expression.labels[i - first_named] == "**") {
      Budget::spend_steps(value.entries().size());
      for (const auto& [name, entry] : value.entries()) arguments.named.emplace_back(display(name), entry);
    } else {
      arguments.named.emplace_back(expression.labels[i - first_named], std::move(value));
    }
  }
  line_ = expression.line;
  return arguments;
}

Value Evaluator::filter(const Expression& expression, const Value& subject, const Scope& scope) {
  const Arguments arguments = evaluate_arguments(expression, scope);
  if (dialect_ == Dialect::task && expression.name == "regex_replace") {
    return regex_replace(subject, arguments);
  }
  return apply_filter(expression.name, subject, arguments);
}

Value Evaluator::call(const Expression& expression, const Scope& scope) {
  const Expression& callee = expression.operands.front();
  const Value function = evaluate(callee, scope);
  if (!function.is_defined() && callee.kind == Kind::attribute) {
    fail("the method '{}' is not supported on this value", callee.operands.back().constant.text());
  }
  return function.call(evaluate_arguments(expression, scope));
}

bool Evaluator::compare(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands.front(), scope);
  for (size_t i = 0; i < expression.labels.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1], scope);
    if (!apply_comparison(expression.labels[i], left, right)) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace shoal::jinja
