#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/eval/data/fields.h"

namespace shoal::eval {

struct Choices {
  std::vector<std::string> texts;
  std::vector<std::string> labels;  // that the data's answers name them by, if it has its own
};

// From a list, also one stored as text; from ARC's `text` and `label`; from an object of texts by letter; or
// from the columns A, B and so on. An open question has none.
Choices read_choices(const Fields& fields, const std::optional<std::string>& chosen_column);

}  // namespace shoal::eval
