#pragma once

#include <vector>

#include "device/check/matmul_probes.h"

// Probes of the operations of a mixture of experts.

namespace shoal::check {

// The router's own bias is not read.
Probe routing_probe(const Router& router, const Operand& logits, Range held, int64_t tokens);
Probe combining_probe(int64_t top_k, const Operand& rows, bool accumulates, const Operand& sums);

// One of a model's calls of expert_linear, as far as it goes to experts of one form.
struct ExpertUse {
  // Between them, they take runs of every length.
  std::vector<Probe> probes() const;

  MatmulUse matmul;
  bool reads_tokens = false;
  bool is_reordered = false;
};

}  // namespace shoal::check
