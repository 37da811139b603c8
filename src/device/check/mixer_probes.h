#pragma once

#include <vector>

#include "device/check/harness.h"

// Probes of the operations in which tokens see each other.

namespace shoal::check {

struct AttentionUse {
  std::string describe() const;
  // A lone token in a context of this length.
  Probe decode_probe(int32_t context) const;
  std::vector<Probe> cached_probes() const;
  // For Device::attend, with so many rows in each group.
  Probe unmasked_probe(int64_t query_rows, int64_t key_rows) const;

  Heads heads;
  Operand queries;
  Operand keys;
  Operand values;
  Operand output;
  Operand angles;
  bool has_window = false;
  bool has_blocks = false;  // bidirectional ones
};

Probe convolution_probe(int64_t taps, const Operand& states, const Operand& input, const Operand& output);
// Only the heads' sizes count.
Probe delta_rule_probe(DeltaHeads heads, const Operand& output);

}  // namespace shoal::check
