#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::eval {

// The VQA challenge's: lower case, without punctuation and articles, with digits for numbers up to ten and
// with the apostrophes of contractions.
std::string normalize_vqa_answer(std::string_view answer);

// How many of the answers equal the completion, once all are normalized.
int64_t agreeing_answers(std::string_view completion, const std::vector<std::string>& answers);

// Antol et al. 2015: min(1, matching answers / 3), averaged over all ways of leaving one answer out.
double vqa_accuracy(std::string_view completion, const std::vector<std::string>& answers);

}  // namespace shoal::eval
