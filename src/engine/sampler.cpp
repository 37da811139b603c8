#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/random.h"
#include "engine/token_choice.h"

namespace shoal {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kSummaryBytes = sizeof(LogitSummary);
constexpr int64_t kCandidateBytes = sizeof(Candidate);

template <typename T>
void append(std::vector<T>& values, const std::byte* bytes, int64_t count) {
  values.resize(values.size() + count);
  std::memcpy(values.data() + values.size() - count, bytes, count * sizeof(T));
}

float total_log_sum_exp(const std::vector<float>& parts) {
  const float peak = std::ranges::max(parts);
  double sum = 0;
  for (const float part : parts) sum += std::exp(double{part} - peak);
  return static_cast<float>(peak + std::log(sum));
}

Candidate pick(const SampleRequest& request, uint64_t noise_key, const std::vector<LogitSummary>& summaries,
               const std::vector<Candidate>& candidates) {
  if (request.known_token >= 0) {
    return {std::ranges::max(summaries, {}, &LogitSummary::known_logit).known_logit, request.known_token};
  }
  if (samples_from_all(request)) return std::ranges::max(summaries, {}, &LogitSummary::sampled_score).sampled;
  std::vector<Candidate> adjusted = candidates;
  adjust_logits(adjusted, request);
  return *std::ranges::find(candidates, choose_token(std::move(adjusted), request.sampling, noise_key),
                            &Candidate::token);
}

Sample conclude(const SampleRequest& request, uint64_t noise_key, const std::vector<LogitSummary>& summaries,
                std::vector<Candidate> candidates, float total) {
  Sample sample = {
      .sequence = request.sequence, .is_sampled = request.known_token < 0, .is_finite = std::isfinite(total)};
  if (!sample.is_finite) return sample;
  std::erase_if(candidates, [](const Candidate& candidate) { return candidate.token == kNoToken; });
  const Candidate chosen = pick(request, noise_key, summaries, candidates);
  sample.token = {chosen.token, chosen.logit - total};

  const int64_t wanted = std::min<int64_t>(request.sampling.top_logprobs, std::ssize(candidates));
  if (wanted > 0) std::ranges::partial_sort(candidates, candidates.begin() + wanted, is_better);
  for (const Candidate& best : std::span(candidates).first(wanted)) {
    sample.top_logprobs.push_back({best.token, best.logit - total});
  }
  return sample;
}

}  // namespace

Sampler::Sampler(Device& device, const Shard& shard, int64_t vocabulary_size, int64_t max_rows)
    : shard_(shard),
      vocabulary_(Partition::vocabulary(vocabulary_size)),
      max_rows_(max_rows),
      widest_shard_(shard.widest_shard(vocabulary_)),
      segments_(device.is_reproducible() ? ceil_div(widest_shard_, vocabulary_.segment_size()) : 0),
      logits_(device.allocate(max_rows * widest_shard_ * kFloatBytes)),
      queries_(device.allocate(max_rows * int64_t{sizeof(LogitQuery)})),
      report_(device.allocate(report_bytes(max_rows, kMaxCandidates))),
      gathered_(device.allocate(shard.count * std::max(report_.size(), widest_shard_ * kFloatBytes))) {}

Range Sampler::share_of(int index) const { return shard_.peer(index).share_of(vocabulary_); }

int64_t Sampler::report_bytes(int64_t rows, int64_t candidate_count) const {
  return rows * (kSummaryBytes + (candidate_count * kCandidateBytes) + (segments_ * kFloatBytes));
}

Tensor Sampler::logits(int64_t rows) const {
  return {logits_.data(), rows, share_of(shard_.index).size(), widest_shard_};
}

StepResult Sampler::sample(Runtime& runtime, const Step& step, std::span<const SampleRequest> requests) {
  std::vector<LogitQuery> queries;
  int64_t candidate_count = 1;
  for (const SampleRequest& request : requests) {
    const Sampling& sampling = request.sampling;
    queries.push_back({.noise_key = random_bits(random_bits(sampling.seed, 0), step.positions[request.row]),
                       .temperature = samples_from_all(request) ? sampling.temperature : 0,
                       .known_token = request.known_token});
    candidate_count = std::max(candidate_count, candidates_needed(request));
  }
  std::vector<RowReport> reports = exchange_summaries(runtime, queries, candidate_count);

  StepResult result;
  for (int64_t row = 0; row < std::ssize(requests); ++row) {
    RowReport& report = reports[row];
    if (needs_whole_row(requests[row])) {
      report.candidates = gather_row(runtime, row);
    }
    if (shard_.index != 0) continue;
    result.push_back(conclude(requests[row], queries[row].noise_key, report.summaries,
                              std::move(report.candidates), total_log_sum_exp(report.log_sum_exps)));
  }
  return result;
}

std::vector<Sampler::RowReport> Sampler::exchange_summaries(Runtime& runtime,
                                                            const std::vector<LogitQuery>& queries,
                                                            int64_t candidate_count) {
  const int64_t rows = std::ssize(queries);
  const int64_t bytes = report_bytes(rows, candidate_count);
  runtime.device.upload(std::as_bytes(std::span(queries)), queries_.data());
  runtime.device.summarize_logits(logits(rows), share_of(shard_.index).begin, queries_.data<LogitQuery>(),
                                  report_.data<LogitSummary>(), candidate_count,
                                  reinterpret_cast<Candidate*>(report_.data<LogitSummary>() + rows));
  const int64_t first_total = bytes - (rows * segments_ * kFloatBytes);
  if (segments_ > 0) {
    runtime.device.log_sum_exps(logits(rows), vocabulary_.segment_size(),
                                {report_.data() + first_total, rows, segments_, segments_});
  }
  runtime.tensor_group.all_gather(report_.data(), bytes, gathered_.data());

  std::vector<RowReport> reports(rows);
  if (shard_.index != 0) return reports;
  std::vector<std::byte> all(shard_.count * bytes);
  runtime.device.download(gathered_.data(), all);
  for (int index = 0; index < shard_.count; ++index) {
    const std::byte* summaries = &all[index * bytes];
    const std::byte* candidates = summaries + (rows * kSummaryBytes);
    for (int64_t row = 0; row < rows; ++row) {
      append(reports[row].summaries, summaries + (row * kSummaryBytes), 1);
      append(reports[row].candidates, candidates + (row * candidate_count * kCandidateBytes),
             candidate_count);
      if (segments_ > 0) {
        append(reports[row].log_sum_exps, summaries + first_total + (row * segments_ * kFloatBytes),
               segments_);
      } else {
        reports[row].log_sum_exps.push_back(reports[row].summaries.back().log_sum_exp);
      }
    }
  }
  return reports;
}

std::vector<Candidate> Sampler::gather_row(Runtime& runtime, int64_t row) {
  runtime.tensor_group.all_gather(logits(max_rows_).row(row), widest_shard_ * kFloatBytes, gathered_.data());
  if (shard_.index != 0) return {};
  std::vector<float> shares(shard_.count * widest_shard_);
  runtime.device.download(gathered_.data(), std::as_writable_bytes(std::span(shares)));
  std::vector<Candidate> candidates(vocabulary_.size);
  for (int index = 0; index < shard_.count; ++index) {
    const Range share = share_of(index);
    for (int64_t token = share.begin; token < share.end; ++token) {
      candidates[token] = {shares[(index * widest_shard_) + token - share.begin],
                           static_cast<int32_t>(token)};
    }
  }
  return candidates;
}

}  // namespace shoal
