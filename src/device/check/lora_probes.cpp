#include "device/check/lora_probes.h"

#include <fmt/format.h>

#include "base/units.h"

namespace shoal::check {
namespace {

constexpr int kAdapters = 2;

// Without gaps between its rows, as factors are.
Tensor random_factor(Harness& harness, int64_t rows, int64_t cols, DType dtype) {
  return harness.random(1, {rows * cols, dtype}).in_rows_of(cols);
}

// The second adapter has a lower rank.
LoraTable random_table(Harness& harness, LoraTable table, int64_t inputs, int64_t outputs) {
  std::vector<LoraFactors> factors;
  for (int64_t index = 0; index < kAdapters * table.parts; ++index) {
    const int64_t rank = ceil_div(table.max_rank, 1 + (index / table.parts));
    const Range own = deal(outputs, table.parts, index % table.parts);
    const int64_t tiles = std::max<int64_t>(ceil_div(own.size(), kLoraTileOutputs), 1);
    factors.push_back({random_factor(harness, rank, inputs, table.dtype),
                       random_factor(harness, tiles * rank, kLoraTileOutputs, table.dtype), own});
  }
  table.factors = harness.upload(factors);
  table.max_outputs = ceil_div(outputs, table.parts);
  return table;
}

RowAdapters mixed_adapters(Harness& harness, int64_t tokens) {
  std::vector<int32_t> ids(tokens);
  for (int64_t token = 0; token < tokens; ++token) {
    ids[token] = static_cast<int32_t>((token + 1) % (kAdapters + 1)) - 1;
  }
  return {harness.upload(ids)};
}

}  // namespace

Probe lora_shrink_probe(const LoraTable& table, int64_t segment, const Operand& input, int64_t tokens) {
  const auto run = [=](Harness& harness) {
    const LoraTable random = random_table(harness, table, input.cols, /*outputs=*/0);
    const RowAdapters adapters = mixed_adapters(harness, tokens);
    const Tensor values = harness.random(tokens, input);
    const std::vector<float> zeros(tokens * table.inner_width());
    const Tensor inner = harness.tensor_of(zeros, Operand::floats(table.inner_width()));
    const Tensor sums = {harness.upload(std::vector<double>(zeros.size())), tokens, inner.cols, inner.cols,
                         DType::f64};
    harness.run([&](int) {
      const bool is_exact = segment > 0 && !harness.is_oracle();
      harness->lora_shrink(random, adapters, is_exact ? segment : 0, values, is_exact ? sums : inner);
      if (is_exact) harness->round_sums(sums, inner);
    });
    harness.read(inner, Operand().tolerance());
  };
  return {fmt::format("LoRA's A of {} x rank {} by {}, {}", table.parts, table.max_rank, input.describe(),
                      counted(tokens, "token")),
          run};
}

Probe lora_expand_probe(const LoraTable& table, const Operand& output) {
  constexpr int64_t kTokens = 4;
  const auto run = [=](Harness& harness) {
    const LoraTable random = random_table(harness, table, /*inputs=*/1, output.cols);
    const RowAdapters adapters = mixed_adapters(harness, kTokens);
    const Tensor inner = harness.random(kTokens, Operand::floats(table.inner_width()));
    const Tensor sums = harness.random(kTokens, output);
    harness.run([&](int) { harness->lora_expand(random, adapters, inner, sums); });
    harness.read(sums, output.tolerance());
  };
  return {fmt::format("LoRA's B of {} x rank {} into {}", table.parts, table.max_rank, output.describe()),
          run};
}

}  // namespace shoal::check
