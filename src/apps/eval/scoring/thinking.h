#pragma once

#include <optional>
#include <span>
#include <string>

#include "shoal/request.h"
#include "text/tokenizer.h"

// Reasoning models think between tags such as <think> and </think> before they answer. The engine sets
// that apart only in a chat whose template knows the tags.
namespace shoal::eval {

// Some chat templates write the opening tag themselves.
bool opens_thinking(std::span<const int32_t> prompt, const Tokenizer* tokenizer);

// What follows the thinking, which is nothing if that never ended. Absent if the completion has none.
std::optional<std::string> answer_after_thinking(const Result& completion, bool was_opened,
                                                 const Tokenizer* tokenizer);

}  // namespace shoal::eval
