#include "text/jinja/parser.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/lexer.h"

namespace shoal::jinja {
namespace {

using Action = decltype(Statement::action);

class Parser {
 public:
  explicit Parser(TokenStream& tokens) : tokens_(tokens), expressions_(tokens) {}

  // Stops before the name of a tag in `endings`, or at the end of the template if there are none.
  Block parse_block(std::initializer_list<std::string_view> endings) {
    constexpr int kMaxDepth = 48;
    const Nesting nesting(depth_, kMaxDepth);
    Block block;
    while (tokens_.peek().kind != Token::Kind::end) {
      const Token& token = tokens_.take();
      if (token.kind == Token::Kind::text) {
        block.push_back({token.line, Output{{.line = token.line, .constant = token.text}}});
      } else if (token.text == "{{") {
        block.push_back({token.line, Output{expressions_.parse_tuple()}});
        tokens_.require("}}");
      } else if (std::ranges::any_of(endings, [&](std::string_view name) { return tokens_.at(name); })) {
        return block;
      } else {
        block.push_back({token.line, parse_tag()});
        tokens_.require("%}");
      }
    }
    if (!std::empty(endings)) tokens_.reject(fmt::format("'{}'", *std::rbegin(endings)));
    return block;
  }

 private:
  // Reads up to the statement's last `%}`.
  Action parse_tag() {
    const std::string& name = tokens_.take_name();
    if (name == "if") return parse_if();
    if (name == "for") return parse_for();
    if (name == "set") return parse_set();
    if (name == "macro") return parse_macro();
    if (name == "filter") return parse_capture({.filters = {expressions_.parse_filter({})}}, "endfilter");
    // It marks the assistant's text for training, and renders as its body.
    if (name == "generation") return parse_capture({}, "endgeneration");
    if (name == "break" || name == "continue") {
      if (!in_loop_) fail("'{}' is outside a loop", name);
      return name == "break" ? Flow::break_loop : Flow::continue_loop;
    }
    if (name.starts_with("end") || name == "else" || name == "elif") fail("'{}' is out of place", name);
    fail("the tag '{}' is not supported", name);
  }

  Block parse_body(std::initializer_list<std::string_view> endings, bool in_loop) {
    tokens_.accept(":");
    tokens_.require("%}");
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    Block body = parse_block(endings);
    in_loop_ = was_in_loop;
    return body;
  }

  If parse_if() {
    If statement;
    do {
      statement.conditions.push_back(expressions_.parse_tuple());
      statement.branches.push_back(parse_body({"elif", "else", "endif"}, in_loop_));
    } while (tokens_.accept("elif"));
    if (tokens_.accept("else")) statement.branches.push_back(parse_body({"endif"}, in_loop_));
    tokens_.require("endif");
    return statement;
  }

  For parse_for() {
    For statement = {.target = parse_target()};
    tokens_.require("in");
    statement.items = expressions_.parse_or();
    if (tokens_.accept("if")) statement.condition = expressions_.parse_conditional();
    if (tokens_.at("recursive")) fail("a recursive loop is not supported");
    statement.body = parse_body({"else", "endfor"}, true);
    if (tokens_.accept("else")) statement.otherwise = parse_body({"endfor"}, in_loop_);
    tokens_.require("endfor");
    return statement;
  }

  Target parse_target() {
    Target target;
    const bool has_brackets = tokens_.accept("(");
    do {
      target.names.push_back(tokens_.take_name());
    } while (tokens_.accept(","));
    if (has_brackets) tokens_.require(")");
    return target;
  }

  Action parse_set() {
    Target target = parse_target();
    if (target.names.size() == 1 && tokens_.accept(".")) target.member = tokens_.take_name();
    if (tokens_.accept("=")) return Set{std::move(target), expressions_.parse_tuple()};
    return parse_capture({.target = std::move(target)}, "endset");
  }

  Capture parse_capture(Capture capture, std::string_view ending) {
    while (tokens_.accept("|")) capture.filters.push_back(expressions_.parse_filter({}));
    capture.body = parse_body({ending}, false);
    tokens_.require(ending);
    return capture;
  }

  Macro parse_macro() {
    Macro macro = {.name = tokens_.take_name()};
    tokens_.require("(");
    while (!tokens_.accept(")")) {
      if (!macro.parameters.empty()) tokens_.require(",");
      macro.parameters.push_back(tokens_.take_name());
      macro.defaults.push_back(tokens_.accept("=") ? std::optional(expressions_.parse_conditional())
                                                   : std::nullopt);
    }
    macro.body = parse_body({"endmacro"}, false);
    tokens_.require("endmacro");
    return macro;
  }

  TokenStream& tokens_;
  ExpressionParser expressions_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, std::string_view origin, Dialect dialect) {
  // The longest real templates are tens of kilobytes, and a tree is a hundred times its source.
  constexpr size_t kMaxBytes = size_t{1} << 20;
  if (source.size() > kMaxBytes) fail("{}: the template is larger than the limit of 1 MiB", origin);
  const Budget budget;
  int line = 1;
  try {
    TokenStream tokens(tokenize(source, dialect, line), line);
    return Parser(tokens).parse_block({});
  } catch (const InputError& error) {
    fail("{}: line {}: {}", origin, line, error.what());
  }
}

}  // namespace shoal::jinja
