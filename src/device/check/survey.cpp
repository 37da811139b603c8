#include "device/check/survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "device/check/expert_probes.h"
#include "device/check/lora_probes.h"

namespace shoal::check {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kProbeRows = 3;

std::string norm_name(const Normalization& norm) {
  return fmt::format("{} norm over {}{}", norm.kind == Normalization::rms ? "RMS" : "layer", norm.width,
                     norm.bias != nullptr ? " with a bias" : "");
}

Normalization with_random_weights(Normalization norm, int64_t count, Harness& harness) {
  norm.weight = harness.random_floats(count);
  if (norm.bias != nullptr) norm.bias = harness.random_floats(count);
  return norm;
}

}  // namespace

void Survey::add(Probe probe) {
  if (names_.insert(probe.name).second) probes_.push_back(std::move(probe));
}

std::vector<Probe> Survey::probes() const {
  std::vector<Probe> all = probes_;
  for (const MatmulUse& use : matmuls_) std::ranges::move(use.probes(), std::back_inserter(all));
  return all;
}

void Survey::add_row_probe(const std::string& name, const Tensors& tensors, RowSetUp set_up, size_t results) {
  if (tensors.back().empty()) return;
  std::string full_name = name;
  std::vector<Operand> operands;
  for (const Tensor& tensor : tensors) {
    full_name += ", " + operands.emplace_back(Operand::of(tensor)).describe();
  }
  add({full_name, [operands, results, set_up = std::move(set_up)](Harness& harness) {
         Tensors own;
         for (const Operand& operand : operands) own.push_back(harness.random(kProbeRows, operand));
         const std::function<void()> operation = set_up(harness, own);
         harness.run([&](int) { operation(); });
         for (size_t i = own.size() - results; i < own.size(); ++i) {
           harness.read(own[i], operands[i].tolerance());
         }
       }});
}

void Survey::add_matmul(const Weight& weight, MatmulUse use, Tensor input, Tensor output) {
  if (output.empty()) return;
  use.facts = &catalog_.facts_of(weight);
  use.activations = activation_dtype();
  use.input = Operand::of(input);
  use.output = Operand::of(output);
  auto known = std::ranges::find_if(matmuls_, [&](const MatmulUse& other) {
    return other.facts == use.facts && other.describe() == use.describe();
  });
  if (known == matmuls_.end()) known = matmuls_.insert(known, use);
  known->max_tokens = std::max(known->max_tokens, input.rows);
}

void Survey::linear(const Weight& weight, const float* bias, Tensor input, Tensor output) {
  add_matmul(weight, {.has_bias = bias != nullptr}, input, output);
}

void Survey::gated_linear(const Weight& weight, const float* bias, Activation activation, Tensor input,
                          Tensor output) {
  add_matmul(weight, {.has_bias = bias != nullptr, .gate = Gating{activation}}, input, output);
}

void Survey::linear_exactly(const Weight& weight, const float* bias, int64_t segment, Tensor input,
                            Tensor sums) {
  add_matmul(weight, {.has_bias = bias != nullptr, .segment = segment}, input, sums);
}

void Survey::lora_shrink(const LoraTable& table, const RowAdapters& /*adapters*/, int64_t segment,
                         Tensor input, Tensor /*inner*/) {
  if (input.empty()) return;
  // Few tokens and many have a kernel each.
  for (const int64_t tokens : {3, 19}) add(lora_shrink_probe(table, segment, Operand::of(input), tokens));
}

void Survey::lora_expand(const LoraTable& table, const RowAdapters& /*adapters*/, Tensor /*inner*/,
                         Tensor output) {
  if (!output.empty()) add(lora_expand_probe(table, Operand::of(output)));
}

void Survey::gather_columns(Tensor input, const int32_t* /*columns*/, Tensor output) {
  if (input.empty()) return;
  add_row_probe("gathering of columns", {input, output}, [](Harness& on, const Tensors& own) {
    std::vector<int32_t> columns(own[1].cols);
    for (int64_t i = 0; i < own[1].cols; ++i) {
      columns[i] = static_cast<int32_t>(7 * i % (own[0].cols + 1)) - 1;
    }
    return [&, uploaded = on.upload(columns)] { on->gather_columns(own[0], uploaded, own[1]); };
  });
}

void Survey::add_embeddings(const Weight& table, int64_t /*first_id*/, const int32_t* /*ids*/,
                            float /*scale*/, Tensor output) {
  add(embedding_probe(catalog_.facts_of(table), activation_dtype(), Operand::of(output)));
}

void Survey::route(const Router& router, Tensor logits, const Routes& routes, ExpertLoad* /*load*/) {
  // One thread block, and several.
  for (const int64_t tokens : {3, 21}) add(routing_probe(router, Operand::of(logits), routes.held, tokens));
}

void Survey::expert_linear(const ExpertProjection& projection, const Routes& /*routes*/, Tensor input,
                           Tensor output) {
  if (output.empty()) return;
  std::set<const MatrixFacts*> forms;
  for (const ExpertMatrix& matrix : projection.stack.matrices()) {
    const MatrixFacts& facts = catalog_.facts_of(*matrix.weight);
    if (!forms.insert(&facts).second) continue;
    const ExpertUse use = {{.facts = &facts,
                            .activations = activation_dtype(),
                            .input = Operand::of(input),
                            .output = Operand::of(output),
                            .has_bias = matrix.bias != nullptr,
                            .gate = projection.gating},
                           projection.reads_tokens,
                           !projection.reordered.empty()};
    for (Probe& probe : use.probes()) add(std::move(probe));
  }
}

void Survey::combine_experts(const Routes& routes, Tensor rows, bool accumulates, Tensor sums) {
  if (!sums.empty()) add(combining_probe(routes.top_k, Operand::of(rows), accumulates, Operand::of(sums)));
}

void Survey::zero(Tensor tensor) {
  add_row_probe("zeros", {tensor}, [](Harness& on, const Tensors& own) { return [&] { on->zero(own[0]); }; });
}

void Survey::add_rows(Tensor source, const int32_t* /*rows*/, float /*scale*/, Tensor sum) {
  add_row_probe("sum of rows", {source, sum}, [](Harness& on, const Tensors& own) {
    return [&, rows = on.upload<int32_t>({2, -1, 0})] { on->add_rows(own[0], rows, 0.5F, own[1]); };
  });
}

void Survey::normalize(const Normalization& norm, Tensor input, Tensor output) {
  add_row_probe(norm_name(norm), {input, output}, [norm](Harness& on, const Tensors& own) {
    return [&, random = with_random_weights(norm, norm.width, on)] { on->normalize(random, own[0], own[1]); };
  });
}

void Survey::add_and_normalize(Tensor addend, Tensor sum, const Normalization& norm, Tensor output) {
  const auto set_up = [norm](Harness& on, const Tensors& own) {
    return [&, random = with_random_weights(norm, norm.width, on)] {
      on->add_and_normalize(own[0], own[1], random, own[2]);
    };
  };
  add_row_probe(norm_name(norm), {addend, sum, output}, set_up, /*results=*/2);
}

void Survey::sum_squares(Tensor values, Tensor squares) {
  add_row_probe("sum of squares", {values, squares},
                [](Harness& on, const Tensors& own) { return [&] { on->sum_squares(own[0], own[1]); }; });
}

void Survey::normalize_by(const Normalization& norm, Tensor squares, Tensor values) {
  add_row_probe("split " + norm_name(norm), {values},
                [norm, operand = Operand::of(squares)](Harness& on, const Tensors& own) {
                  const Tensor positive =
                      on.tensor_of(std::vector<float>(kProbeRows * operand.cols, 3), operand);
                  return [&, positive, random = with_random_weights(norm, own[0].cols, on)] {
                    on->normalize_by(random, positive, own[0]);
                  };
                });
}

void Survey::scale_columns(const float* /*factors*/, Tensor values) {
  add_row_probe("scaling of columns", {values}, [](Harness& on, const Tensors& own) {
    return [&, factors = on.random_floats(own[0].cols)] { on->scale_columns(factors, own[0]); };
  });
}

void Survey::activate(Activation activation, Tensor values) {
  add_row_probe(fmt::format("activation {}", static_cast<int>(activation)), {values},
                [activation](Harness& on, const Tensors& own) {
                  return [&, activation] { on->activate(activation, own[0]); };
                });
}

void Survey::gate(const Gating& gating, Tensor gate, Tensor values) {
  // A limit that the random values pass.
  const Gating tight = {gating.activation,
                        gating.clamp.is_present() ? GateClamp{0.5F, gating.clamp.offset} : GateClamp()};
  add_row_probe(fmt::format("{}gate {}", gating.clamp.is_present() ? "clamped " : "",
                            static_cast<int>(gating.activation)),
                {gate, values}, [tight](Harness& on, const Tensors& own) {
                  return [&, tight] { on->gate(tight, own[0], own[1]); };
                });
}

void Survey::gate_rows(Tensor logits, Tensor values) {
  add_row_probe("gate of rows", {logits, values},
                [](Harness& on, const Tensors& own) { return [&] { on->gate_rows(own[0], own[1]); }; });
}

void Survey::soft_cap(float /*limit*/, Tensor values) {
  add_row_probe("soft cap", {values},
                [](Harness& on, const Tensors& own) { return [&] { on->soft_cap(0.5F, own[0]); }; });
}

void Survey::rotary_angles(const RotaryTable& used, const RotaryPosition* /*positions*/, Tensor angles) {
  const bool has_long = used.long_frequencies != nullptr;
  add_row_probe(
      has_long ? "LongRoPE's angles" : "rotary angles", {angles}, [=](Harness& on, const Tensors& own) {
        std::vector<int32_t> axes(own[0].cols / 2);
        for (size_t i = 0; i < axes.size(); ++i) {
          axes[i] = static_cast<int32_t>(i % std::tuple_size_v<RotaryPosition>);
        }
        const RotaryTable table = {on.random_floats(std::ssize(axes)), on.upload(axes), 1.5F,
                                   has_long ? on.random_floats(std::ssize(axes)) : nullptr};
        const std::vector<RotaryPosition> all = {{0, 1, 2}, {31, 7, kInLongSequence}, {30000, 30001, 500}};
        return [&, table, positions = on.upload(all)] { on->rotary_angles(table, positions, own[0]); };
      });
}

void Survey::rotate(Tensor angles, Pairing pairing, Tensor heads) {
  add_row_probe(pairing == Pairing::halves ? "rotation of halves" : "rotation of neighbours", {angles, heads},
                [pairing](Harness& on, const Tensors& own) {
                  return [&, pairing] { on->rotate(own[0], pairing, own[1]); };
                });
}

void Survey::cache_and_attend(const Heads& heads, int64_t window, const PagedBatch& batch,
                              const KvCache& /*cache*/, const NewTokens& tokens, Tensor output) {
  const auto& [queries, keys, values] = tokens.projected;
  const AttentionUse use = {heads,
                            Operand::of(queries),
                            Operand::of(keys),
                            Operand::of(values),
                            Operand::of(output),
                            Operand::of(tokens.angles),
                            window > 0,
                            batch.block_ends != nullptr};
  if (output.empty() || std::ranges::count(cached_attentions_, use.describe(), &AttentionUse::describe) > 0) {
    return;
  }
  cached_attentions_.push_back(use);
  for (Probe& probe : use.cached_probes()) add(std::move(probe));
}

void Survey::attend(const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
                    Tensor output) {
  constexpr int64_t kMaxRows = 70;  // more than one thread block's queries, and two pages of keys
  if (output.empty()) return;
  const AttentionUse use = {heads, Operand::of(queries), Operand::of(keys), Operand::of(values),
                            Operand::of(output)};
  add(use.unmasked_probe(std::min(queries.rows / groups, kMaxRows), std::min(keys.rows / groups, kMaxRows)));
}

void Survey::convolve(const Convolution& convolution, const PagedBatch& /*batch*/, Tensor states,
                      Tensor input, Tensor output) {
  if (!output.empty()) {
    add(convolution_probe(convolution.taps, Operand::of(states), Operand::of(input), Operand::of(output)));
  }
}

void Survey::delta_rule(const DeltaHeads& heads, const PagedBatch& /*batch*/, Tensor /*states*/,
                        const DeltaInputs& /*inputs*/, Tensor output) {
  if (!output.empty()) add(delta_rule_probe(heads, Operand::of(output)));
}

}  // namespace shoal::check
