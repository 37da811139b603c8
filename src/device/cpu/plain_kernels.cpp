#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <vector>

#include "device/cpu/kernels.h"

namespace shoal::cpu {
namespace {

void multiply(const Matmul& matmul, Range rows) {
  std::vector<float> weights(matmul.piece->width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    decode_row(*matmul.piece, row, weights.data());
    for (int64_t token = 0; token < matmul.input.rows; ++token) {
      const float* input = matmul.input.row(token);
      double sum = 0;
      for (int64_t index = 0; index < matmul.segment_count; ++index) {
        const Range columns = matmul.segment(index);
        double term = 0;
        for (int64_t i = columns.begin; i < columns.end; ++i) term += double{weights[i]} * input[i];
        sum += matmul.is_exact() ? on_grid(term) : term;
      }
      if (matmul.is_exact()) {
        matmul.store_exact(token, row, sum);
      } else {
        matmul.store(token, row, static_cast<float>(sum));
      }
    }
  }
}

void add_lora(const Tensor& b, const Tensor& inner, const Tensor& output) {
  for (int64_t token = 0; token < output.rows; ++token) {
    for (int64_t column = 0; column < output.cols; ++column) {
      double sum = 0;
      for (int64_t r = 0; r < inner.cols; ++r) {
        float factor = 0;
        widen(b.dtype, b.address((column / kLoraTileOutputs * inner.cols) + r, column % kLoraTileOutputs),
              {&factor, 1});
        sum += double{factor} * inner.row(token)[r];
      }
      output.row(token)[column] += static_cast<float>(sum);
    }
  }
}

std::byte* value_address(const HeadPages& head, int64_t slot, int64_t i) {
  const int64_t element = (slot % kPageTokens * head.size) + i;
  return head.values<std::byte>(slot / kPageTokens) + (element * size_of(head.dtype));
}

std::byte* key_address(const HeadPages& head, int64_t slot, int64_t i) {
  const int64_t element = (kPageTokens * head.size) + (i * kPageTokens) + (slot % kPageTokens);
  return head.values<std::byte>(slot / kPageTokens) + (element * size_of(head.dtype));
}

void store_key_value(const HeadPages& head, int64_t slot, const float* key, const float* value) {
  const auto store = [&](float number, std::byte* address) {
    if (head.dtype == DType::f16) number = std::clamp(number, -kMaxFloat16, kMaxFloat16);
    narrow({&number, 1}, head.dtype, address);
  };
  for (int64_t i = 0; i < head.size; ++i) {
    store(key[i], key_address(head, slot, i));
    store(value[i], value_address(head, slot, i));
  }
}

float log_sum_exp(const float* values, int64_t count) {
  float peak = std::numeric_limits<float>::lowest();
  for (int64_t i = 0; i < count; ++i) peak = std::max(peak, values[i]);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(double{values[i]} - peak);
  return static_cast<float>(peak + std::log(sum));
}

void attend_row(const AttentionTile& tile, const AttentionTile::Row& row) {
  const HeadPages& head = tile.head;
  const auto load = [&](auto address_of, int64_t position, int64_t i) {
    const int64_t slot = (tile.pages[position / kPageTokens] * kPageTokens) + (position % kPageTokens);
    float number = 0;
    widen(head.dtype, address_of(head, slot, i), {&number, 1});
    return double{number};
  };
  std::vector<float> weights;
  for (int64_t position = row.visible.begin; position < row.visible.end; ++position) {
    double score = 0;
    for (int64_t i = 0; i < head.size; ++i) score += row.query[i] * load(key_address, position, i);
    weights.push_back(row.sees(position) ? static_cast<float>(score * tile.score_scale)
                                         : -std::numeric_limits<float>::infinity());
  }
  weights.push_back(row.sink);
  const float total = log_sum_exp(weights.data(), std::ssize(weights));
  weights.pop_back();
  for (float& weight : weights) weight = std::exp(weight - total);
  for (int64_t i = 0; i < head.size; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < std::ssize(weights); ++j) {
      sum += weights[j] * load(value_address, row.visible.begin + j, i);
    }
    row.output[i] = static_cast<float>(sum);
  }
}

void attend(const AttentionTile& tile) {
  for (int64_t row = 0; row < tile.row_count; ++row) attend_row(tile, tile.rows[row]);
}

std::vector<double> of_length_one(const float* values, int64_t count) {
  const double length = std::sqrt(std::inner_product(values, values + count, values, double{kDeltaEpsilon}));
  std::vector<double> unit(values, values + count);
  for (double& value : unit) value /= length;
  return unit;
}

void delta_rule(const DeltaRun& run) {
  const Tensor& state = run.state;
  for (int64_t token = 0; token < run.output.rows; ++token) {
    const std::vector<double> query = of_length_one(run.inputs.queries.row(token), state.rows);
    const std::vector<double> key = of_length_one(run.inputs.keys.row(token), state.rows);
    const double decay = run.decay(token);
    for (int64_t j = 0; j < state.cols; ++j) {
      double recalled = 0;
      for (int64_t i = 0; i < state.rows; ++i) recalled += decay * state.row(i)[j] * key[i];
      const double delta = run.beta(token) * (run.inputs.values.row(token)[j] - recalled);
      double read = 0;
      for (int64_t i = 0; i < state.rows; ++i) {
        state.row(i)[j] = static_cast<float>((decay * state.row(i)[j]) + (key[i] * delta));
        read += state.row(i)[j] * query[i];
      }
      run.output.row(token)[j] = static_cast<float>(read / std::sqrt(state.rows));
    }
  }
}

void normalize(const Normalization& norm, const float* input, float* output) {
  const auto width = static_cast<double>(norm.width);
  double mean = 0;
  if (norm.kind == Normalization::layer) {
    for (int64_t i = 0; i < norm.width; ++i) mean += input[i] / width;
  }
  double variance = 0;
  for (int64_t i = 0; i < norm.width; ++i) variance += (input[i] - mean) * (input[i] - mean) / width;
  for (int64_t i = 0; i < norm.width; ++i) {
    const double scaled = (input[i] - mean) / std::sqrt(variance + norm.epsilon) * norm.weight[i];
    output[i] = static_cast<float>(norm.bias != nullptr ? scaled + norm.bias[i] : scaled);
  }
}

double activation_of(Activation activation, double x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::sigmoid) return 1 / (1 + std::exp(-x));
  if (activation == Activation::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation == Activation::quick_gelu) return x / (1 + std::exp(-1.702 * x));
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) / 2;
}

void activate(Activation activation, const float* input, const float* factor, float* output, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    output[i] = static_cast<float>(activation_of(activation, input[i]) * (factor != nullptr ? factor[i] : 1));
  }
}

}  // namespace

Kernels plain_kernels() {
  const MatmulKernel matmul = {.multiply = multiply};
  return {.instruction_set = "plain",
          .quantized = matmul,
          .dense = matmul,
          .in_float32 = matmul,
          .narrow_dense = matmul,
          .narrow_bytes = matmul,
          .add_lora = add_lora,
          .store_key_value = store_key_value,
          .attend = attend,
          .attend_wide = attend,
          .delta_rule = delta_rule,
          .normalize = normalize,
          .activate = activate,
          .log_sum_exp = log_sum_exp};
}

}  // namespace shoal::cpu
