#include "apps/bench/round.h"

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"

namespace shoal::timing {
namespace {

class RoundRunner {
 public:
  RoundRunner(const Frontend& frontend, Coordinator& coordinator)
      : frontend_(frontend), coordinator_(coordinator) {}

  Round run(std::span<const Request> requests, int64_t batch_size) {
    const Coordinator::Load at_start = coordinator_.load();
    double counted_seconds = 0;
    for (size_t next = 0; next < requests.size() || !coordinator_.is_idle();) {
      for (; next < requests.size() && under_way_ < batch_size; ++next) submit(requests[next], next);
      const bool is_decoding = prefilling_ == 0;
      const int64_t tokens = round_.generated_tokens;
      const int64_t steps = coordinator_.load().finished_steps;
      if (!coordinator_.is_idle()) coordinator_.advance();
      const double now = clock_.seconds();
      (is_decoding ? round_.decode_seconds : round_.prefill_seconds) +=
          now - std::exchange(counted_seconds, now);
      if (!is_decoding) continue;
      round_.decode_tokens += round_.generated_tokens - tokens;
      round_.decode_steps += coordinator_.load().finished_steps - steps;
    }
    round_.draft_tokens = coordinator_.load().draft_tokens - at_start.draft_tokens;
    round_.accepted_tokens = coordinator_.load().accepted_tokens - at_start.accepted_tokens;
    return round_;
  }

 private:
  void submit(const Request& request, size_t index) {
    const double start = clock_.seconds();
    const auto on_token = [this, start, last = start](std::string_view /*text*/,
                                                      const Result& so_far) mutable {
      const double now = clock_.seconds();
      if (so_far.token_ids.size() == 1) {
        round_.first_token_seconds.push_back(now - start);
        --prefilling_;
      } else {
        round_.token_gap_seconds.push_back(now - last);
      }
      last = now;
      ++round_.generated_tokens;
    };
    const auto on_result = [this, start, index](const Result& result) {
      if (result.error) fail("request {}: {}", index + 1, *result.error);
      round_.request_seconds.push_back(clock_.seconds() - start);
      round_.prompt_tokens += result.prompt_tokens;
      --under_way_;
    };
    ++under_way_;
    ++prefilling_;
    coordinator_.submit(frontend_.prepare(request), {on_token, on_result});
  }

  const Frontend& frontend_;
  Coordinator& coordinator_;
  Stopwatch clock_;
  Round round_;
  int64_t under_way_ = 0;
  int64_t prefilling_ = 0;
};

}  // namespace

Round run_round(std::span<const Request> requests, int64_t batch_size, const Frontend& frontend,
                Coordinator& coordinator) {
  return RoundRunner(frontend, coordinator).run(requests, batch_size);
}

std::vector<Request> random_requests(int64_t count, int64_t prompt_tokens, int64_t decode_tokens,
                                     GenerationOptions options) {
  constexpr uint64_t kCommonIds = 256;  // that any vocabulary has
  options.max_tokens = decode_tokens;
  options.ignore_eos = true;
  std::vector<Request> requests(count, {.options = options});
  for (int64_t i = 0; i < count * prompt_tokens; ++i) {
    requests[i / prompt_tokens].input_ids.push_back(static_cast<int32_t>(random_bits(0, i) % kCommonIds));
  }
  return requests;
}

}  // namespace shoal::timing
