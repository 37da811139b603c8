#pragma once

#include <string_view>

#include "apps/eval/scoring/score.h"

namespace shoal::eval {

// By the rules of Yue et al. 2024. Where those find no choice they draw one, which this does only if it
// `guesses`. Otherwise it tries the usual rules of multiple choice.
Judgement judge_mmmu(const Item& item, std::string_view completion, bool guesses);

}  // namespace shoal::eval
