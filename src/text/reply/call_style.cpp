#include "text/reply/call_style.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "text/grammar/formats.h"
#include "text/reply/reply_rules.h"

namespace shoal {
namespace {

using Body = CallStyle::Body;

constexpr CallStyle::ParameterTags kParameterTags = {"qwen_xml", "<parameter=",  ">",
                                                     "",         "</parameter>", "\n"};
constexpr CallStyle::ParameterTags kArgumentTags = {"glm_xml",     "<arg_key>",    "</arg_key>",
                                                    "<arg_value>", "</arg_value>", ""};

constexpr CallStyle between_call_tags(CallStyle style) {
  style.opening = "<tool_call>";
  style.closing = "</tool_call>";
  return style;
}

constexpr CallStyle as_list_after(std::string_view mark, std::string_view other_mark = {}) {
  return {.sign = mark,
          .opening = mark,
          .other_opening = other_mark,
          .before_name = R"({"name": ")",
          .after_name = R"(", "arguments": )",
          .end = "}",
          .separator = ", ",
          .is_list = true};
}

// The first whose sign is found applies.
constexpr auto kStyles = std::to_array<CallStyle>({
    // Qwen3.5 and Qwen3-Coder
    between_call_tags({.sign = "<parameter=",
                       .body = Body::parameters,
                       .before_name = "\n<function=",
                       .after_name = ">",
                       .end = "</function>\n</tool_call>",
                       .separator = "\n",
                       .tags = kParameterTags}),
    // GLM-4.5, and then GLM-4.7
    between_call_tags({.sign = "\n<arg_key>",
                       .body = Body::parameters,
                       .after_name = "\n",
                       .end = "</tool_call>",
                       .separator = "\n",
                       .tags = kArgumentTags}),
    between_call_tags(
        {.sign = "<arg_key>", .body = Body::parameters, .end = "</tool_call>", .tags = kArgumentTags}),
    // Hermes, Qwen2.5, Qwen3 and Granite 4
    between_call_tags({.sign = "<tool_call>",
                       .before_name = "\n{\"name\": \"",
                       .after_name = R"(", "arguments": )",
                       .end = "}\n</tool_call>",
                       .separator = "\n"}),
    // Mistral since Small 3.2, and then before
    {.sign = "[ARGS]", .body = Body::named_json, .opening = "[TOOL_CALLS]", .after_name = "[ARGS]"},
    as_list_after("[TOOL_CALLS]"),
    // Granite 3
    as_list_after("<|tool_call|>", "<tool_call>"),
    // Llama 3.1, and any model that has no style of its own
    {.before_name = R"({"name": ")", .after_name = R"(", "parameters": )", .end = "}"},
});

}  // namespace

const CallStyle& CallStyle::shown_by(std::string_view prompt) {
  return *std::ranges::find_if(
      kStyles, [&](const CallStyle& style) { return prompt.find(style.sign) != std::string_view::npos; });
}

OrderedJson CallStyle::grammar(const ReplyRules& rules) const {
  using formats::literal;
  using formats::sequence;
  std::vector<OrderedJson> calls;
  calls.reserve(rules.tools.size());
  for (const Tool& tool : rules.tools) {
    calls.push_back(sequence(
        {literal(fmt::format("{}{}{}{}", is_list ? "" : opening, before_name, tool.name, after_name)),
         rules.arguments_of(tool, body == Body::parameters ? tags.grammar_style : "json"), literal(end)}));
  }
  const OrderedJson one = formats::one_of(calls);
  const OrderedJson all = rules.may_call_several && !opening.empty()
                              ? sequence({one, formats::any_number_of(sequence({literal(separator), one}))})
                              : one;
  const OrderedJson mark =
      formats::one_of({literal(opening), literal(other_opening.empty() ? opening : other_opening)});
  return is_list ? sequence({mark, formats::regex(R"( ?\[)"), all, literal("]")}) : all;
}

}  // namespace shoal
