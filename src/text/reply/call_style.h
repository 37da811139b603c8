#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.h"

namespace shoal {

struct ReplyRules;

// How a model writes tool calls.
struct CallStyle {
  enum class Body : uint8_t {
    object,      // {"name": ..., "arguments": {...}}
    named_json,  // the name, and then the arguments as JSON
    parameters,  // the name, and then each argument between tags
  };
  struct ParameterTags {
    std::string_view grammar_style;  // XGrammar's name for them
    std::string_view before_key;
    std::string_view after_key;
    std::string_view before_value;
    std::string_view after_value;
    std::string_view padding;  // on both sides of a value
  };

  // From a prompt that offers a tool and shows a call to it, if the template can show one.
  static const CallStyle& shown_by(std::string_view prompt);

  // One or more calls, as a format of XGrammar's.
  OrderedJson grammar(const ReplyRules& rules) const;

  std::string_view sign;  // what tells it from the other styles in such a prompt
  Body body = Body::object;
  std::string_view opening;  // the mark that calls start with; without one, they can only start the reply
  std::string_view other_opening;  // that some models write in its place
  std::string_view closing;        // of a call, if there is one
  // A call is written as the opening, these two around its name, the arguments, and `end`.
  std::string_view before_name;
  std::string_view after_name;
  std::string_view end;
  std::string_view separator;  // between two calls
  bool is_list = false;        // the opening comes once, and brackets enclose all calls
  ParameterTags tags;
};

}  // namespace shoal
