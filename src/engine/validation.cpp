#include "engine/validation.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "models/shared/grid_images.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

template <typename T>
void require_within(std::string_view name, std::optional<T> value, double least, double most,
                    std::string_view range) {
  if (!value) return;
  const auto number = static_cast<double>(*value);
  if (std::isnan(number) || number < least || number > most) {
    throw BadKey(std::string(name), fmt::format("{} must be {}, not {}", name, range, *value));
  }
}

}  // namespace

void validate(const GenerationOptions& options) {
  constexpr double kUnbounded = std::numeric_limits<double>::max();
  require_within("max_tokens", options.max_tokens, 1, kUnbounded, "at least 1");
  require_within("temperature", options.temperature, 0, 1e6, "from 0 to 1000000");
  require_within("top_p", options.top_p, 0, 1, "from 0 to 1");
  require_within("top_k", options.top_k, -1, kUnbounded, "positive, or 0 for no limit");
  require_within("repetition_penalty", options.repetition_penalty, 1e-3, 1e3, "from 0.001 to 1000");
  require_within("min_p", options.min_p, 0, 1, "from 0 to 1");
  require_within("presence_penalty", options.presence_penalty, -2, 2, "from -2 to 2");
  require_within("frequency_penalty", options.frequency_penalty, -2, 2, "from -2 to 2");
  for (const auto& [token, bias] : options.logit_bias) {
    require_within("logit_bias", std::optional(bias), -100, 100, "from -100 to 100");
  }
  require_within("min_tokens", options.min_tokens, 0, kUnbounded, "0 or more");
  require_within("no_repeat_ngram_size", options.no_repeat_ngram_size, 0, kUnbounded, "0 or more");
  for (const std::string& word : options.bad_words) {
    if (trimmed(word).empty()) throw BadKey("bad_words", "bad_words must not hold an empty string");
  }
  require_within("stop_repeats", options.stop_repeats, 2, kUnbounded, "at least 2");
  require_within("top_logprobs", std::optional(options.top_logprobs), 0, kUnbounded, "0 or more");
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail("stop must not hold an empty string");
    require_valid_utf8(stop, "a stop string");
  }
}

void validate(const Request& request) {
  validate(request.options);
  const int forms =
      (request.prompt ? 1 : 0) + (request.messages.empty() ? 0 : 1) + (request.input_ids.empty() ? 0 : 1);
  if (forms != 1) fail("a request needs exactly one of prompt, messages and input_ids, but has {}", forms);
  if (request.options.raw && !request.messages.empty()) {
    fail("raw leaves out the chat format, which messages need");
  }
  if (request.prompt) require_valid_utf8(*request.prompt, "the prompt");
  const std::string areas = fmt::format("from 1 to {}", kMaxGridPixels);
  require_within("min_pixels", request.min_pixels, 1, kMaxGridPixels, areas);
  require_within("max_pixels", request.max_pixels, 1, kMaxGridPixels, areas);
  require_within("max_pixels", request.max_pixels, static_cast<double>(request.min_pixels.value_or(1)),
                 kMaxGridPixels, "at least min_pixels");
}

}  // namespace shoal
