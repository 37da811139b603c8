#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace shoal::jinja {

// Recursive descent, with Jinja's precedence. The methods go from the loosest binding to the tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  // One expression, or a tuple of several without brackets.
  Expression parse_tuple();
  Expression parse_conditional();
  // Stops at an `if`, as the head of a `for` loop needs.
  Expression parse_or();
  // What follows a `|`.
  Expression parse_filter(Expression subject);

 private:
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_arithmetic(size_t level);
  Expression parse_filtered();
  Expression parse_test(Expression subject);
  Expression parse_signed();
  Expression parse_postfix();
  Expression parse_subscript(Expression object);
  Expression parse_primary();
  Expression parse_name();
  Expression parse_brackets();
  void parse_arguments(Expression& call);

  // Calls `parse_item` up to the closing bracket, with commas between and perhaps after.
  void parse_items(std::string_view closing, const auto& parse_item);
  bool at_any(std::initializer_list<std::string_view> words) const;
  Expression node(Expression::Kind kind, auto... operands) const;
  Expression constant(Value value) const;

  TokenStream& tokens_;
  int depth_ = 0;
};

}  // namespace shoal::jinja
