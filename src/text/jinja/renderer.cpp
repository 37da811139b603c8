#include "text/jinja/renderer.h"

#include <deque>
#include <utility>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace shoal::jinja {
namespace {

using ScopePointer = std::shared_ptr<Scope>;

ScopePointer scope_inside(std::shared_ptr<const Scope> parent, Variables variables = {}) {
  return std::make_shared<Scope>(Scope{std::move(parent), std::move(variables)});
}

void assign(const Target& target, const Value& value, Scope& scope) {
  if (!target.member.empty()) {
    scope.look_up(target.names.front()).name_space()[target.member] = value;
  } else if (target.names.size() == 1) {
    scope.variables[target.names.front()] = value;
  } else {
    const List parts = iterate(value);
    if (parts.size() != target.names.size()) {
      fail("cannot unpack {} values into {} names", parts.size(), target.names.size());
    }
    for (size_t i = 0; i < parts.size(); ++i) scope.variables[target.names[i]] = parts[i];
  }
}

// The variable `loop`.
Value loop_state(const List& items, int64_t index) {
  const int64_t length = std::ssize(items);
  const auto cycle = [index](const Arguments& arguments) {
    return get_item(arguments.positional, apply_arithmetic("%", index, length_of(arguments.positional)));
  };
  return Dict{
      {"index0", index},
      {"index", index + 1},
      {"first", index == 0},
      {"last", index + 1 == length},
      {"previtem", index > 0 ? items[index - 1] : Value::undefined("previtem")},
      {"nextitem", index + 1 < length ? items[index + 1] : Value::undefined("nextitem")},
      {"length", length},
      {"revindex0", length - index - 1},
      {"revindex", length - index},
      {"cycle", Value::function(cycle)},
  };
}

class Renderer {
 public:
  explicit Renderer(Dialect dialect) : evaluator_(dialect) {}

  int line() const { return evaluator_.line(); }

  std::string run(const Block& program, Variables variables) {
    return capture(program,
                   scope_inside(scope_inside(nullptr, global_functions(namespaces_)), std::move(variables)));
  }

 private:
  std::string capture(const Block& block, const ScopePointer& scope) {
    std::string outer = std::exchange(output_, {});
    execute(block, scope);
    return std::exchange(output_, std::move(outer));
  }

  Flow execute(const Block& block, const ScopePointer& scope) {
    for (const Statement& statement : block) {
      const Nesting nesting = evaluator_.enter(statement.line);
      const Flow flow =
          std::visit([&](const auto& action) { return perform(action, scope); }, statement.action);
      if (flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  static Flow perform(Flow jump, const ScopePointer& /*scope*/) { return jump; }

  Flow perform(const Output& statement, const ScopePointer& scope) {
    append(output_, display(evaluator_.evaluate(statement.value, *scope)));
    return Flow::onward;
  }

  Flow perform(const If& statement, const ScopePointer& scope) {
    for (size_t i = 0; i < statement.branches.size(); ++i) {
      if (i == statement.conditions.size() ||
          evaluator_.evaluate(statement.conditions[i], *scope).is_true()) {
        return execute(statement.branches[i], scope);
      }
    }
    return Flow::onward;
  }

  Flow perform(const For& statement, const ScopePointer& scope) {
    // Each turn has a scope of its own: only a namespace carries a value from one to the next.
    const auto scope_for = [&](const Value& item) {
      ScopePointer inner = scope_inside(scope);
      assign(statement.target, item, *inner);
      return inner;
    };
    List items = iterate(evaluator_.evaluate(statement.items, *scope));
    std::erase_if(items, [&](const Value& item) {
      return statement.condition && !evaluator_.evaluate(*statement.condition, *scope_for(item)).is_true();
    });
    // Jinja runs the `else` part unless some turn reaches the end of the body.
    bool completed_a_turn = false;
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      const ScopePointer inner = scope_for(items[index]);
      inner->variables["loop"] = loop_state(items, index);
      const Flow flow = execute(statement.body, inner);
      if (flow == Flow::break_loop) break;
      if (flow == Flow::onward) completed_a_turn = true;
    }
    return completed_a_turn ? Flow::onward : execute(statement.otherwise, scope_inside(scope));
  }

  Flow perform(const Set& statement, const ScopePointer& scope) {
    assign(statement.target, evaluator_.evaluate(statement.value, *scope), *scope);
    return Flow::onward;
  }

  Flow perform(const Capture& statement, const ScopePointer& scope) {
    Value value = capture(statement.body, scope_inside(scope));
    for (const Expression& filter : statement.filters) value = evaluator_.filter(filter, value, *scope);
    if (statement.target) {
      assign(*statement.target, value, *scope);
    } else {
      append(output_, display(value));
    }
    return Flow::onward;
  }

  Flow perform(const Macro& macro, const ScopePointer& scope) {
    // Weak, because the scope holds the macro.
    scope->variables[macro.name] =
        Value::function([this, &macro, home = std::weak_ptr(scope)](const Arguments& arguments) {
          if (home.expired()) fail("calling the macro '{}' outside its block is not supported", macro.name);
          return call(macro, arguments, scope_inside(home.lock()));
        });
    return Flow::onward;
  }

  Value call(const Macro& macro, const Arguments& arguments, const ScopePointer& scope) {
    std::vector<Parameter> parameters;
    parameters.reserve(macro.parameters.size());
    for (const std::string& name : macro.parameters) parameters.push_back({name});
    const List values = arguments.bind_all(parameters);
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& name = macro.parameters[i];
      const std::optional<Expression>& fallback = macro.defaults[i];
      const bool is_given =
          i < arguments.positional.size() ||
          std::ranges::any_of(arguments.named, [&](const auto& entry) { return entry.first == name; });
      // A default may refer to the parameters before it.
      scope->variables[name] = fallback && !is_given ? evaluator_.evaluate(*fallback, *scope) : values[i];
    }
    return capture(macro.body, scope);
  }

  Evaluator evaluator_;
  std::deque<Variables> namespaces_;
  std::string output_;
};

}  // namespace

std::string render(const Block& program, Variables variables, std::string_view origin, Dialect dialect) {
  Renderer renderer(dialect);
  try {
    return renderer.run(program, std::move(variables));
  } catch (const InputError& error) {
    fail("{}: line {}: {}", origin, renderer.line(), error.what());
  }
}

}  // namespace shoal::jinja
