#include "text/chat_template.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <rapidcheck/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "support/files.h"
#include "text/utf8.h"

// What templates compute is compared with Jinja itself in tests/python/test_template_parity.py.
namespace shoal::testing {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;  // a template, and part of its error

struct ChatTurn {
  std::string role;
  std::string content;
};

std::string render_folder(const Path& folder, const std::vector<ChatTurn>& turns = {}) {
  const std::optional<ChatTemplate> chat = ChatTemplate::load(folder);
  OrderedJson variables = {{"messages", OrderedJson::array()}, {"add_generation_prompt", true}};
  for (const auto& [role, content] : turns) {
    variables["messages"].push_back({{"role", role}, {"content", content}});
  }
  return chat ? chat->render(variables) : "no template";
}

std::string render(const std::string& source, const std::vector<ChatTurn>& turns = {}) {
  const ScratchFolder folder;
  folder.write("chat_template.jinja", source);
  return render_folder(folder.path(), turns);
}

void expect_rejected(const Cases& cases) {
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { render(entry.first); }, is_rejected_with(entry.second)) << entry.first.substr(0, 100);
  }
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(ChatTemplate, RendersGemmaTurns) {
  EXPECT_EQ(render_folder(test_data("gemma3/model"), {{"system", "Be brief."}, {"user", " Hi\u3000"}}),
            "<bos><start_of_turn>user\nBe brief.\n\nHi<end_of_turn>\n<start_of_turn>model\n");
}

TEST(ChatTemplate, PrefersTheNewerFiles) {
  const ScratchFolder folder;
  EXPECT_EQ(render_folder(folder.path()), "no template");
  folder.write(
      "tokenizer_config.json",
      R"({"chat_template": [{"name": "rag", "template": "other"}, {"name": "default", "template": "listed"}]})");
  EXPECT_EQ(render_folder(folder.path()), "listed");
  folder.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(render_folder(folder.path()), "json");
  folder.write("chat_template.jinja", "jinja\n");
  EXPECT_EQ(render_folder(folder.path()), "jinja");
}

TEST(ChatTemplate, NeedsADefaultAmongListedTemplates) {
  const ScratchFolder folder;
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}]})");
  EXPECT_THAT([&] { render_folder(folder.path()); }, is_rejected_with("lists no template named \"default\""));
}

TEST(ChatTemplate, ReadsNamedTokensInEveryForm) {
  const ScratchFolder folder;
  folder.write("chat_template.jinja", "{{ bos_token ~ eos_token ~ pad_token ~ image_token ~ unk_token }}");
  folder.write("special_tokens_map.json", R"({"pad_token": "P", "bos_token": "stale"})");
  folder.write("tokenizer_config.json",
               R"({"bos_token": "B", "eos_token": {"content": "E"}, "unk_token": null,
      "extra_special_tokens": {"image_token": "I"}, "added_tokens_decoder": {}})");
  EXPECT_EQ(render_folder(folder.path()), "BEPI");
}

TEST(ChatTemplate, RejectsInvalidText) {
  EXPECT_THAT([] { render("ab\xFF"); }, is_rejected_with("chat_template.jinja is not valid UTF-8 at byte 2"));
  EXPECT_THAT([] { render("", {{"user", "a\xFF"}}); },
              is_rejected_with("messages: a string is not valid UTF-8 at byte 1"));
}

TEST(ChatTemplate, NamesTheLineOfAFault) {
  expect_rejected({
      {"\n\n{{ raise_exception('roles must ' ~ 'alternate') }}",
       "chat_template.jinja: line 3: roles must alternate"},
      {"{# a\n #}\n{{ user.name }}", "line 3: 'user' is undefined"},
      {"\r\n{{ 'a' + 1 }}", "line 2: '+' is not supported between a string and an integer"},
      {"\n{{ 1 +\n\n", "line 2: the tag is not closed"},
      {"{{ 'a }}\n\n", "line 1: the string is not closed"},
      {"{{ 1 2 }}", "expected '}}', found '2'"},
      {"{% if 1 %}", "expected 'endif', found the end of the template"},
      {"{% if 1 %}{% endfor %}", "'endfor' is out of place"},
      {"{% break %}", "'break' is outside a loop"},
      {"{{ 1 % 0 }}", "division by zero"},
  });
}

TEST(ChatTemplate, RefusesByNameWhatItLacks) {
  expect_rejected({
      {"{% include 'other' %}", "line 1: the tag 'include' is not supported"},
      {"{{ 1 | wordwrap }}", "the filter 'wordwrap' is not supported"},
      {"{{ 1 is escaped }}", "the test 'escaped' is not supported"},
      {"{{ [].append(1) }}", "the method 'append' is not supported"},
      {"{{ '1' | int(base=2) }}", "the argument 'base' is not supported"},
      {"{% for a in [] recursive %}{% endfor %}", "a recursive loop is not supported"},
      {"{{ 2 ** 64 }}", "integers beyond 64 bits are not supported"},
  });
}

TEST(ChatTemplate, BoundsNesting) {
  expect_rejected({
      {"{{ " + repeated("(", 50'000) + " }}", "nests more than"},
      {"{{ " + repeated("not ", 50'000) + " }}", "nests more than"},
      {"{{ " + repeated("-", 50'000) + " }}", "nests more than"},
      {"{{ 1" + repeated("|abs", 50'000) + " }}", "chains more than"},
      {repeated("{% if 1 %}", 50'000), "nests more than"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests more than"},
      {"{% set n = namespace() %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}",
       "a value nests more than"},
  });
}

TEST(ChatTemplate, BoundsWorkAndSize) {
  const std::string doubling = "{% set n = namespace(a='x') %}{% for i in range(99) %}{% set n.a = ";
  expect_rejected({
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "too many steps"},
      {doubling + "[n.a, n.a] %}{% endfor %}{{ n.a == n.a }}", "too many steps"},
      {doubling + "n.a + n.a %}{% endfor %}", "larger than the limit of 64 MiB"},
      {"{% set a = 'x' * 99999 %}{% for i in range(999) %}{{ a }}{% endfor %}",
       "larger than the limit of 64 MiB"},
      {"{{ [1] * 10 ** 15 }}", "too many steps"},
      {"{{ range(10 ** 15) }}", "a range is longer than"},
  });
}

RC_GTEST_PROP(ChatTemplate, RendersOrRejectsADamagedTemplate, ()) {
  std::string source = read_file(test_data("templates/tools.jinja"));
  source.erase(*rc::gen::resize(100, rc::gen::inRange<size_t>(0, source.size())), *rc::gen::inRange(1, 20));
  try {
    const std::string text = render(source, {{"user", "é"}, {"assistant", "</think>é"}, {"user", ""}});
    RC_ASSERT(valid_utf8_length(text) == text.size());
  } catch (const InputError& error) {
    RC_ASSERT(std::string(error.what()).find("chat_template.jinja: line ") != std::string::npos);
  }
}

}  // namespace
}  // namespace shoal::testing
