#include "text/jinja/expression_parser.h"

#include <charconv>
#include <utility>

#include "base/error.h"
#include "text/jinja/budget.h"

namespace shoal::jinja {
namespace {

using Kind = Expression::Kind;

constexpr int kMaxExpressionDepth = 48;  // of brackets and prefix operators
constexpr int kMaxHeight = 256;          // which a chain such as a + b + c also adds to

void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight) fail("the expression chains more than {} operations", kMaxHeight);
  parent.operands.push_back(std::move(operand));
}

Expression named(std::string_view name, Expression expression) {
  expression.name = name;
  return expression;
}

template <typename Number>
Value number_from(const std::string& digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    fail("the number {} is out of range", digits);
  }
  return number;
}

}  // namespace

Expression ExpressionParser::node(Kind kind, auto... operands) const {
  Expression expression = {.kind = kind, .line = tokens_.line()};
  (add_operand(expression, std::move(operands)), ...);
  return expression;
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = tokens_.line(), .constant = std::move(value)};
}

bool ExpressionParser::at_any(std::initializer_list<std::string_view> words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return tokens_.at(word); });
}

void ExpressionParser::parse_items(std::string_view closing, const auto& parse_item) {
  while (!tokens_.at(closing)) {
    parse_item();
    if (!tokens_.accept(",")) break;
  }
  tokens_.require(closing);
}

Expression ExpressionParser::parse_tuple() {
  Expression first = parse_conditional();
  if (!tokens_.at(",")) return first;
  Expression tuple = node(Kind::tuple, std::move(first));
  while (tokens_.accept(",") && !at_any({")", "}}", "%}"})) add_operand(tuple, parse_conditional());
  return tuple;
}

Expression ExpressionParser::parse_conditional() {
  const Nesting nesting(depth_, kMaxExpressionDepth);
  Expression result = parse_or();
  while (tokens_.accept("if")) {
    Expression condition = parse_or();
    Expression otherwise = tokens_.accept("else") ? parse_conditional() : constant(Value::undefined("else"));
    result = node(Kind::conditional, std::move(condition), std::move(result), std::move(otherwise));
  }
  return result;
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (tokens_.accept("or")) left = node(Kind::disjunction, std::move(left), parse_and());
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (tokens_.accept("and")) left = node(Kind::conjunction, std::move(left), parse_not());
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.accept("not")) return parse_comparison();
  const Nesting nesting(depth_, kMaxExpressionDepth);
  return node(Kind::negation, parse_not());
}

Expression ExpressionParser::parse_comparison() {
  Expression chain = node(Kind::comparison, parse_arithmetic(0));
  while (at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (tokens_.at("not") && tokens_.at("in", 1))) {
    const std::string prefix = tokens_.accept("not") ? "not " : "";
    chain.labels.push_back(prefix + tokens_.take().text);
    add_operand(chain, parse_arithmetic(0));
  }
  return chain.labels.empty() ? std::move(chain.operands.front()) : std::move(chain);
}

Expression ExpressionParser::parse_arithmetic(size_t level) {
  static const std::vector<std::vector<std::string_view>> levels = {
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == levels.size()) return parse_filtered();
  Expression left = parse_arithmetic(level + 1);
  while (std::ranges::any_of(levels[level], [&](std::string_view symbol) { return tokens_.at(symbol); })) {
    const std::string& symbol = tokens_.take().text;
    left = named(symbol, node(Kind::arithmetic, std::move(left), parse_arithmetic(level + 1)));
  }
  return left;
}

Expression ExpressionParser::parse_filtered() {
  Expression result = parse_signed();
  while (at_any({"|", "is"})) {
    result = tokens_.take().text == "|" ? parse_filter(std::move(result)) : parse_test(std::move(result));
  }
  return result;
}

Expression ExpressionParser::parse_filter(Expression subject) {
  const std::string& name = tokens_.take_name();
  Expression filter = named(name, node(Kind::filter, std::move(subject)));
  if (tokens_.accept("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool is_negated = tokens_.accept("not");
  const std::string& name = tokens_.take_name();
  Expression test = named(name, node(Kind::test, std::move(subject)));
  if (tokens_.accept("(")) {
    parse_arguments(test);
  } else if (tokens_.peek().kind == Token::Kind::symbol ? at_any({"[", "{"})
                                                        : !at_any({"else", "or", "and"})) {
    add_operand(test, parse_postfix());  // One argument needs no brackets.
  }
  return is_negated ? node(Kind::negation, std::move(test)) : std::move(test);
}

Expression ExpressionParser::parse_signed() {
  if (!at_any({"-", "+"})) return parse_postfix();
  const Nesting nesting(depth_, kMaxExpressionDepth);
  const std::string& sign = tokens_.take().text;
  return named(sign, node(Kind::arithmetic, constant(0), parse_signed()));
}

Expression ExpressionParser::parse_postfix() {
  Expression result = parse_primary();
  while (true) {
    if (tokens_.accept("[")) {
      result = parse_subscript(std::move(result));
    } else if (tokens_.accept("(")) {
      result = node(Kind::call, std::move(result));
      parse_arguments(result);
    } else if (!tokens_.accept(".")) {
      return result;
    } else if (tokens_.peek().kind == Token::Kind::integer) {
      result = node(Kind::item, std::move(result), parse_primary());
    } else {
      result = node(Kind::attribute, std::move(result), constant(tokens_.take_name()));
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression object) {
  const auto parse_bound = [&] { return at_any({":", "]"}) ? constant(None()) : parse_conditional(); };
  Expression result =
      node(Kind::item, std::move(object), tokens_.at(":") ? constant(None()) : parse_conditional());
  if (tokens_.accept(":")) {
    result.kind = Kind::slice;
    add_operand(result, parse_bound());
    add_operand(result, tokens_.accept(":") ? parse_bound() : constant(None()));
  }
  tokens_.require("]");
  return result;
}

void ExpressionParser::parse_arguments(Expression& call) {
  parse_items(")", [&] {
    if (tokens_.accept("*")) fail("unpacking arguments with * is not supported");
    if (tokens_.accept("**")) {
      call.labels.emplace_back("**");
    } else if (tokens_.at("=", 1) || !call.labels.empty()) {
      call.labels.push_back(tokens_.take_name());
      tokens_.require("=");
    }
    add_operand(call, parse_conditional());
  });
}

Expression ExpressionParser::parse_primary() {
  switch (tokens_.peek().kind) {
    case Token::Kind::name:
      return parse_name();
    case Token::Kind::integer:
      return constant(number_from<int64_t>(tokens_.take().text));
    case Token::Kind::real:
      return constant(number_from<double>(tokens_.take().text));
    case Token::Kind::string: {
      std::string text;
      while (tokens_.peek().kind == Token::Kind::string) text += tokens_.take().text;
      return constant(std::move(text));
    }
    default:
      return parse_brackets();
  }
}

Expression ExpressionParser::parse_name() {
  const std::string& name = tokens_.take_name();
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant(None());
  return named(name, node(Kind::variable));
}

Expression ExpressionParser::parse_brackets() {
  Expression result;
  if (tokens_.accept("(")) {
    result = tokens_.at(")") ? node(Kind::tuple) : parse_tuple();
    tokens_.require(")");
  } else if (tokens_.accept("[")) {
    result = node(Kind::list);
    parse_items("]", [&] { add_operand(result, parse_conditional()); });
  } else if (tokens_.accept("{")) {
    result = node(Kind::dict);
    parse_items("}", [&] {
      add_operand(result, parse_conditional());
      tokens_.require(":");
      add_operand(result, parse_conditional());
    });
  } else {
    tokens_.reject("an expression");
  }
  return result;
}

}  // namespace shoal::jinja
