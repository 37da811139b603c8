#pragma once

#include <array>
#include <cstdint>

#include "device/cuda/queue.h"
#include "device/cuda/tiles.h"
#include "device/experts.h"
#include "device/lora.h"
#include "device/operands.h"
#include "device/sampling.h"

// The host's side of the kernels. Those without a comment are the Device's operations of the same names.
// Tensors are float32 or bfloat16 unless stated.

namespace shoal::cuda {

// Values that a thread moves at once: 16 bytes of bfloat16.
inline constexpr int kPackValues = 8;

// Whether rows consist of whole, aligned packs.
__host__ __device__ inline bool is_packable(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % sizeof(uint4) == 0 && tensor.stride % kPackValues == 0 &&
         tensor.cols % kPackValues == 0;
}

// Whether a kernel is to move whole packs of these tensors.
template <typename... Tensors>
bool moves_packs(const Queue& queue, const Tensors&... tensors) {
  return (is_packable(tensors) && ...) && queue.takes(FastPath::wide_accesses);
}

// elementwise.cu
// Every row becomes `values`, or zeros if that is null.
void fill_rows(const Queue& queue, const float* values, Tensor output);
// The source of these two may be float16.
void copy_rows(const Queue& queue, Tensor source, Tensor destination);
// sum[i] += scale * source[ids[i] - first_id], where there is such a row. Without ids, it is row i.
void add_rows(const Queue& queue, Tensor source, const int32_t* ids, int64_t first_id, float scale,
              Tensor sum);
void scale_columns(const Queue& queue, const float* factors, Tensor values);
void activate(const Queue& queue, Activation activation, Tensor values);
void gate(const Queue& queue, const Gating& gating, Tensor gate, Tensor values);
void gate_rows(const Queue& queue, Tensor logits, Tensor values);
void soft_cap(const Queue& queue, float limit, Tensor values);
void gather_columns(const Queue& queue, Tensor input, const int32_t* columns, Tensor output);

// lora.cu
void lora_shrink(const Queue& queue, const LoraTable& table, const RowAdapters& adapters, int64_t segment,
                 Tensor input, Tensor inner);
void lora_expand(const Queue& queue, const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                 Tensor output);

// norm.cu. The addend may be empty.
void add_and_normalize(const Queue& queue, Tensor addend, Tensor sum, const Normalization& norm,
                       Tensor output);
void sum_squares(const Queue& queue, Tensor values, Tensor squares);
void normalize_by(const Queue& queue, const Normalization& norm, Tensor squares, Tensor values);

// rotary.cu
void rotary_angles(const Queue& queue, const RotaryTable& table, const RotaryPosition* positions,
                   Tensor angles);
void rotate(const Queue& queue, Tensor angles, Pairing pairing, Tensor heads);
void rotate_and_cache(const Queue& queue, const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                      const int32_t* slots, const KvCache& cache);

// value * gate * sigmoid(gate * (slope + cubic * gate^2))
struct Gate {
  constexpr bool is_present() const { return slope != 0; }

  float slope = 0;
  float cubic = 0;
  GateClamp clamp;
};

// What a fused matmul does with its sums. A gate needs paired tiles, and only the output's first half is
// written.
struct Epilogue {
  Tensor output;
  const float* bias = nullptr;
  Gate gate;
};

// The fused matmuls need a matrix that `can_be_fused`, and a packable bfloat16 input as wide as the blocks.
// multiply_vector.cu: one token.
void multiply_vector(const Queue& queue, const TiledMatrix& matrix, Tensor input, const Epilogue& epilogue);
// Whether the GPU, and the code that it runs, let a kernel start before the previous one has ended.
bool has_dependent_launch();
// multiply_few.cu: up to kMaxFusedTokens.
void multiply_few(const Queue& queue, const MatmulVariant& variant, const TiledMatrix& matrix, Tensor input,
                  const Epilogue& epilogue);
// The most that a thread block of the pipelined variant needs.
size_t pipelined_shared_bytes();

// multiply_many.cu: on Hopper alone. It takes any input, of which the scratch must hold a padded copy.
// Tokens are padded to a power of two between these, or to a multiple of the second.
inline constexpr int kLeastPatchTokens = 16;
inline constexpr int kMostPatchTokens = 128;
void multiply_many(const Queue& queue, const TiledMatrix& matrix, Tensor input, const Epilogue& epilogue);
// arrange_inputs.cu: that copy, as [patch of tokens][slab of 64 inputs][token], with `lead` zeros before each
// row.
void arrange_inputs(const Queue& queue, Tensor input, int lead, int patch_tokens, Tensor arranged);

// The exact matrix multiplications write float64, or round their sums to the output's type. A `segment` of 0
// is a whole row. This one takes up to kMaxExactTokens, and segments of whole blocks.
inline constexpr int kMaxExactTokens = 32;
void multiply_few_exactly(const Queue& queue, const TiledMatrix& matrix, int64_t segment, Tensor input,
                          const Epilogue& epilogue);

// routing.cu. No run has more than `run_rows`.
void route(const Queue& queue, const Router& router, Tensor logits, const Routes& routes, int run_rows,
           ExpertLoad* load);
void combine_experts(const Queue& queue, const Routes& routes, Tensor rows, bool accumulates, Tensor sums);

// Rows of a matrix in one form: tiles, or else plain values.
struct WeightPart {
  constexpr bool is_tiled() const { return tiled.tiles > 0; }

  TiledMatrix tiled;
  Tensor dense;
  int64_t first_output = 0;  // of the plain values
};

// One expert's matrix.
struct ExpertEntry {
  const float* bias = nullptr;
  const int32_t* input_order = nullptr;
  const WeightPart* parts = nullptr;
  int part_count = 0;
  // Experts of a kind have one part each, and those differ only in where they lie.
  int kind = 0;
  int64_t offset = 0;  // in bytes from the kind's first
};
inline constexpr int kNoKind = -1;

// The runs of the routes, each by the matrix of its expert.
struct ExpertMatmul {
  const ExpertEntry* experts = nullptr;
  const ExpertRun* runs = nullptr;
  int64_t max_runs = 0;
  int run_rows = 0;
  const int32_t* input_rows = nullptr;  // of each row; null if that is its own
  Tensor input;
  Tensor output;
};

// multiply_experts.cu: the experts of one kind, on tensor cores. The input is packable bfloat16.
inline constexpr std::array kExpertRunRows = {8, 32, 64};
void multiply_experts(const Queue& queue, const ExpertMatmul& matmul, int kind, const WeightPart& first,
                      const Gate& gate);
// plain_experts.cu: in float32, those without a kind or else all. No expert has more parts, nor a part more
// rows, with a tile's padding.
void plain_experts(const Queue& queue, const ExpertMatmul& matmul, bool takes_all, int64_t max_parts,
                   int64_t max_part_rows);
// Each output row becomes its input, in its expert's order.
void reorder_expert_inputs(const Queue& queue, const ExpertMatmul& matmul);

// multiply_exactly.cu
void multiply_exactly(const Queue& queue, Tensor weights, const float* bias, int64_t segment, Tensor input,
                      Tensor output);
void round_sums(const Queue& queue, Tensor sums, Tensor output);

// expand.cu
// Row i of `expanded` becomes the weights of output first_output + i, if the matrix has that output.
void expand_tiles(const Queue& queue, const TiledMatrix& matrix, int64_t first_output, Tensor expanded);
// As add_rows.
void add_tiled_rows(const Queue& queue, const TiledMatrix& matrix, const int32_t* ids, int64_t first_id,
                    float scale, Tensor sum);

// Either kind of attention: causal over a cache, or unmasked over `keys` and `values` in as many equal groups
// as the batch counts.
struct Attention {
  constexpr bool is_cached() const { return batch.sequences != nullptr; }

  Heads heads;
  Tensor queries;
  Tensor output;
  PagedBatch batch;

  int64_t window = 0;
  KvCache cache;

  Tensor keys;
  Tensor values;

  // With these, flash_attention first rotates and caches a lone token, whose key and value are those above.
  Tensor angles;
  const int32_t* slots = nullptr;
};

// flash_attention.cu: on tensor cores.
bool suits_flash_attention(const Attention& attention);
void flash_attention(const Queue& queue, const Attention& attention);
// plain_attention.cu: in float32, for any head size.
void plain_attention(const Queue& queue, const Attention& attention);

// convolution.cu
void convolve(const Queue& queue, const Convolution& convolution, const PagedBatch& batch, Tensor states,
              Tensor input, Tensor output);
// delta_rule.cu
void delta_rule(const Queue& queue, const DeltaHeads& heads, const PagedBatch& batch, Tensor states,
                const DeltaInputs& inputs, Tensor output);

// penalties.cu
void record_tokens(const Queue& queue, const int32_t* ids, const int32_t* slots, int64_t count,
                   int32_t* tokens);
void adjust_logits(const Queue& queue, Tensor logits, int64_t first_token, const AdjustedRows& rows,
                   Tensor adjusted);

// logits.cu
void summarize_logits(const Queue& queue, Tensor logits, int64_t first_token, const int32_t* known_tokens,
                      LogitSummary* summaries, int64_t count, Candidate* candidates);
void list_contenders(const Queue& queue, Tensor logits, Tensor adjusted, int64_t first_token,
                     const Draw* draws, int64_t count, Contender* contenders);
void measure_leads(const Queue& queue, Tensor adjusted, int64_t first_token, const LeadQuery* queries,
                   int64_t count, Lead* leads);
void log_sum_exps(const Queue& queue, Tensor logits, int64_t segment, Tensor totals);

}  // namespace shoal::cuda
