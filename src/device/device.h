#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/memory.h"
#include "device/experts.h"
#include "device/lora.h"
#include "device/matrix.h"
#include "device/operands.h"
#include "device/sampling.h"
#include "device/tensor.h"

namespace shoal {

// A matrix that a device has taken over, in whatever layout suits it.
class Weight {
 public:
  explicit Weight(const Matrix& matrix) : outputs_(matrix.outputs), inputs_(matrix.inputs) {}
  virtual ~Weight() = default;

  int64_t outputs() const { return outputs_; }
  int64_t inputs() const { return inputs_; }

 private:
  int64_t outputs_;
  int64_t inputs_;
};

// One matrix of one expert.
struct ExpertMatrix {
  const Weight* weight = nullptr;
  const float* bias = nullptr;           // optional
  const int32_t* input_order = nullptr;  // optional: the input that each column multiplies
};

// The same matrix of all experts that a rank holds, in a form in which a device can choose among them.
class ExpertStack {
 public:
  explicit ExpertStack(std::vector<ExpertMatrix> matrices) : matrices_(std::move(matrices)) {}
  virtual ~ExpertStack() = default;

  const std::vector<ExpertMatrix>& matrices() const { return matrices_; }
  int64_t outputs() const { return matrices_.front().weight->outputs(); }
  bool is_reordered() const {
    return std::ranges::any_of(matrices_, [](const ExpertMatrix& it) { return it.input_order != nullptr; });
  }

 private:
  std::vector<ExpertMatrix> matrices_;
};

struct ExpertProjection {
  const ExpertStack& stack;
  bool reads_tokens = false;     // then the input has a row for each token, and not the rows of the routes
  std::optional<Gating> gating;  // as in `gated_linear`
  Tensor reordered;              // if the stack is so, room for the inputs of all rows
};

// The coarse operations that layers are made of. They take effect in the order of the calls, but only
// `download` and `finish` wait for them. Tensors have one row per token, and may be empty.
class Device {
 public:
  virtual ~Device() = default;

  // For the log.
  virtual std::string description() const = 0;
  // Of the buffers between a norm and the next projection back into the residual stream, which is float32.
  virtual DType activation_dtype() const = 0;
  virtual DType cache_dtype() const = 0;
  // As in DeviceOptions.
  virtual bool is_reproducible() const = 0;

  virtual Memory allocate(int64_t bytes) = 0;
  virtual std::unique_ptr<Weight> place(Matrix matrix) = 0;
  // At least one, and all of one shape. What they point to must outlive the result.
  virtual std::unique_ptr<ExpertStack> stack(std::vector<ExpertMatrix> matrices) {
    return std::make_unique<ExpertStack>(std::move(matrices));
  }
  // `source` may be reused once this returns.
  virtual void upload(std::span<const std::byte> source, void* destination) = 0;
  virtual void download(const void* source, std::span<std::byte> destination) = 0;
  // Within the device. The two may not overlap.
  virtual void copy(const void* source, int64_t bytes, void* destination) = 0;
  virtual void finish() = 0;

  // Whether `repeat` saves time. Such a device also takes rows of padding, which have a negative cache slot
  // and a sequence with no context.
  virtual bool captures_graphs() const { return false; }
  // Runs `operations`, or a CUDA graph of an earlier call with this key. They must therefore be the same for
  // the same key, addresses and sizes included, and may not allocate, upload or wait.
  virtual void repeat(int64_t /*key*/, const std::function<void()>& operations) { operations(); }

  // output = input * transpose(weight) + bias. The bias is optional.
  virtual void linear(const Weight& weight, const float* bias, Tensor input, Tensor output) = 0;
  // The same, and then `gate` of the output's first half by its second, which is left undefined.
  virtual void gated_linear(const Weight& weight, const float* bias, Activation activation, Tensor input,
                            Tensor output) {
    linear(weight, bias, input, output);
    gate_halves({activation}, output);
  }
  // `linear` as float64, for a matrix that is split by inputs. The bias and each run of `segment` inputs give
  // terms of an exact sum (device/exact_sum.h), which are the same whichever other runs the slice holds.
  virtual void linear_exactly(const Weight& weight, const float* bias, int64_t segment, Tensor input,
                              Tensor sums) = 0;
  // From float64 to float32.
  virtual void round_sums(Tensor sums, Tensor output) = 0;
  // inner = A x for each row's adapter; the rest of `inner` is left alone. `inner` is float32, or with a
  // positive `segment` float64, as for `linear_exactly`.
  virtual void lora_shrink(const LoraTable& table, const RowAdapters& adapters, int64_t segment, Tensor input,
                           Tensor inner) = 0;
  // output += B inner. The bits of these two depend on no other row, and on no other output.
  virtual void lora_expand(const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                           Tensor output) = 0;
  // `linear`, and then those two by way of `inner`.
  virtual void adapted_linear(const Weight& weight, const float* bias, const LoraUse& lora, Tensor input,
                              Tensor output) {
    linear(weight, bias, input, output);
    add_lora(lora, input, output);
  }
  void add_lora(const LoraUse& lora, Tensor input, Tensor output) {
    lora_shrink(lora.table, lora.adapters, /*segment=*/0, input, lora.inner);
    lora_expand(lora.table, lora.adapters, lora.inner, output);
  }
  // Column i of `output` becomes column columns[i] of `input`, or zeros if that is negative.
  virtual void gather_columns(Tensor input, const int32_t* columns, Tensor output) = 0;
  // Adds scale * table[id - first_id] to each row whose id is in this part of the table.
  virtual void add_embeddings(const Weight& table, int64_t first_id, const int32_t* ids, float scale,
                              Tensor output) = 0;

  // Fills the routes from float32 logits, and adds to `load`. Of equal experts, the first is chosen.
  virtual void route(const Router& router, Tensor logits, const Routes& routes, ExpertLoad* load) = 0;
  // `linear` of each row of the routes, by its own expert. The rows that they do not use are left undefined.
  virtual void expert_linear(const ExpertProjection& projection, const Routes& routes, Tensor input,
                             Tensor output) = 0;
  // Each token's row of `sums` becomes the weighted sum of its `rows`, added to what it was if `accumulates`.
  // In float64, the sum is exact.
  virtual void combine_experts(const Routes& routes, Tensor rows, bool accumulates, Tensor sums) = 0;

  virtual void zero(Tensor tensor) = 0;
  void add(Tensor addend, Tensor sum) { add_rows(addend, nullptr, 1, sum); }
  // sum[i] += scale * source[rows[i]], unless rows[i] is negative. Without `rows`, it is source[i].
  virtual void add_rows(Tensor source, const int32_t* rows, float scale, Tensor sum) = 0;
  // `output` may be `input`.
  virtual void normalize(const Normalization& norm, Tensor input, Tensor output) = 0;
  // sum += addend, and then output = norm(sum). `output` may be `addend`.
  virtual void add_and_normalize(Tensor addend, Tensor sum, const Normalization& norm, Tensor output) = 0;
  // The halves of an RMS norm whose rows are spread over ranks. The first gives a column of `squares` to each
  // of as many equal runs of a row. The second adds those of a whole row, whose width is `norm.width`.
  virtual void sum_squares(Tensor values, Tensor squares) = 0;
  virtual void normalize_by(const Normalization& norm, Tensor squares, Tensor values) = 0;
  // Each row *= factors.
  virtual void scale_columns(const float* factors, Tensor values) = 0;
  virtual void activate(Activation activation, Tensor values) = 0;
  // The values change in place, and the gates may.
  virtual void gate(const Gating& gating, Tensor gate, Tensor values) = 0;
  // The first half of each row by its second.
  void gate_halves(const Gating& gating, Tensor both) {
    gate(gating, both.column_range({both.cols / 2, both.cols}), both.column_range({0, both.cols / 2}));
  }
  // Each row *= the sigmoid of its one logit.
  virtual void gate_rows(Tensor logits, Tensor values) = 0;
  // values = limit * tanh(values / limit)
  virtual void soft_cap(float limit, Tensor values) = 0;

  // Row t becomes amplitude * (cos, then sin) of the pairs' angles at positions[t].
  virtual void rotary_angles(const RotaryTable& table, const RotaryPosition* positions, Tensor angles) = 0;
  // In place, for heads as wide as the angles.
  virtual void rotate(Tensor angles, Pairing pairing, Tensor heads) = 0;
  // Rotates, by halves, as much of each query and key head as the angles are wide, and puts keys and values
  // in their slots. The queries change in place, and the keys may.
  virtual void rotate_and_cache(const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                                const int32_t* slots, const KvCache& cache) = 0;
  // Causal attention, but for the batch's blocks. A token sees `window` positions up to its own; 0 means all.
  virtual void attend_cached(const Heads& heads, int64_t window, const PagedBatch& batch,
                             const KvCache& cache, Tensor queries, Tensor output) = 0;
  // Those two in turn. The queries and keys are left undefined.
  virtual void cache_and_attend(const Heads& heads, int64_t window, const PagedBatch& batch,
                                const KvCache& cache, const NewTokens& tokens, Tensor output) {
    rotate_and_cache(heads, tokens.angles, tokens.projected, tokens.slots, cache);
    attend_cached(heads, window, batch, cache, tokens.projected.queries, output);
  }
  // Unmasked attention within each of `groups` equal runs of query rows and of key rows.
  virtual void attend(const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
                      Tensor output) = 0;

  // In these two, each sequence carries on from its row of `states` and updates that. One whose context is
  // all in this step starts from zeros. A convolution's state is its last taps - 1 inputs.
  virtual void convolve(const Convolution& convolution, const PagedBatch& batch, Tensor states, Tensor input,
                        Tensor output) = 0;
  virtual void delta_rule(const DeltaHeads& heads, const PagedBatch& batch, Tensor states,
                          const DeltaInputs& inputs, Tensor output) = 0;

  // tokens[slots[i]] = ids[i], unless the slot is negative. A negative id is stored as its complement.
  virtual void record_tokens(const int32_t* ids, const int32_t* slots, int64_t count, int32_t* tokens) = 0;
  // The rest take a float32 shard of the vocabulary, which starts at `first_token`.
  // For each row: its summary, and its `count` best tokens in order, padded with kNoToken.
  virtual void summarize_logits(Tensor logits, int64_t first_token, const int32_t* known_tokens,
                                LogitSummary* summaries, int64_t count, Candidate* candidates) = 0;
  virtual void adjust_logits(Tensor logits, int64_t first_token, const AdjustedRows& rows,
                             Tensor adjusted) = 0;
  // For each row, a list padded to `count` with kNoToken. If all tokens are banned, it has the first.
  // `adjusted` may be `logits`.
  virtual void list_contenders(Tensor logits, Tensor adjusted, int64_t first_token, const Draw* draws,
                               int64_t count, Contender* contenders) = 0;
  virtual void measure_leads(Tensor adjusted, int64_t first_token, const LeadQuery* queries, int64_t count,
                             Lead* leads) = 0;
  // Column i of `totals` is the log-sum-exp of run i of `segment` logits; -infinity past the last.
  virtual void log_sum_exps(Tensor logits, int64_t segment, Tensor totals) = 0;
};

}  // namespace shoal
