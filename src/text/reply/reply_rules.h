#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "shoal/request.h"

namespace shoal {

struct Tool {
  std::string name;
  OrderedJson parameters;  // a JSON schema
  bool is_strict = false;
};

// What a request asks of the form of its reply.
struct ReplyRules {
  // Throws a BadKey for options that are malformed, unsupported or too large.
  static ReplyRules read(const GenerationOptions& options);

  bool needs_grammar() const;
  // The key of the request that a problem with the grammar is laid to.
  std::string key_of_grammar() const { return answer && !must_call ? answer_key : "tools"; }
  // The format of a tool's arguments. Only those of a forced call or a strict tool must keep their schema.
  OrderedJson arguments_of(const Tool& tool, std::string_view style = "json") const;
  // Null if no tool has this name.
  const Tool* find_tool(std::string_view name) const;

  std::optional<OrderedJson> answer;  // a format; see grammar/formats.h
  std::string answer_key;
  bool is_answer_exact = false;  // else white space around it has no meaning, and is dropped

  std::vector<Tool> tools;  // that may be called
  bool must_call = false;
  bool may_call_several = true;

  bool may_think = true;
  std::string cue;  // the end of the prompt, where the reply may have begun
};

// The tools in OpenAI's form, as a chat template takes them. Null if there are none.
OrderedJson tools_for_template(const GenerationOptions& options);
// The options' other variables for a chat template, as an object.
OrderedJson variables_for_template(const GenerationOptions& options);

}  // namespace shoal
