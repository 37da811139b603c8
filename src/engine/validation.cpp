#include "engine/validation.h"

#include <algorithm>

#include "base/error.h"
#include "engine/options.h"
#include "models/interface/prompt.h"
#include "text/reply/reply_rules.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

template <typename Target>
void check_all(const OptionTable<Target>& table, const Target& options) {
  check_limits(table, options);
  for (const auto& entry : options.family_options) {
    if (std::ranges::count(table, entry.first, &Option<Target>::name) == 0) {
      fail("family_options holds {}, which no family has", entry.first);
    }
  }
}

}  // namespace

void validate(const EngineOptions& options) { check_all(engine_options(), options); }

void validate(const GenerationOptions& options) {
  check_all(generation_options(), options);
  for (const std::string& word : options.bad_words) {
    if (trimmed(word).empty()) throw BadKey("bad_words", "bad_words must not hold an empty string");
  }
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail("stop must not hold an empty string");
    require_valid_utf8(stop, "a stop string");
  }
}

void validate_defaults(const GenerationOptions& options) {
  validate(options);
  GenerationOptions complete = options;
  if (!options.tools) complete.tool_choice.reset();  // requests may bring their own
  ReplyRules::read(complete);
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
  for (const auto& [key, pixels] :
       {std::pair{"min_pixels", request.min_pixels}, {"max_pixels", request.max_pixels}}) {
    if (pixels) takes::integer(1, kMaxImagePixels).check(key, *pixels);
  }
  if (request.max_pixels && request.min_pixels > request.max_pixels) {
    throw BadKey("max_pixels",
                 fmt::format("max_pixels must be at least min_pixels, not {}", *request.max_pixels));
  }
}

}  // namespace shoal
