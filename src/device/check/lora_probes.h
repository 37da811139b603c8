#pragma once

#include "device/check/harness.h"

namespace shoal::check {

// With random factors of the table's ranks, on rows that take two adapters and none.
Probe lora_shrink_probe(const LoraTable& table, int64_t segment, const Operand& input, int64_t tokens);
Probe lora_expand_probe(const LoraTable& table, const Operand& output);

}  // namespace shoal::check
