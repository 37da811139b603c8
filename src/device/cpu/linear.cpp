#include "device/cpu/linear.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"

namespace shoal::cpu {
namespace {

const MatmulKernel& kernel_for(const Context& context, const Weight& weight, const MatrixPiece& piece,
                               int64_t tokens) {
  const Kernels& kernels = context.kernels;
  const bool is_fast = context.precision == Precision::fast;
  if (piece.bits() == 4) {
    const bool is_tiny = weight.outputs() * weight.inputs() <= kernels.max_unrounded_weights;
    return is_fast && (context.is_reproducible || !is_tiny) ? kernels.quantized : kernels.in_float32;
  }
  const MatmulKernel& general = is_fast ? kernels.dense : kernels.in_float32;
  if (context.is_reproducible) return general;
  const MatmulKernel& narrow = piece.quantized ? kernels.narrow_bytes : kernels.narrow_dense;
  // Draft tokens must not change the arithmetic of the completion that they speed up.
  const bool is_narrow = tokens <= context.decode_tokens || narrow.cost.of(tokens) <= general.cost.of(tokens);
  return is_narrow ? narrow : general;
}

bool take_the_same_input(const MatrixPiece& a, const MatrixPiece& b) {
  if (a.lead != b.lead || a.width != b.width) return false;
  if (!a.quantized || !b.quantized) return !a.quantized && !b.quantized;
  return a.quantized->codes == b.quantized->codes &&
         span_of(a.quantized->span) == span_of(b.quantized->span) &&
         a.quantized->codebook == b.quantized->codebook;
}

// The pieces from `first` on that take the same input.
Range run_from(const CpuWeight& weight, int64_t first) {
  Range run = {first, first + 1};
  while (run.end < std::ssize(weight.pieces) &&
         take_the_same_input(weight.pieces[first], weight.pieces[run.end])) {
    ++run.end;
  }
  return run;
}

int64_t padded_values(const MatrixPiece& piece, Tensor input) {
  return piece.width == input.cols ? 0 : input.rows * piece.width;
}

Tensor padded_for(const MatrixPiece& piece, Tensor input, float* buffer) {
  if (piece.width == input.cols) return input;
  const Tensor padded = Tensor::of(buffer, input.rows, piece.width);
  for (int64_t token = 0; token < input.rows; ++token) {
    std::fill_n(padded.row(token), piece.width, 0);
    std::copy_n(input.row(token), input.cols, padded.row(token) + piece.lead);
  }
  return padded;
}

void pack_input(Context& context, const MatmulKernel& kernel, Matmul& matmul) {
  matmul.input = padded_for(*matmul.piece, matmul.input,
                            context.padded_input.at_least<float>(padded_values(*matmul.piece, matmul.input)));
  if (kernel.pack == nullptr) return;
  const Packing packing = kernel.packing(matmul);
  matmul.packed = context.packed_input.at_least<std::byte>(packing.bytes);
  context.for_each(packing.tasks, matmul.input.rows * matmul.input.cols,
                   [&](int64_t task) { kernel.pack(matmul, task); });
}

// Enough rows to stream well, and few enough to keep all threads busy.
int64_t rows_per_task(const Context& context, const MatmulKernel& kernel, const MatrixPiece& piece,
                      int64_t rows) {
  constexpr int64_t kTaskBytes = int64_t{256} << 10;
  const int64_t wanted = std::min(round_up(ceil_div(kTaskBytes, piece.row_bytes()), kTaskRows),
                                  ceil_div(rows, int64_t{2} * context.threads));
  return round_up(wanted, kernel.row_multiple);
}

// Multiplies the weight's pieces in `run`, which all take the same input.
void multiply_pieces(Context& context, const CpuWeight& weight, Range run, Matmul matmul,
                     const SideTasks& side) {
  const std::span pieces = std::span(weight.pieces).subspan(run.begin, run.size());
  matmul.piece = &pieces.front();
  matmul.byte_codebook = &weight.byte_codebook[run.begin];
  const MatmulKernel& kernel = kernel_for(context, weight, pieces.front(), matmul.input.rows);
  pack_input(context, kernel, matmul);

  int64_t rows = 0;
  for (const MatrixPiece& piece : pieces) rows += piece.rows;
  const int64_t task_rows = rows_per_task(context, kernel, pieces.front(), rows);
  int64_t tasks = 0;
  for (const MatrixPiece& piece : pieces) tasks += ceil_div(piece.rows, task_rows);
  context.for_each(side.count + tasks, rows * matmul.input.rows * matmul.input.cols, [&](int64_t task) {
    if (task < side.count) {
      side.run(task);
      return;
    }
    task -= side.count;
    int64_t index = run.begin;
    for (; task * task_rows >= weight.pieces[index].rows; ++index) {
      task -= ceil_div(weight.pieces[index].rows, task_rows);
    }
    Matmul part = matmul;
    part.piece = &weight.pieces[index];
    kernel.multiply(part, nth_run(task, task_rows, part.piece->rows));
  });
}

// A run of one product's pieces, among others that are multiplied together.
struct PendingRun {
  std::span<const MatrixPiece> pieces;
  const MatmulKernel* kernel = nullptr;
  Matmul matmul;
};

// What one thread packs or multiplies at a time.
struct PendingTask {
  const PendingRun* run = nullptr;
  int64_t index = 0;  // of the packing task, or of the piece
  Range rows;
};

void pad_together(Context& context, std::span<PendingRun> runs) {
  int64_t count = 0;
  for (const PendingRun& run : runs) count += padded_values(run.pieces.front(), run.matmul.input);
  auto* next = context.padded_input.at_least<float>(count);
  for (PendingRun& run : runs) {
    float* own = std::exchange(next, next + padded_values(run.pieces.front(), run.matmul.input));
    run.matmul.input = padded_for(run.pieces.front(), run.matmul.input, own);
  }
}

void pack_together(Context& context, std::span<PendingRun> runs) {
  constexpr int64_t kCacheLine = 64;
  std::vector<PendingTask> tasks;
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const PendingRun& run : runs) {
    const Packing packing = run.kernel->pack != nullptr ? run.kernel->packing(run.matmul) : Packing();
    for (int64_t task = 0; task < packing.tasks; ++task) tasks.push_back({&run, task});
    offsets.push_back(std::exchange(bytes, bytes + round_up(packing.bytes, kCacheLine)));
  }
  auto* packed = context.packed_input.at_least<std::byte>(bytes);
  for (size_t i = 0; i < runs.size(); ++i) runs[i].matmul.packed = packed + offsets[i];
  context.for_each(std::ssize(tasks), bytes, [&](int64_t index) {
    const PendingTask& task = tasks[index];
    task.run->kernel->pack(task.run->matmul, task.index);
  });
}

void multiply_together(const Context& context, std::span<const PendingRun> runs, int64_t all_rows) {
  std::vector<PendingTask> tasks;
  int64_t work = 0;
  for (const PendingRun& run : runs) {
    const int64_t task_rows = rows_per_task(context, *run.kernel, run.pieces.front(), all_rows);
    for (int64_t index = 0; index < std::ssize(run.pieces); ++index) {
      const int64_t rows = run.pieces[index].rows;
      for (int64_t task = 0; task < ceil_div(rows, task_rows); ++task) {
        tasks.push_back({&run, index, nth_run(task, task_rows, rows)});
      }
      work += rows * run.matmul.input.rows * run.matmul.input.cols;
    }
  }
  context.for_each(std::ssize(tasks), work, [&](int64_t index) {
    const PendingTask& task = tasks[index];
    Matmul part = task.run->matmul;
    part.piece = &task.run->pieces[task.index];
    task.run->kernel->multiply(part, task.rows);
  });
}

void fill_with_bias(const Matmul& matmul) {
  const MatrixPiece in_order;
  Matmul empty = matmul;
  empty.piece = &in_order;
  for (int64_t token = 0; token < empty.output.rows; ++token) {
    for (int64_t row = 0; row < empty.output.cols; ++row) {
      empty.is_exact() ? empty.store_exact(token, row, 0) : empty.store(token, row, 0);
    }
  }
}

}  // namespace

CpuWeight::CpuWeight(Context& context, Matrix matrix) : Weight(matrix), pieces(std::move(matrix.pieces)) {
  for (const MatrixPiece& piece : pieces) {
    ByteCodebook& nearest = byte_codebook.emplace_back();
    if (!piece.quantized || piece.quantized->codes != CodeType::codebook4) continue;
    const auto [known, is_new] = context.byte_codebooks.try_emplace(piece.quantized->codebook);
    if (is_new) known->second = ByteCodebook::nearest_to(known->first);
    nearest = known->second;
  }
}

void linear(Context& context, const CpuWeight& weight, const float* bias, int64_t segment, Tensor input,
            Tensor output, SideTasks side) {
  expect(input.cols == weight.inputs() && output.cols == weight.outputs() && input.rows == output.rows,
         "tensors that fit the matrix");
  expect(segment == 0 || context.is_reproducible,
         "exact matrix multiplications only from a reproducible device");
  Matmul matmul = {.bias = bias,
                   .output = output,
                   .segment_size = segment,
                   .segment_count = segment > 0 ? ceil_div(input.cols, segment) : 1,
                   .input_count = input.cols};
  if (input.empty()) {
    fill_with_bias(matmul);
    return;
  }
  const int64_t passes = ceil_div(input.rows, kMaxMatmulTokens);
  const int64_t pass_tokens = ceil_div(input.rows, passes);
  for (int64_t pass = 0; pass < ceil_div(input.rows, pass_tokens); ++pass) {
    const Range tokens = nth_run(pass, pass_tokens, input.rows);
    matmul.input = input.row_range(tokens);
    matmul.output = output.row_range(tokens);
    for (Range run; run.end < std::ssize(weight.pieces);) {
      run = run_from(weight, run.end);
      multiply_pieces(context, weight, run, matmul, std::exchange(side, {}));
    }
  }
}

void linear_together(Context& context, std::span<const Product> products) {
  std::vector<PendingRun> runs;
  for (const auto& [weight, bias, input, output] : products) {
    for (Range run; run.end < std::ssize(weight->pieces);) {
      run = run_from(*weight, run.end);
      const std::span pieces = std::span(weight->pieces).subspan(run.begin, run.size());
      runs.push_back({pieces,
                      &kernel_for(context, *weight, pieces.front(), input.rows),
                      {.piece = pieces.data(),
                       .byte_codebook = &weight->byte_codebook[run.begin],
                       .bias = bias,
                       .input = input,
                       .output = output,
                       .input_count = input.cols}});
    }
  }
  pad_together(context, runs);
  pack_together(context, runs);
  multiply_together(context, runs, std::ssize(products) * products.front().output.cols);
}

void add_embeddings(Context& context, const CpuWeight& table, int64_t first_id, const int32_t* ids,
                    float scale, Tensor output) {
  for (const MatrixPiece& piece : table.pieces) {
    auto* values = context.padded_input.at_least<float>(piece.width);
    for (int64_t token = 0; token < output.rows; ++token) {
      const int64_t offset = ids[token] - first_id - piece.first_output;
      if (offset < 0 || offset % piece.output_step != 0 || offset / piece.output_step >= piece.rows) continue;
      decode_row(piece, offset / piece.output_step, values);
      float* sum = output.row(token);
      for (int64_t i = 0; i < output.cols; ++i) sum[i] += scale * values[piece.lead + i];
    }
  }
}

}  // namespace shoal::cpu
