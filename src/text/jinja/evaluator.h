#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/dialect.h"
#include "text/jinja/syntax.h"

namespace shoal::jinja {

// The variables of a template, a macro's call, a captured block or one turn of a loop.
struct Scope {
  std::shared_ptr<const Scope> parent;
  Variables variables;

  Value look_up(std::string_view name) const;
};

// Computes expressions, and tracks the place that a rendering has reached.
class Evaluator {
 public:
  explicit Evaluator(Dialect dialect) : dialect_(dialect) {}

  Value evaluate(const Expression& expression, const Scope& scope);
  // Applies a filter to `subject` in place of its first operand.
  Value filter(const Expression& expression, const Value& subject, const Scope& scope);

  // Counts one step and one level of recursion, of an expression or a statement.
  Nesting enter(int line);
  int line() const { return line_; }

 private:
  // In any dialect, the result may be undefined.
  Value evaluate_leniently(const Expression& expression, const Scope& scope);
  List evaluate_operands(const Expression& expression, const Scope& scope);
  Arguments evaluate_arguments(const Expression& expression, const Scope& scope);
  Value combine(const Expression& expression, const Scope& scope);
  Value call(const Expression& expression, const Scope& scope);
  bool compare(const Expression& expression, const Scope& scope);

  Dialect dialect_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace shoal::jinja
