// The input is a template.

#include "fuzz/target.h"
#include "text/jinja/budget.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"
#include "text/utf8.h"

namespace shoal::fuzzing {
namespace {

constexpr std::string_view kPrelude =
    "{% set messages = [{'role': 'user', 'content': ' Hé '}, {'role': 'assistant', 'content': 'Yes'}] %}"
    "{% set bos_token = '<s>' %}{% set eos_token = '</s>' %}";

}  // namespace

void try_input(std::string_view input) {
  constexpr size_t kBudgetBytes = size_t{1} << 20;  // the usual one takes seconds to spend
  require_valid_utf8(input, "the template");
  const jinja::Block program =
      jinja::parse(std::string(kPrelude) + std::string(input), "the template", jinja::Dialect::chat);
  const jinja::Budget budget(kBudgetBytes);
  const std::string text = jinja::render(program, {}, "the template", jinja::Dialect::chat);
  expect(valid_utf8_length(text) == text.size(), "valid UTF-8");
}

}  // namespace shoal::fuzzing
