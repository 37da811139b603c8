#pragma once

#include <memory>
#include <string>

#include "device/device.h"

namespace shoal {

// A device for dry runs. It computes nothing and holds no memory, so its addresses must never be read.
class CountingDevice : public Device {
 public:
  CountingDevice(DType activations, bool is_reproducible)
      : activations_(activations), is_reproducible_(is_reproducible) {}

  // What has been allocated and not filled by an upload: buffers, as opposed to weights.
  int64_t buffer_bytes() const { return buffer_bytes_; }

  std::string description() const override { return "a dry run"; }
  DType activation_dtype() const override { return activations_; }
  DType cache_dtype() const override { return activations_; }
  bool is_reproducible() const override { return is_reproducible_; }

  Memory allocate(int64_t bytes) override {
    buffer_bytes_ += bytes;
    return origin_.part({0, bytes});
  }
  void upload(std::span<const std::byte> source, void* /*destination*/) override {
    buffer_bytes_ -= std::ssize(source);
  }
  std::unique_ptr<Weight> place(Matrix matrix) override { return std::make_unique<Weight>(matrix); }

  void download(const void* /*source*/, std::span<std::byte> /*destination*/) override {}
  void copy(const void* /*source*/, int64_t /*bytes*/, void* /*destination*/) override {}
  void finish() override {}
  void linear(const Weight& /*weight*/, const float* /*bias*/, Tensor /*input*/, Tensor /*output*/) override {
  }
  void linear_exactly(const Weight& /*weight*/, const float* /*bias*/, int64_t /*segment*/, Tensor /*input*/,
                      Tensor /*sums*/) override {}
  void round_sums(Tensor /*sums*/, Tensor /*output*/) override {}
  void lora_shrink(const LoraTable& /*table*/, const RowAdapters& /*adapters*/, int64_t /*segment*/,
                   Tensor /*input*/, Tensor /*inner*/) override {}
  void lora_expand(const LoraTable& /*table*/, const RowAdapters& /*adapters*/, Tensor /*inner*/,
                   Tensor /*output*/) override {}
  void gather_columns(Tensor /*input*/, const int32_t* /*columns*/, Tensor /*output*/) override {}
  void add_embeddings(const Weight& /*table*/, int64_t /*first_id*/, const int32_t* /*ids*/, float /*scale*/,
                      Tensor /*output*/) override {}
  void route(const Router& /*router*/, Tensor /*logits*/, const Routes& /*routes*/,
             ExpertLoad* /*load*/) override {}
  void expert_linear(const ExpertProjection& /*projection*/, const Routes& /*routes*/, Tensor /*input*/,
                     Tensor /*output*/) override {}
  void combine_experts(const Routes& /*routes*/, Tensor /*rows*/, bool /*accumulates*/,
                       Tensor /*sums*/) override {}
  void zero(Tensor /*tensor*/) override {}
  void add_rows(Tensor /*source*/, const int32_t* /*rows*/, float /*scale*/, Tensor /*sum*/) override {}
  void normalize(const Normalization& /*norm*/, Tensor /*input*/, Tensor /*output*/) override {}
  void add_and_normalize(Tensor /*addend*/, Tensor /*sum*/, const Normalization& /*norm*/,
                         Tensor /*output*/) override {}
  void sum_squares(Tensor /*values*/, Tensor /*squares*/) override {}
  void normalize_by(const Normalization& /*norm*/, Tensor /*squares*/, Tensor /*values*/) override {}
  void scale_columns(const float* /*factors*/, Tensor /*values*/) override {}
  void activate(Activation /*activation*/, Tensor /*values*/) override {}
  void gate(const Gating& /*gating*/, Tensor /*gate*/, Tensor /*values*/) override {}
  void gate_rows(Tensor /*logits*/, Tensor /*values*/) override {}
  void soft_cap(float /*limit*/, Tensor /*values*/) override {}
  void rotary_angles(const RotaryTable& /*table*/, const RotaryPosition* /*positions*/,
                     Tensor /*angles*/) override {}
  void rotate(Tensor /*angles*/, Pairing /*pairing*/, Tensor /*heads*/) override {}
  void rotate_and_cache(const Heads& /*heads*/, Tensor /*angles*/, const QueryKeyValue& /*projected*/,
                        const int32_t* /*slots*/, const KvCache& /*cache*/) override {}
  void attend_cached(const Heads& /*heads*/, int64_t /*window*/, const PagedBatch& /*batch*/,
                     const KvCache& /*cache*/, Tensor /*queries*/, Tensor /*output*/) override {}
  void attend(const Heads& /*heads*/, int64_t /*groups*/, Tensor /*queries*/, Tensor /*keys*/,
              Tensor /*values*/, Tensor /*output*/) override {}
  void convolve(const Convolution& /*convolution*/, const PagedBatch& /*batch*/, Tensor /*states*/,
                Tensor /*input*/, Tensor /*output*/) override {}
  void delta_rule(const DeltaHeads& /*heads*/, const PagedBatch& /*batch*/, Tensor /*states*/,
                  const DeltaInputs& /*inputs*/, Tensor /*output*/) override {}
  void record_tokens(const int32_t* /*ids*/, const int32_t* /*slots*/, int64_t /*count*/,
                     int32_t* /*tokens*/) override {}
  void summarize_logits(Tensor /*logits*/, int64_t /*first_token*/, const int32_t* /*known_tokens*/,
                        LogitSummary* /*summaries*/, int64_t /*count*/, Candidate* /*candidates*/) override {}
  void adjust_logits(Tensor /*logits*/, int64_t /*first_token*/, const AdjustedRows& /*rows*/,
                     Tensor /*adjusted*/) override {}
  void list_contenders(Tensor /*logits*/, Tensor /*adjusted*/, int64_t /*first_token*/, const Draw* /*draws*/,
                       int64_t /*count*/, Contender* /*contenders*/) override {}
  void measure_leads(Tensor /*adjusted*/, int64_t /*first_token*/, const LeadQuery* /*queries*/,
                     int64_t /*count*/, Lead* /*leads*/) override {}
  void log_sum_exps(Tensor /*logits*/, int64_t /*segment*/, Tensor /*totals*/) override {}

 private:
  DType activations_;
  bool is_reproducible_;
  int64_t buffer_bytes_ = 0;
  Memory origin_ = Memory::reserve(1);  // aligned as real memory is
};

}  // namespace shoal
