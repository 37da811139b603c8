#pragma once

#include <string_view>

#include "apps/eval/scoring/score.h"

namespace shoal::eval {

// By the rules of Lu et al. 2024. They have a language model extract the answer from a completion; this takes
// the choice that it names, or its final number.
Judgement judge_mathvista(const Item& item, std::string_view completion);

}  // namespace shoal::eval
