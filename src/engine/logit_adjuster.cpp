#include "engine/logit_adjuster.h"

#include <algorithm>
#include <map>

namespace shoal {
namespace {

constexpr int64_t kRecordPageBytes = kPageTokens * sizeof(int32_t);

Range mask_words_of(Range tokens) {
  return {tokens.begin / kTokensPerMaskWord, ceil_div(tokens.end, kTokensPerMaskWord)};
}

// Returns where the part starts.
int32_t append_part(const TokenMask& mask, Range words, std::vector<uint32_t>& parts) {
  const auto first = static_cast<int32_t>(parts.size());
  parts.insert(parts.end(), mask.begin() + std::min(words.begin, std::ssize(mask)),
               mask.begin() + std::min(words.end, std::ssize(mask)));
  parts.resize(first + words.size());
  return first;
}

Adjustment adjustment_for(const Step& step, const SampleRequest& request) {
  const StepSequence& sequence =
      *std::prev(std::ranges::upper_bound(step.sequences, request.row, {}, &StepSequence::first_row));
  return {.penalties = request.penalties,
          .first_page = sequence.first_page,
          .length = request.penalties.is_neutral() ? 0 : step.positions[request.row] + 1};
}

}  // namespace

bool LogitAdjuster::is_needed_by(const SampleRequest& request) {
  return !request.penalties.is_neutral() || !request.biases.empty() || !request.mask.empty();
}

LogitAdjuster::LogitAdjuster(Device& device, Range tokens, int64_t widest_shard, int64_t max_rows,
                             int64_t pages)
    : tokens_(tokens),
      record_(device.allocate(pages * kRecordPageBytes)),
      adjustments_(device.allocate(max_rows * int64_t{sizeof(Adjustment)})),
      biases_(device.allocate(widest_shard * int64_t{sizeof(TokenBias)})),
      masks_(device.allocate(max_rows * mask_words_of(tokens).size() * int64_t{sizeof(uint32_t)})),
      adjusted_(device.allocate(max_rows * widest_shard * size_of(DType::f32))) {}

void LogitAdjuster::make_copies(Device& device, const Step& step) const {
  copy_slots(device, step.copies, record_, kRecordPageBytes);
}

void LogitAdjuster::record(Device& device, const DeviceStep& step) const {
  device.record_tokens(step.token_ids, step.cache_slots, step.rows, record_.data<int32_t>());
}

std::vector<TokenBias> LogitAdjuster::own_biases(const SampleRequest& request) const {
  std::map<int32_t, float> sums;
  for (const auto& [token, bias] : request.biases) sums[token] += bias;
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
    std::vector<uint32_t> masks;
    for (; rows.end < logits.rows; ++rows.end) {
      const std::vector<TokenBias> own = own_biases(requests[rows.end]);
      if (std::ssize(biases) + std::ssize(own) > logits.stride) break;
      Adjustment& adjustment = adjustments.emplace_back(adjustment_for(step, requests[rows.end]));
      adjustment.first_bias = static_cast<int32_t>(biases.size());
      adjustment.bias_count = static_cast<int32_t>(own.size());
      biases.insert(biases.end(), own.begin(), own.end());
      if (const TokenMask& mask = requests[rows.end].mask; !mask.empty()) {
        adjustment.first_mask_word = append_part(mask, mask_words_of(tokens_), masks);
      }
    }
    device.upload(std::as_bytes(std::span(adjustments)), adjustments_.data());
    device.upload(std::as_bytes(std::span(biases)), biases_.data());
    if (!masks.empty()) device.upload(std::as_bytes(std::span(masks)), masks_.data());
    device.adjust_logits(logits.row_range(rows), tokens_.begin,
                         {adjustments_.data<Adjustment>(), biases_.data<TokenBias>(), record_.data<int32_t>(),
                          uploaded.batch.pages, masks_.data<uint32_t>()},
                         adjusted.row_range(rows));
  }
  return adjusted;
}

}  // namespace shoal
