#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/units.h"
#include "device/cpu/attention.h"
#include "device/cpu/context.h"
#include "device/cpu/experts.h"
#include "device/cpu/linear.h"
#include "device/cpu/logits.h"
#include "device/cpu/lora.h"
#include "device/cpu/recurrence.h"

namespace shoal::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(Context context) : context_(std::move(context)) {}

  std::string description() const override {
    return fmt::format("a CPU ({}, {})", context_.kernels.instruction_set,
                       counted(context_.threads, "thread"));
  }
  DType activation_dtype() const override { return DType::f32; }
  DType cache_dtype() const override {
    return context_.precision == Precision::f32 ? DType::f32 : DType::f16;
  }

  bool is_reproducible() const override { return context_.is_reproducible; }

  Memory allocate(int64_t bytes) override { return Memory::reserve(bytes); }
  std::unique_ptr<Weight> place(Matrix matrix) override {
    return std::make_unique<CpuWeight>(context_, std::move(matrix));
  }
  void upload(std::span<const std::byte> source, void* destination) override {
    std::ranges::copy(source, static_cast<std::byte*>(destination));
  }
  void download(const void* source, std::span<std::byte> destination) override {
    std::copy_n(static_cast<const std::byte*>(source), destination.size(), destination.begin());
  }
  void copy(const void* source, int64_t bytes, void* destination) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes, static_cast<std::byte*>(destination));
  }
  void finish() override {}

  void linear(const Weight& weight, const float* bias, Tensor input, Tensor output) override {
    cpu::linear(context_, static_cast<const CpuWeight&>(weight), bias, /*segment=*/0, input, output);
  }
  void linear_exactly(const Weight& weight, const float* bias, int64_t segment, Tensor input,
                      Tensor sums) override {
    cpu::linear(context_, static_cast<const CpuWeight&>(weight), bias, segment, input, sums);
  }
  void round_sums(Tensor sums, Tensor output) override {
    for_each_row(sums, [&](int64_t row) {
      const auto* exact = static_cast<const double*>(sums.address(row, 0));
      std::transform(exact, exact + sums.cols, output.row(row),
                     [](double sum) { return static_cast<float>(sum); });
    });
  }
  void lora_shrink(const LoraTable& table, const RowAdapters& adapters, int64_t segment, Tensor input,
                   Tensor inner) override {
    cpu::lora_shrink(context_, table, adapters, segment, input, inner);
  }
  void lora_expand(const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                   Tensor output) override {
    cpu::lora_expand(context_, table, adapters, inner, output);
  }
  void adapted_linear(const Weight& weight, const float* bias, const LoraUse& lora, Tensor input,
                      Tensor output) override {
    cpu::adapted_linear(context_, static_cast<const CpuWeight&>(weight), bias, lora, input, output);
  }
  void gather_columns(Tensor input, const int32_t* columns, Tensor output) override {
    for_each_row(output, [&](int64_t row) {
      std::transform(columns, columns + output.cols, output.row(row),
                     [values = input.row(row)](int32_t column) { return column < 0 ? 0 : values[column]; });
    });
  }
  void add_embeddings(const Weight& table, int64_t first_id, const int32_t* ids, float scale,
                      Tensor output) override {
    cpu::add_embeddings(context_, static_cast<const CpuWeight&>(table), first_id, ids, scale, output);
  }

  void route(const Router& router, Tensor logits, const Routes& routes, ExpertLoad* load) override {
    cpu::route(context_, router, logits, routes, *load);
  }
  void expert_linear(const ExpertProjection& projection, const Routes& routes, Tensor input,
                     Tensor output) override {
    cpu::expert_linear(context_, projection, routes, input, output);
  }
  void combine_experts(const Routes& routes, Tensor rows, bool accumulates, Tensor sums) override {
    cpu::combine_experts(context_, routes, rows, accumulates, sums);
  }

  void zero(Tensor tensor) override {
    for_each_row(tensor, [&](int64_t row) { std::fill_n(tensor.row(row), tensor.cols, 0); });
  }
  void add_rows(Tensor source, const int32_t* rows, float scale, Tensor sum) override {
    for_each_row(sum, [&](int64_t row) {
      const int64_t chosen = rows != nullptr ? rows[row] : row;
      if (chosen >= 0) add_scaled(source.row(chosen), scale, sum.row(row), sum.cols);
    });
  }
  void normalize(const Normalization& norm, Tensor input, Tensor output) override {
    for_each_row(input, [&](int64_t row) { normalize_row(norm, input, row, output); });
  }
  void add_and_normalize(Tensor addend, Tensor sum, const Normalization& norm, Tensor output) override {
    for_each_row(sum, [&](int64_t row) {
      add_scaled(addend.row(row), 1, sum.row(row), sum.cols);
      normalize_row(norm, sum, row, output);
    });
  }
  void sum_squares(Tensor values, Tensor squares) override {
    for_each_row(values, [&](int64_t row) {
      for (int64_t run = 0; run < squares.cols; ++run) {
        const Range columns = deal(values.cols, squares.cols, run);
        const float* first = values.row(row) + columns.begin;
        squares.row(row)[run] = std::inner_product(first, first + columns.size(), first, 0.0F);
      }
    });
  }
  void normalize_by(const Normalization& norm, Tensor squares, Tensor values) override {
    for_each_row(values, [&](int64_t row) {
      const float total = std::accumulate(squares.row(row), squares.row(row) + squares.cols, 0.0F);
      const float mean = total / static_cast<float>(norm.width);
      multiply(norm.weight, 1 / std::sqrt(mean + norm.epsilon), values.row(row), values.cols);
    });
  }
  void scale_columns(const float* factors, Tensor values) override {
    for_each_row(values, [&](int64_t row) { multiply(factors, 1, values.row(row), values.cols); });
  }
  void activate(Activation activation, Tensor values) override {
    for_each_row(values, [&](int64_t row) {
      context_.kernels.activate(activation, values.row(row), nullptr, values.row(row), values.cols);
    });
  }
  void gate(const Gating& gating, Tensor gate, Tensor values) override {
    for_each_row(values, [&](int64_t row) {
      context_.kernels.gate(gating, gate.row(row), values.row(row), values.cols);
    });
  }
  void gate_rows(Tensor logits, Tensor values) override {
    for_each_row(values, [&](int64_t row) {
      const float factor = 1 / (1 + std::exp(-*logits.row(row)));
      for (float& value : std::span(values.row(row), values.cols)) value *= factor;
    });
  }
  void soft_cap(float limit, Tensor values) override {
    for_each_row(values, [&](int64_t row) {
      for (float& value : std::span(values.row(row), values.cols)) value = limit * std::tanh(value / limit);
    });
  }

  void rotary_angles(const RotaryTable& table, const RotaryPosition* positions, Tensor angles) override {
    const int64_t half = angles.cols / 2;
    for_each_row(angles, [&](int64_t row) {
      for (int64_t i = 0; i < half; ++i) {
        const float angle = table.angle_of(i, positions[row]);
        angles.row(row)[i] = table.amplitude * std::cos(angle);
        angles.row(row)[half + i] = table.amplitude * std::sin(angle);
      }
    });
  }
  void rotate(Tensor angles, Pairing pairing, Tensor heads) override {
    const auto rotate_one =
        pairing == Pairing::halves ? rotate_head<Pairing::halves> : rotate_head<Pairing::neighbours>;
    for_each_row(heads, [&](int64_t row) {
      for (int64_t start = 0; start < heads.cols; start += angles.cols) {
        rotate_one(angles.row(row), angles.cols / 2, heads.row(row) + start);
      }
    });
  }
  void rotate_and_cache(const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                        const int32_t* slots, const KvCache& cache) override {
    for_each_row(projected.queries, [&](int64_t row) {
      for (const Tensor& rotated : {projected.queries, projected.keys}) {
        for (int64_t start = 0; start < rotated.cols; start += heads.size) {
          rotate_head<Pairing::halves>(angles.row(row), angles.cols / 2, rotated.row(row) + start);
        }
      }
    });
    write_cache(context_, heads, projected.keys, projected.values, slots, cache);
  }
  void attend_cached(const Heads& heads, int64_t window, const PagedBatch& batch, const KvCache& cache,
                     Tensor queries, Tensor output) override {
    cpu::attend_cached(context_, heads, window, batch, cache, queries, output);
  }
  void attend(const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
              Tensor output) override {
    cpu::attend(context_, heads, groups, queries, keys, values, output);
  }

  void convolve(const Convolution& convolution, const PagedBatch& batch, Tensor states, Tensor input,
                Tensor output) override {
    cpu::convolve(context_, convolution, batch, states, input, output);
  }
  void delta_rule(const DeltaHeads& heads, const PagedBatch& batch, Tensor states, const DeltaInputs& inputs,
                  Tensor output) override {
    cpu::delta_rule(context_, heads, batch, states, inputs, output);
  }

  void record_tokens(const int32_t* ids, const int32_t* slots, int64_t count, int32_t* tokens) override {
    for (int64_t i = 0; i < count; ++i) {
      if (slots[i] >= 0) tokens[slots[i]] = std::max(ids[i], ~ids[i]);
    }
  }
  void summarize_logits(Tensor logits, int64_t first_token, const int32_t* known_tokens,
                        LogitSummary* summaries, int64_t count, Candidate* candidates) override {
    for_each_row(logits, [&](int64_t index) {
      const LogitRow row = logit_row(logits, index, first_token);
      find_best(row, std::span(candidates + (index * count), count));
      summaries[index] = {context_.kernels.log_sum_exp(logits.row(index), logits.cols),
                          row.logit_of(known_tokens[index])};
    });
  }
  void adjust_logits(Tensor logits, int64_t first_token, const AdjustedRows& rows, Tensor adjusted) override {
    for_each_row(logits, [&](int64_t index) {
      std::copy_n(logits.row(index), logits.cols, adjusted.row(index));
      adjust_row(logit_row(adjusted, index, first_token), rows.rows[index], rows);
    });
  }
  void list_contenders(Tensor logits, Tensor adjusted, int64_t first_token, const Draw* draws, int64_t count,
                       Contender* contenders) override {
    for_each_row(logits, [&](int64_t index) {
      cpu::list_contenders(logit_row(logits, index, first_token), logit_row(adjusted, index, first_token),
                           draws[index], std::span(contenders + (index * count), count));
    });
  }
  void measure_leads(Tensor adjusted, int64_t first_token, const LeadQuery* queries, int64_t count,
                     Lead* leads) override {
    context_.for_each(count, count * adjusted.cols, [&](int64_t index) {
      leads[index] = measure_lead(logit_row(adjusted, queries[index].row, first_token), queries[index]);
    });
  }
  void log_sum_exps(Tensor logits, int64_t segment, Tensor totals) override {
    context_.for_each(totals.rows * totals.cols, logits.rows * logits.cols, [&](int64_t task) {
      const int64_t row = task / totals.cols;
      const Range run = nth_run(task % totals.cols, segment, logits.cols);
      totals.row(row)[task % totals.cols] =
          run.empty() ? kNoLogit : context_.kernels.log_sum_exp(logits.row(row) + run.begin, run.size());
    });
  }

 private:
  template <typename Task>
  void for_each_row(const Tensor& tensor, const Task& task) const {
    context_.for_each(tensor.rows, tensor.rows * tensor.cols, task);
  }

  void normalize_row(const Normalization& norm, const Tensor& input, int64_t row,
                     const Tensor& output) const {
    for (int64_t i = 0; i < input.cols; i += norm.width) {
      context_.kernels.normalize(norm, input.row(row) + i, output.row(row) + i);
    }
  }

  static LogitRow logit_row(const Tensor& logits, int64_t index, int64_t first_token) {
    return {std::span(logits.row(index), logits.cols), first_token};
  }

  static void add_scaled(const float* addend, float scale, float* sum, int64_t count) {
    for (int64_t i = 0; i < count; ++i) sum[i] += scale * addend[i];
  }

  static void multiply(const float* factors, float scale, float* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) values[i] *= scale * factors[i];
  }

  template <Pairing kPairing>
  static void rotate_head(const float* __restrict angles, int64_t half, float* __restrict head) {
    for (int64_t i = 0; i < half; ++i) {
      float& first = head[kPairing == Pairing::halves ? i : 2 * i];
      float& second = head[kPairing == Pairing::halves ? half + i : (2 * i) + 1];
      const float turned = (first * angles[i]) - (second * angles[half + i]);
      second = (second * angles[i]) + (first * angles[half + i]);
      first = turned;
    }
  }

  Context context_;
};

}  // namespace
}  // namespace shoal::cpu

std::unique_ptr<shoal::Device> shoal::make_cpu_device(const DeviceOptions& options, cpu::Kernels kernels) {
  return std::make_unique<cpu::CpuDevice>(cpu::Context{options, std::move(kernels)});
}
