#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <optional>

#include "base/random.h"

namespace shoal {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Appends row `row` of a table of `width` values that starts at `table`.
template <typename T>
void append_row(std::vector<T>& values, const std::byte* table, int64_t row, int64_t width) {
  if (width == 0) return;
  values.resize(values.size() + width);
  std::memcpy(values.data() + values.size() - width, table + (row * width * sizeof(T)), width * sizeof(T));
}

bool needs_whole_row(const SampleRequest& request) { return request.sampling.top_logprobs > kMaxCandidates; }

// A greedy request with nothing to adjust takes the best of the summary.
Draw draw_of(const Step& step, const SampleRequest& request) {
  if (request.sampling.temperature == 0 && !LogitAdjuster::is_needed_by(request)) return {};
  return draw_for(request.sampling,
                  random_bits(random_bits(request.sampling.seed, 0), step.positions[request.row]));
}

}  // namespace

// A rank's report is four tables, each with a row for every request. These are their widths and starts.
struct Sampler::ReportLayout {
  int64_t first_candidate() const { return rows * int64_t{sizeof(LogitSummary)}; }
  int64_t first_contender() const {
    return first_candidate() + (rows * candidates * int64_t{sizeof(Candidate)});
  }
  int64_t first_segment() const {
    return first_contender() + (rows * contenders * int64_t{sizeof(Contender)});
  }
  int64_t bytes() const { return first_segment() + (rows * segments * kFloatBytes); }

  int64_t rows = 0;
  int64_t candidates = 1;
  int64_t contenders = 0;
  int64_t segments = 0;
};

// What all ranks said of one row.
struct Sampler::RowReport {
  RowReport(const ReportLayout& layout, std::span<const std::byte> reports, int64_t row) {
    std::vector<float> parts;  // log-sum-exps of runs of the vocabulary, in order
    for (; !reports.empty(); reports = reports.subspan(layout.bytes())) {
      append_row(summaries, reports.data(), row, 1);
      append_row(candidates, reports.data() + layout.first_candidate(), row, layout.candidates);
      append_row(contenders, reports.data() + layout.first_contender(), row, layout.contenders);
      append_row(parts, reports.data() + layout.first_segment(), row, layout.segments);
      if (layout.segments == 0) parts.push_back(summaries.back().log_sum_exp);
    }
    const float peak = std::ranges::max(parts);
    double sum = 0;
    for (const float part : parts) sum += std::exp(double{part} - peak);
    log_sum_exp = static_cast<float>(peak + std::log(sum));
  }

  Sample conclude(const SampleRequest& request) {
    Sample sample = {.sequence = request.sequence,
                     .is_sampled = request.known_token < 0,
                     .is_finite = std::isfinite(log_sum_exp)};
    if (!sample.is_finite) return sample;
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.token == kNoToken; });
    Candidate chosen = std::ranges::min(candidates, is_better);
    if (choice) chosen = {choice->chosen().raw_logit, choice->chosen().adjusted.token};
    if (!sample.is_sampled) {
      chosen = {std::ranges::max(summaries, {}, &LogitSummary::known_logit).known_logit, request.known_token};
    }
    sample.token = {chosen.token, chosen.logit - log_sum_exp};

    const int64_t wanted = std::min<int64_t>(request.sampling.top_logprobs, std::ssize(candidates));
    if (wanted > 0) std::ranges::partial_sort(candidates, candidates.begin() + wanted, is_better);
    for (const Candidate& best : std::span(candidates).first(wanted)) {
      sample.top_logprobs.push_back({best.token, best.logit - log_sum_exp});
    }
    return sample;
  }

  std::vector<LogitSummary> summaries;
  std::vector<Candidate> candidates;
  std::vector<Contender> contenders;
  float log_sum_exp = 0;
  std::optional<TokenChoice> choice;
};

Sampler::Sampler(Device& device, const Shard& shard, int64_t vocabulary_size, const Limits& limits)
    : shard_(shard),
      vocabulary_(Partition::vocabulary(vocabulary_size)),
      max_rows_(limits.logit_rows()),
      widest_shard_(shard.widest_shard(vocabulary_)),
      segments_(device.is_reproducible() ? ceil_div(widest_shard_, vocabulary_.segment_size()) : 0),
      adjuster_(device, share_of(shard.index), widest_shard_, max_rows_, limits.kv_pages),
      logits_(device.allocate(max_rows_ * widest_shard_ * kFloatBytes)),
      queries_(device.allocate(max_rows_ * kMaxChainLength * int64_t{sizeof(LeadQuery)})),
      report_(device.allocate(ReportLayout{max_rows_, kMaxCandidates, kMaxCandidates, segments_}.bytes())),
      gathered_(device.allocate(shard.count * std::max(report_.size(), widest_shard_ * kFloatBytes))) {}

Range Sampler::share_of(int index) const { return shard_.peer(index).share_of(vocabulary_); }

Tensor Sampler::logits(int64_t rows) const {
  return {logits_.data(), rows, share_of(shard_.index).size(), widest_shard_};
}

StepResult Sampler::sample(Runtime& runtime, const Step& step, const DeviceStep& uploaded,
                           std::span<const SampleRequest> requests) {
  ReportLayout layout = {.rows = std::ssize(requests), .segments = segments_};
  std::vector<Draw> draws;
  for (const SampleRequest& request : requests) {
    layout.contenders =
        std::max<int64_t>(layout.contenders, draws.emplace_back(draw_of(step, request)).count);
    if (!needs_whole_row(request)) {
      layout.candidates = std::max<int64_t>(layout.candidates, request.sampling.top_logprobs);
    }
  }
  const Tensor adjusted =
      std::ranges::any_of(requests, LogitAdjuster::is_needed_by)
          ? adjuster_.adjust(runtime.device, step, uploaded, requests, logits(layout.rows))
          : logits(layout.rows);
  make_report(runtime.device, layout, requests, draws, adjusted);
  const std::vector<std::byte> all = exchange(
      runtime, layout.bytes(), std::ranges::any_of(requests, may_ask_for_leads, &SampleRequest::sampling));

  std::vector<RowReport> reports;
  for (int32_t row = 0; row < layout.rows && !all.empty(); ++row) {
    RowReport& report = reports.emplace_back(layout, all, row);
    if (draws[row].count == 0 || !std::isfinite(report.log_sum_exp)) continue;
    report.choice.emplace(requests[row].sampling, draws[row], row, std::move(report.contenders));
  }
  answer_questions(runtime, adjusted, reports);

  StepResult result;
  for (int64_t row = 0; row < layout.rows; ++row) {
    std::vector<Candidate> whole =
        needs_whole_row(requests[row]) ? gather_row(runtime, row) : std::vector<Candidate>();
    if (shard_.index != 0) continue;
    if (!whole.empty()) reports[row].candidates = std::move(whole);
    result.push_back(reports[row].conclude(requests[row]));
  }
  return result;
}

void Sampler::make_report(Device& device, const ReportLayout& layout, std::span<const SampleRequest> requests,
                          std::span<const Draw> draws, Tensor adjusted) {
  // In one upload: the draws, and then the known tokens.
  std::vector<std::byte> queries(std::as_bytes(draws).begin(), std::as_bytes(draws).end());
  for (const SampleRequest& request : requests) {
    std::ranges::copy(std::as_bytes(std::span(&request.known_token, 1)), std::back_inserter(queries));
  }
  device.upload(queries, queries_.data());

  const Tensor raw = logits(layout.rows);
  const int64_t first_token = share_of(shard_.index).begin;
  std::byte* report = report_.data();
  device.summarize_logits(raw, first_token,
                          reinterpret_cast<const int32_t*>(queries_.data<Draw>() + layout.rows),
                          reinterpret_cast<LogitSummary*>(report), layout.candidates,
                          reinterpret_cast<Candidate*>(report + layout.first_candidate()));
  if (layout.contenders > 0) {
    device.list_contenders(raw, adjusted, first_token, queries_.data<Draw>(), layout.contenders,
                           reinterpret_cast<Contender*>(report + layout.first_contender()));
  }
  if (segments_ > 0) {
    device.log_sum_exps(raw, vocabulary_.segment_size(),
                        {report + layout.first_segment(), layout.rows, segments_, segments_});
  }
}

std::vector<std::byte> Sampler::exchange(Runtime& runtime, int64_t bytes, bool is_read_by_all) {
  if (shard_.count > 1) runtime.tensor_group.all_gather(report_.data(), bytes, gathered_.data());
  if (shard_.index != 0 && !is_read_by_all) return {};
  std::vector<std::byte> all(shard_.count * bytes);
  runtime.device.download((shard_.count > 1 ? gathered_ : report_).data(), all);
  return all;
}

void Sampler::answer_questions(Runtime& runtime, Tensor adjusted, std::span<RowReport> reports) {
  while (true) {
    std::vector<LeadQuery> questions;
    for (const RowReport& report : reports) {
      if (report.choice) std::ranges::copy(report.choice->questions(), std::back_inserter(questions));
    }
    if (questions.empty()) return;
    const int64_t count = std::ssize(questions);
    runtime.device.upload(std::as_bytes(std::span(questions)), queries_.data());
    runtime.device.measure_leads(adjusted, share_of(shard_.index).begin, queries_.data<LeadQuery>(), count,
                                 report_.data<Lead>());
    std::vector<Lead> leads;
    append_row(leads, exchange(runtime, count * int64_t{sizeof(Lead)}, /*is_read_by_all=*/true).data(), 0,
               shard_.count * count);
    for (int64_t i = count; i < std::ssize(leads); ++i) {
      leads[i % count].count += leads[i].count;
      leads[i % count].weight += leads[i].weight;
    }
    std::span<const Lead> unread = leads;
    for (RowReport& report : reports) {
      if (!report.choice) continue;
      const size_t asked = report.choice->questions().size();
      report.choice->answer(unread.first(asked));
      unread = unread.subspan(asked);
    }
  }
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
