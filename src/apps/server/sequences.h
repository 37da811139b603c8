#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "apps/server/openai_request.h"

namespace shoal::server {

// The engine's sequences for one request: `n` for each of its prompts. The request and the model must outlive
// it.
class Sequences {
 public:
  // This is the slow part, and throws an InputError if any of them cannot run. It frees the request's images.
  Sequences(OpenAiRequest& request, const ServedModel& model);

  int64_t count() const { return std::ssize(prompts_) * request_.n; }
  // With rising indices.
  PreparedRequest take(int64_t index);

 private:
  const OpenAiRequest& request_;
  const Frontend& frontend_;
  std::vector<Prompt> prompts_;
  ReplyForm form_;
  std::optional<int64_t> first_seed_;  // its first prompt's number among those that --seed has seeded
};

}  // namespace shoal::server
