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

Tensor padded_for(const MatrixPiece& piece, Tensor input, ScratchMemory& scratch) {
  if (piece.width == input.cols) return input;
  const Tensor padded =
      Tensor::of(scratch.at_least<float>(input.rows * piece.width), input.rows, piece.width);
  for (int64_t token = 0; token < input.rows; ++token) {
    std::fill_n(padded.row(token), piece.width, 0);
    std::copy_n(input.row(token), input.cols, padded.row(token) + piece.lead);
  }
  return padded;
}

void pack_input(Context& context, const MatmulKernel& kernel, Matmul& matmul) {
  matmul.input = padded_for(*matmul.piece, matmul.input, context.padded_input);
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

CpuWeight::CpuWeight(Matrix matrix) : Weight(matrix), pieces(std::move(matrix.pieces)) {
  for (const MatrixPiece& piece : pieces) {
    const bool has_table = piece.quantized && piece.quantized->codes == CodeType::codebook4;
    byte_codebook.push_back(has_table ? ByteCodebook::nearest_to(piece.quantized->codebook) : ByteCodebook());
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
    const int64_t count = std::ssize(weight.pieces);
    for (Range run; run.end < count; run.begin = run.end) {
      while (run.end < count && take_the_same_input(weight.pieces[run.begin], weight.pieces[run.end])) {
        ++run.end;
      }
      multiply_pieces(context, weight, run, matmul, std::exchange(side, {}));
    }
  }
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
