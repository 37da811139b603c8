// Norms, and the residual addition before one. A block takes each run of values.

#include "device/cuda/kernels/packs.cuh"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 1024;

// Every pass gives a thread the same columns, so it reads back only what it wrote itself.
template <int kCount>
__global__ void __launch_bounds__(kThreads)
    norm_kernel(Tensor addend, Tensor sum, Normalization norm, Tensor output) {
  let_next_kernel_start();
  auto& partial = shared_memory<PerWarp<float>>();
  const int64_t row = blockIdx.x;
  const int64_t start = blockIdx.y * norm.width;
  const auto for_each_pack = [&](auto visit) {
    for (int i = thread_index() * kCount; i < norm.width; i += thread_count() * kCount) {
      visit(i, load_pack<kCount>(sum, row, start + i));
    }
  };
  const auto mean_of = [&](float mine) {
    return reduce_block<Sum>(mine, partial) / static_cast<float>(norm.width);
  };

  if (const int first = thread_index() * kCount; first < norm.width) prefetch(norm.weight + first);
  wait_for_previous_kernel();
  float total = 0;
  float squares = 0;
  for_each_pack([&](int i, Pack<kCount> values) {
    if (addend.data != nullptr) {
      const Pack<kCount> added = load_pack<kCount>(addend, row, start + i);
      for (int j = 0; j < kCount; ++j) values[j] += added[j];
      store_pack<kCount>(sum, row, start + i, values);
    }
    for (const float value : values) {
      total += value;
      squares += value * value;
    }
  });

  float mean = 0;
  if (norm.kind == Normalization::layer) {
    // Subtracting the mean's square afterwards would cancel badly.
    mean = mean_of(total);
    squares = 0;
    for_each_pack([&](int /*i*/, const Pack<kCount>& values) {
      for (const float value : values) squares += (value - mean) * (value - mean);
    });
  }
  const float scale = 1 / sqrtf(mean_of(squares) + norm.epsilon);

  for_each_pack([&](int i, Pack<kCount> values) {
    const Pack<kCount> weights = load_pack<kCount>(repeated(norm.weight, norm.width), 0, i);
    const Pack<kCount> biases =
        norm.bias == nullptr ? Pack<kCount>() : load_pack<kCount>(repeated(norm.bias, norm.width), 0, i);
    for (int j = 0; j < kCount; ++j) values[j] = ((values[j] - mean) * scale * weights[j]) + biases[j];
    store_pack<kCount>(output, row, start + i, values);
  });
}

template <int kCount>
void launch_norm(const Queue& queue, Tensor addend, Tensor sum, const Normalization& norm, Tensor output) {
  launch<norm_kernel<kCount>, PerWarp<float>>(
      queue, {.x = sum.rows, .y = sum.cols / norm.width, .may_start_early = true},
      threads_for(norm.width / kCount, kThreads), addend, sum, norm, output);
}

__global__ void __launch_bounds__(kThreads) sum_squares_kernel(Tensor values, Tensor squares) {
  float mine = 0;
  const Range run = deal(values.cols, squares.cols, blockIdx.y);
  for (int64_t i = run.begin + thread_index(); i < run.end; i += thread_count()) {
    const float value = load(values, blockIdx.x, i);
    mine += value * value;
  }
  const float total = reduce_block<Sum>(mine, shared_memory<PerWarp<float>>());
  if (thread_index() == 0) store(squares, blockIdx.x, blockIdx.y, total);
}

__global__ void __launch_bounds__(kThreads)
    normalize_by_kernel(Normalization norm, Tensor squares, Tensor values) {
  float total = 0;
  for (int64_t run = 0; run < squares.cols; ++run) total += load(squares, blockIdx.x, run);
  const float scale = 1 / sqrtf((total / static_cast<float>(norm.width)) + norm.epsilon);
  for (int64_t i = thread_index(); i < values.cols; i += thread_count()) {
    store(values, blockIdx.x, i, load(values, blockIdx.x, i) * scale * norm.weight[i]);
  }
}

}  // namespace

void sum_squares(const Queue& queue, Tensor values, Tensor squares) {
  if (squares.empty()) return;
  launch<sum_squares_kernel, PerWarp<float>>(queue, {squares.rows, squares.cols},
                                             threads_for(values.cols / squares.cols / 4, kThreads), values,
                                             squares);
}

void normalize_by(const Queue& queue, const Normalization& norm, Tensor squares, Tensor values) {
  launch<normalize_by_kernel>(queue, {values.rows}, threads_for(values.cols / 4, kThreads), norm, squares,
                              values);
}

void add_and_normalize(const Queue& queue, Tensor addend, Tensor sum, const Normalization& norm,
                       Tensor output) {
  if (moves_packs(queue, addend, sum, output, repeated(norm.weight, norm.width),
                  repeated(norm.bias, norm.width))) {
    launch_norm<kPackValues>(queue, addend, sum, norm, output);
  } else {
    launch_norm<1>(queue, addend, sum, norm, output);
  }
}

}  // namespace shoal::cuda
