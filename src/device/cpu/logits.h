#pragma once

#include <span>

#include "device/sampling.h"

// The Device's operations for sampling, on one row each.

namespace shoal::cpu {

// A rank's shard of a row.
struct LogitRow {
  Candidate at(size_t index) const { return {logits[index], static_cast<int32_t>(first_token + index)}; }
  bool has(int32_t token) const { return token >= first_token && token - first_token < std::ssize(logits); }
  float logit_of(int32_t token) const { return has(token) ? logits[token - first_token] : kNoLogit; }

  std::span<float> logits;
  int64_t first_token = 0;
};

void find_best(const LogitRow& row, std::span<Candidate> best);
// In place.
void adjust_row(const LogitRow& row, const Adjustment& adjustment, const AdjustedRows& all);
void list_contenders(const LogitRow& raw, const LogitRow& adjusted, const Draw& draw,
                     std::span<Contender> list);
Lead measure_lead(const LogitRow& row, const LeadQuery& query);

}  // namespace shoal::cpu
