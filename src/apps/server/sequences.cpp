#include "apps/server/sequences.h"

#include "base/error.h"

namespace shoal::server {

Sequences::Sequences(OpenAiRequest& request, const ServedModel& model)
    : request_(request), frontend_(model.session.frontend()) {
  for (Request& given : request.prompts) {
    const auto make_prompt = [&] {
      prompts_.push_back(frontend_.make_prompt(given));
      // So that none of its completions can fail later.
      frontend_.prepare_completion(prompts_.back(), request.options, {});
    };
    if (request.prompts.size() == 1) {
      make_prompt();
    } else {
      blaming(fmt::format("prompt[{}]", prompts_.size()), make_prompt);
    }
    given.images.clear();
  }
  // Only raw prompts come several at a time, and the form of their outputs does not depend on them.
  form_ = frontend_.plan_reply(request.prompts.front(), prompts_.front(), request.options);
  if (request.options.seed && !request.has_own_seed) {
    first_seed_ = model.seeds_dealt.fetch_add(std::ssize(prompts_));
  }
}

PreparedRequest Sequences::take(int64_t index) {
  const int64_t completion = index % request_.n;
  GenerationOptions options = request_.options;
  if (first_seed_ && options.seed) {
    options.seed = seed_within_run(*options.seed, std::to_string(*first_seed_ + (index / request_.n)));
  }
  // The last completion takes the prompt itself, so that its images go as soon as they have been used.
  Prompt& prompt = prompts_[index / request_.n];
  return frontend_.prepare_completion(completion + 1 == request_.n ? std::move(prompt) : prompt,
                                      std::move(options),
                                      {.sample = completion,
                                       .continues = request_.endpoint == Endpoint::completions,
                                       .is_kept = request_.is_kept,
                                       .form = form_});
}

}  // namespace shoal::server
