#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/value.h"

// A parsed template.
namespace shoal::jinja {

struct Expression {
  // The comments give the operands.
  enum class Kind {
    constant,
    variable,
    list,         // the items
    tuple,        // the items
    dict,         // key, value, key, value...
    attribute,    // the object and the name
    item,         // the object and the key
    slice,        // the object, start, stop and step
    call,         // the function, then the arguments
    filter,       // the subject, then the arguments
    test,         // the subject, then the arguments
    negation,     // one
    conjunction,  // two
    disjunction,  // two
    arithmetic,   // two
    comparison,   // two or more, as in a < b <= c
    conditional,  // the condition, then the two results
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 0;  // of the tree below; bounded, because walking and destroying it recurse
  std::vector<Expression> operands;
  Value constant;
  std::string name;                 // of a variable, filter, test or arithmetic operator
  std::vector<std::string> labels;  // the names of the last arguments, or a comparison's operators
};

struct Statement;
using Block = std::vector<Statement>;

// `a`, or `a, b` to unpack, or `a.member` for a namespace.
struct Target {
  std::vector<std::string> names;
  std::string member;
};

// Text between tags is an Output of a constant.
struct Output {
  Expression value;
};

struct If {
  std::vector<Expression> conditions;
  std::vector<Block> branches;  // one for each condition, and perhaps one more for `else`
};

struct For {
  Target target;
  Expression items;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
};

struct Set {
  Target target;
  Expression value;
};

// Renders `body` aside, then passes the text through `filters` to the target or else to the output.
// This is a `set` block, a `filter` block or a `generation` block.
struct Capture {
  std::optional<Target> target;
  std::vector<Expression> filters;  // the subject of each is a placeholder
  Block body;
};

struct Macro {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<std::optional<Expression>> defaults;  // by parameter
  Block body;
};

// How control leaves a statement. The last two are statements themselves.
enum class Flow { onward, break_loop, continue_loop };

struct Statement {
  int line;
  std::variant<Output, If, For, Set, Capture, Macro, Flow> action;
};

}  // namespace shoal::jinja
