#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "text/reply/reply_rules.h"
#include "text/reply/tagged_syntax.h"

namespace shoal::testing {
namespace {

constexpr const char* kTools = R"([{"name": "f", "parameters": {"properties":
    {"s": {"type": "string"}, "n": {"anyOf": [{"type": "integer"}, {"type": "string"}]}}}}, {"name": "g"}])";

// "thinking|answer|name(arguments)...", of a reply that arrives in pieces of this many bytes.
std::string read_reply(std::string_view sign, std::string_view reply, size_t piece_bytes,
                       const GenerationOptions& options = {.tools = kTools}) {
  const auto syntax = make_tagged_syntax({kThinkingTags[0], &CallStyle::shown_by(sign)});
  const auto reader = syntax->reader(std::make_shared<const ReplyRules>(ReplyRules::read(options)));
  Result result;
  for (; !reply.empty(); reply.remove_prefix(std::min(piece_bytes, reply.size()))) {
    result.text += reader->read(reply.substr(0, piece_bytes), /*is_last=*/false, result);
  }
  result.text += reader->read("", /*is_last=*/true, result);
  std::string parts = result.reasoning.value_or("") + "|" + result.text + "|";
  for (const ToolCall& call : result.tool_calls) parts += call.name + "(" + call.arguments + ")";
  return parts;
}

void expect_parts(std::string_view sign, std::string_view reply, std::string_view parts) {
  for (const size_t piece_bytes : {1, 3, 1000}) {
    EXPECT_EQ(read_reply(sign, reply, piece_bytes), parts) << reply;
  }
}

TEST(Reply, HasCallsInJsonBetweenTags) {
  constexpr std::string_view kSign = "<tool_call>";
  expect_parts(kSign, "<think>\n<tool_call>?\n</think>\n\nSo.\n<tool_call>\n{\"name\": \"g\"}\n</tool_call>",
               "<tool_call>?|So.|g({})");
  expect_parts(kSign, R"(<tool_call>{"arguments": {"s": "}\"</tool_call>"} , "name": "f"}</tool_call> Done)",
               R"(|Done|f({"s": "}\"</tool_call>"}))");
  expect_parts(kSign, R"(<tool_call>{"name": "f", "arguments": {"s": "cu)", R"(||f({"s": "cu))");
}

TEST(Reply, KeepsAsTextWhatIsNoCall) {
  for (const std::string text :
       {"a <tool_call> b", R"(<tool_call>{"nam": 1} b)", R"(<tool_call>{"name)", "a <tool_c", "<thin"}) {
    expect_parts("<tool_call>", text, "|" + text + "|");
  }
  for (const std::string text :
       {R"({"name": "Ada", "parameters": {}})", R"({"name": "f"})", R"({"a": 1})", "[1]"}) {
    expect_parts("", text, "|" + text + "|");
  }
}

TEST(Reply, HasCallsInAListOrWithoutAMark) {
  expect_parts("<|tool_call|>", R"(<tool_call>[{"arguments": {}, "name": "g"}])", "||g({})");
  expect_parts(
      "<|tool_call|>",
      R"(<|tool_call|>[{"name": "f", "arguments": {"n": [1]}}, {"name": "g", "arguments": {}, "id": "x"}])",
      R"(||f({"n": [1]})g({}))");
  expect_parts("", R"({"type": "function", "name": "f", "parameters": {}}; {"name": "g", "parameters": {}})",
               "||f({})g({})");
  expect_parts("[ARGS]", R"(Wait[TOOL_CALLS]f[CALL_ID]x[ARGS]{"s": "a"}[TOOL_CALLS]g[ARGS]{})",
               R"(|Wait|f({"s": "a"})g({}))");
}

TEST(Reply, TypesBareArgumentsByTheirSchema) {
  expect_parts(
      "<parameter=",
      "<tool_call>\n<function=f>\n<parameter=s>\n 7\n\n</parameter>\n<parameter=n>\n7\n</parameter>\n"
      "<parameter=other>\nTrue\n</parameter>\n</function>\n</tool_call>",
      R"(||f({"s": " 7\n", "n": 7, "other": true}))");
  expect_parts(
      "<arg_key>",
      "<tool_call>f<arg_key>n</arg_key><arg_value>1.5</arg_value></tool_call><tool_call>g</tool_call>",
      R"(||f({"n": "1.5"})g({}))");
}

TEST(Reply, UnderAConstraintHoldsMarksAsText) {
  const GenerationOptions options = {.response_format = R"({"type": "json_object"})", .tools = kTools};
  const std::string answer = R"({"a": "<tool_call>{\"name\": \"g\"}</think>"})";
  EXPECT_EQ(read_reply("<tool_call>", " " + answer, 1, options), "|" + answer + "|");
}

RC_GTEST_PROP(Reply, IsReadAlikeHoweverItIsCut, ()) {
  const auto part = rc::gen::element<std::string>(
      "<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<function=f>",
      "<parameter=s>", "</parameter>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>",
      R"({"name": "f")", R"(, "arguments": )", "{", "}", "[", "]", "\"", "\\", "<", "\n", " ", "g");
  std::string reply;
  for (const std::string& it : *rc::gen::container<std::vector<std::string>>(part)) reply += it;
  for (const char* sign : {"", "<tool_call>", "<parameter=", "<arg_key>", "[ARGS]", "[TOOL_CALLS]"}) {
    RC_ASSERT(read_reply(sign, reply, *rc::gen::inRange<size_t>(1, 9)) ==
              read_reply(sign, reply, reply.size()));
  }
}

}  // namespace
}  // namespace shoal::testing
