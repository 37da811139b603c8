#pragma once

#include <cstdint>

namespace shoal::jinja {

// Whose settings of Jinja a template is written for.
enum class Dialect : uint8_t {
  // transformers': trim_blocks and lstrip_blocks, and what is undefined is empty.
  chat,
  // lm-evaluation-harness's: all white space is kept, what is undefined is an error, and there is the filter
  // regex_replace.
  task,
};

}  // namespace shoal::jinja
