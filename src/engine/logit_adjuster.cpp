#include "engine/logit_adjuster.h"

#include <algorithm>
#include <map>

namespace shoal {
namespace {

constexpr int64_t kRecordPageBytes = kPageTokens * sizeof(int32_t);

Adjustment adjustment_for(const Step& step, const SampleRequest& request) {
  const StepSequence& sequence =
      *std::prev(std::ranges::upper_bound(step.sequences, request.row, {}, &StepSequence::first_row));
  return {.other_bias = request.allowed_tokens.empty() ? 0 : kNoLogit,
          .penalties = request.penalties,
          .first_page = sequence.first_page,
          .length = request.penalties.is_neutral() ? 0 : step.positions[request.row] + 1};
}

}  // namespace

bool LogitAdjuster::is_needed_by(const SampleRequest& request) {
  return !request.penalties.is_neutral() || !request.biases.empty() || !request.allowed_tokens.empty();
}

LogitAdjuster::LogitAdjuster(Device& device, Range tokens, int64_t widest_shard, int64_t max_rows,
                             int64_t pages)
    : tokens_(tokens),
      record_(device.allocate(pages * kRecordPageBytes)),
      adjustments_(device.allocate(max_rows * int64_t{sizeof(Adjustment)})),
      biases_(device.allocate(widest_shard * int64_t{sizeof(TokenBias)})),
      adjusted_(device.allocate(max_rows * widest_shard * size_of(DType::f32))) {}

void LogitAdjuster::make_copies(Device& device, const Step& step) const {
  copy_slots(device, step.copies, record_, kRecordPageBytes);
}

void LogitAdjuster::record(Device& device, const DeviceStep& step) const {
  device.record_tokens(step.token_ids, step.cache_slots, step.rows, record_.data<int32_t>());
}

std::vector<TokenBias> LogitAdjuster::own_biases(const SampleRequest& request) const {
  std::map<int32_t, float> sums;
  for (const int32_t token : request.allowed_tokens) sums[token] = 0;
  for (const auto& [token, bias] : request.biases) {
    if (request.allowed_tokens.empty() || sums.contains(token)) sums[token] += bias;
  }
  std::vector<TokenBias> biases;
  for (const auto& [token, sum] : sums) {
    if (tokens_.contains(token)) biases.push_back({token, sum});
  }
  return biases;
}

Tensor LogitAdjuster::adjust(Device& device, const Step& step, const DeviceStep& uploaded,
                             std::span<const SampleRequest> requests, Tensor logits) const {
  Tensor adjusted = logits;
  adjusted.data = adjusted_.data();
  // In runs of rows whose biases fit the buffer, which is nearly always one run.
  for (Range rows; rows.end < logits.rows; rows.begin = rows.end) {
    std::vector<Adjustment> adjustments;
    std::vector<TokenBias> biases;
    for (; rows.end < logits.rows; ++rows.end) {
      const std::vector<TokenBias> own = own_biases(requests[rows.end]);
      if (std::ssize(biases) + std::ssize(own) > logits.stride) break;
      Adjustment& adjustment = adjustments.emplace_back(adjustment_for(step, requests[rows.end]));
      adjustment.first_bias = static_cast<int32_t>(biases.size());
      adjustment.bias_count = static_cast<int32_t>(own.size());
      biases.insert(biases.end(), own.begin(), own.end());
    }
    device.upload(std::as_bytes(std::span(adjustments)), adjustments_.data());
    device.upload(std::as_bytes(std::span(biases)), biases_.data());
    device.adjust_logits(logits.row_range(rows), tokens_.begin,
                         {adjustments_.data<Adjustment>(), biases_.data<TokenBias>(), record_.data<int32_t>(),
                          uploaded.batch.pages},
                         adjusted.row_range(rows));
  }
  return adjusted;
}

}  // namespace shoal
