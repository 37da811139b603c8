#include "requests.h"

#include <utility>

#include "core/error.h"
#include "core/units.h"

namespace shoal::bench {

Timing time_requests(const Load& load, const Frontend& frontend, Coordinator& coordinator) {
  constexpr int64_t kCommonIds = 256;  // that any vocabulary has
  Request request = {
      .options = {.max_tokens = load.decoded_tokens + 1, .temperature = 0, .ignore_eos = true}};
  for (int64_t i = 0; i < load.prompt_tokens; ++i) {
    request.input_ids.push_back(static_cast<int32_t>(i % kCommonIds));
  }

  Timing timing;
  int64_t prefilling = load.requests;
  int64_t decoded = 0;
  const Stopwatch clock;
  for (int64_t i = 0; i < load.requests; ++i) {
    const auto on_token = [&, has_begun = false](std::string_view /*text*/,
                                                 const Result& /*so_far*/) mutable {
      if (prefilling == 0) ++decoded;
      if (!std::exchange(has_begun, true) && --prefilling == 0) timing.prefill_seconds = clock.seconds();
    };
    const auto on_result = [](const Result& result) {
      if (result.error) fail("a request failed: {}", *result.error);
    };
    coordinator.submit(frontend.prepare(request), {on_token, on_result});
  }
  coordinator.finish();
  timing.decode_rate = static_cast<double>(decoded) / (clock.seconds() - timing.prefill_seconds);
  return timing;
}

}  // namespace shoal::bench
