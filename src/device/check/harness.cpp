#include "device/check/harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace shoal::check {
namespace {

constexpr std::byte kNanByte{0xFF};
constexpr int64_t kAlignedValues = 8;
constexpr int kTimedTurns = 8;
constexpr int kTimedLaunches = 3;

// A run of one list, so that a large tensor costs no more than its copy.
std::span<const float> random_run(uint64_t key, int64_t count, std::vector<float>& pool) {
  constexpr int64_t kStarts = 1 << 16;
  while (std::ssize(pool) < kStarts + count) {
    pool.push_back(static_cast<float>(static_cast<int8_t>(random_bits(0, pool.size()))) / 128);
  }
  return std::span(pool).subspan(key % kStarts, count);
}

double root_mean_square(std::span<const float> values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

}  // namespace

Operand Operand::of(const Tensor& tensor) {
  return {tensor.cols, tensor.dtype,
          reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 && tensor.stride % kAlignedValues == 0};
}

std::string Operand::describe() const {
  return fmt::format("{} {}{}", cols, name_of(dtype), is_aligned ? "" : " unaligned");
}

void Readings::add(double value, double tolerance) {
  values.push_back(static_cast<float>(value));
  tolerances.push_back(std::isfinite(value) ? static_cast<float>(tolerance) : 0);
}

void Harness::begin(Mode mode) {
  mode_ = mode;
  used_buffers_ = 0;
  random_tensors_ = 0;
  readings_ = {};
}

void* Harness::upload_bytes(std::span<const std::byte> bytes) {
  if (used_buffers_ == buffers_.size()) buffers_.emplace_back();
  Memory& buffer = buffers_[used_buffers_++];
  if (const int64_t size = std::max<int64_t>(std::ssize(bytes), 1); buffer.size() < size) {
    buffer = {};
    buffer = is_oracle() ? device_.allocate(size) : gpu_->allocate_briefly(size);
  }
  device_.upload(bytes, buffer.data());
  return buffer.data();
}

Tensor Harness::tensor_of(int64_t rows, const Operand& operand,
                          const std::function<std::span<const float>(int64_t)>& values_of) {
  const DType dtype = is_oracle() && operand.dtype == DType::bf16 ? DType::f32 : operand.dtype;
  const int64_t stride = round_up(operand.cols + 1, kAlignedValues) + (operand.is_aligned ? 0 : 1);
  // With a row to spare, which nothing may write.
  staged_.assign((rows + 1) * stride * size_of(dtype), kNanByte);
  for (int64_t row = 0; row < rows && values_of; ++row) {
    narrow(values_of(row), dtype, &staged_[row * stride * size_of(dtype)]);
  }
  return {upload_bytes(staged_), rows, operand.cols, stride, dtype};
}

Tensor Harness::random(int64_t rows, const Operand& operand) {
  const uint64_t key = random_bits(1, random_tensors_++);
  return tensor_of(rows, operand, [&](int64_t row) {
    return random_run(random_bits(key, row), operand.cols, random_pool_);
  });
}

Tensor Harness::poisoned(int64_t rows, const Operand& operand) { return tensor_of(rows, operand, nullptr); }

Tensor Harness::tensor_of(std::span<const float> values, const Operand& operand) {
  return tensor_of(std::ssize(values) / operand.cols, operand,
                   [&](int64_t row) { return values.subspan(row * operand.cols, operand.cols); });
}

void Harness::run(const std::function<void(int)>& operations) {
  if (mode_ != Mode::graph) operations(0);
  if (mode_ == Mode::graph) gpu_->time_as_graph([&] { operations(0); }, 1);
  if (mode_ != Mode::timed) return;
  const auto all_turns = [&] {
    for (int turn = 0; turn < kTimedTurns; ++turn) operations(turn);
  };
  seconds_ = gpu_->time_as_graph(all_turns, kTimedLaunches) / kTimedTurns;
}

void Harness::read(const Tensor& tensor, double tolerance, int64_t compared_rows, int64_t compared_cols) {
  if (mode_ == Mode::timed) return;
  const int64_t row_bytes = tensor.stride * size_of(tensor.dtype);
  const std::vector<std::byte> bytes =
      download(static_cast<const std::byte*>(tensor.data), (tensor.rows + 1) * row_bytes);
  const int64_t cols = std::min(tensor.cols, compared_cols);
  std::vector<float>& values = readings_.values;
  values.reserve(values.size() + (tensor.rows * cols));
  for (int64_t row = 0; row <= tensor.rows; ++row) {
    const std::span stored = std::span(bytes).subspan(row * row_bytes, row_bytes);
    const std::span guard = stored.subspan(row < tensor.rows ? tensor.cols * size_of(tensor.dtype) : 0);
    if (std::ranges::count(guard, kNanByte) != std::ssize(guard)) readings_.has_overrun = true;
    if (row >= std::min(tensor.rows, compared_rows)) continue;

    values.resize(values.size() + cols);
    const std::span added = std::span(values).last(cols);
    widen(tensor.dtype, stored.data(), added);
    if (!is_oracle()) continue;
    const double usual = root_mean_square(added);
    for (const float value : added) {
      readings_.tolerances.push_back(
          std::isfinite(value) ? static_cast<float>(tolerance * (std::abs(value) + usual)) : 0);
    }
  }
}

}  // namespace shoal::check
