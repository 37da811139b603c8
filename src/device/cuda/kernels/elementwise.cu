// Operations in which each value of the output depends on values of one column.

#include "device/cuda/kernels/packs.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 256;

// target[row] = operation(source[the operation's choice of row], target[row])
template <int kCount, typename Operation>
__global__ void __launch_bounds__(kThreads)
    combine_kernel(Operation operation, Tensor source, Tensor target) {
  const int64_t row = blockIdx.x;
  const int64_t column = ((int64_t{blockIdx.y} * thread_count()) + thread_index()) * kCount;
  const int64_t source_row = operation.source_row(row, source);
  if (column >= target.cols || source_row < 0) return;
  const Pack<kCount> sources =
      source.data == nullptr ? Pack<kCount>() : load_pack<kCount>(source, source_row, column);
  Pack<kCount> values = Operation::kReadsTarget ? load_pack<kCount>(target, row, column) : Pack<kCount>();
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = operation(sources[i], values[i]);
  store_pack<kCount>(target, row, column, values);
}

template <int kCount, typename Operation>
void launch_combine(const Queue& queue, const Operation& operation, Tensor source, Tensor target) {
  const int64_t packs = target.cols / kCount;
  launch<combine_kernel<kCount, Operation>>(queue, {target.rows, ceil_div(packs, kThreads)},
                                            threads_for(packs, kThreads), operation, source, target);
}

// A source without data reads as zeros.
template <typename Operation>
void combine(const Queue& queue, const Operation& operation, Tensor source, Tensor target) {
  if (moves_packs(queue, source, target)) {
    launch_combine<kPackValues>(queue, operation, source, target);
  } else {
    launch_combine<1>(queue, operation, source, target);
  }
}

struct RowByRow {
  static constexpr bool kReadsTarget = true;
  __device__ static int64_t source_row(int64_t row, const Tensor& /*source*/) { return row; }
};

struct Copy : RowByRow {
  static constexpr bool kReadsTarget = false;
  __device__ float operator()(float source, float /*target*/) const { return source; }
};

struct AddRows {
  static constexpr bool kReadsTarget = true;
  // Negative leaves the row alone.
  __device__ int64_t source_row(int64_t row, const Tensor& source) const {
    const int64_t chosen = ids == nullptr ? row : ids[row] - first_id;
    return chosen < source.rows ? chosen : -1;
  }
  __device__ float operator()(float source, float target) const { return target + (scale * source); }

  const int32_t* ids;
  int64_t first_id;
  float scale;
};

struct Multiply : RowByRow {
  __device__ float operator()(float factor, float target) const { return factor * target; }
};

struct Activate : RowByRow {
  __device__ float operator()(float /*source*/, float x) const {
    constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
    constexpr float kRootOfHalf = 0.7071067812F;
    if (activation == Activation::gelu) return x * erfcf(-x * kRootOfHalf) / 2;
    float slope = activation == Activation::quick_gelu ? 1.702F : 1;
    if (activation == Activation::gelu_tanh) slope = kTwiceRootOfTwoOverPi * (1 + (0.044715F * x * x));
    return (activation == Activation::sigmoid ? 1 : x) / (1 + expf(-x * slope));
  }

  Activation activation;
};

struct ApplyGate : RowByRow {
  __device__ float operator()(float gate, float target) const {
    return activation(0, clamp.of_gate(gate)) * clamp.of_value(target);
  }

  Activate activation;
  GateClamp clamp;
};

struct GateRow : RowByRow {
  __device__ float operator()(float /*source*/, float x) const {
    return x / (1 + expf(-load(logits, blockIdx.x, 0)));
  }

  Tensor logits;
};

struct SoftCap : RowByRow {
  __device__ float operator()(float /*source*/, float x) const { return limit * tanhf(x / limit); }

  float limit;
};

__global__ void __launch_bounds__(kThreads)
    gather_columns_kernel(Tensor input, const int32_t* columns, Tensor output) {
  const int64_t column = (int64_t{blockIdx.y} * kThreads) + thread_index();
  if (column >= output.cols) return;
  const int32_t source = columns[column];
  store(output, blockIdx.x, column, source < 0 ? 0 : load(input, blockIdx.x, source));
}

}  // namespace

void gather_columns(const Queue& queue, Tensor input, const int32_t* columns, Tensor output) {
  launch<gather_columns_kernel>(queue, {output.rows, ceil_div(output.cols, kThreads)}, kThreads, input,
                                columns, output);
}

void fill_rows(const Queue& queue, const float* values, Tensor output) {
  combine(queue, Copy(), repeated(values, output.cols), output);
}

void copy_rows(const Queue& queue, Tensor source, Tensor destination) {
  combine(queue, Copy(), source, destination);
}

void add_rows(const Queue& queue, Tensor source, const int32_t* ids, int64_t first_id, float scale,
              Tensor sum) {
  combine(queue, AddRows{ids, first_id, scale}, source, sum);
}

void scale_columns(const Queue& queue, const float* factors, Tensor values) {
  combine(queue, Multiply(), repeated(factors, values.cols), values);
}

void activate(const Queue& queue, Activation activation, Tensor values) {
  combine(queue, Activate{{}, activation}, Tensor(), values);
}

void gate(const Queue& queue, const Gating& gating, Tensor gate, Tensor values) {
  combine(queue, ApplyGate{{}, {{}, gating.activation}, gating.clamp}, gate, values);
}

void gate_rows(const Queue& queue, Tensor logits, Tensor values) {
  combine(queue, GateRow{{}, logits}, Tensor(), values);
}

void soft_cap(const Queue& queue, float limit, Tensor values) {
  combine(queue, SoftCap{{}, limit}, Tensor(), values);
}

}  // namespace shoal::cuda
