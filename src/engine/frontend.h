#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "engine/reply.h"
#include "engine/scheduler.h"
#include "models/model.h"
#include "shoal/request.h"
#include "text/tokenizer.h"

namespace shoal {

struct PreparedRequest {
  SequenceRequest sequence;
  Reply reply;
};

// Throws if a value is out of range.
void validate(const GenerationOptions& options);

// Turns requests into tokens, pictures and settings. It lives on rank 0, and must outlive what it prepares.
class Frontend {
 public:
  Frontend(const Model& model, const Checkpoint& checkpoint, const Path& tokenizer_folder,
           int64_t max_model_len);

  // Throws an InputError for a request that cannot run.
  PreparedRequest prepare(const Request& request) const;

 private:
  void read_defaults(const Checkpoint& checkpoint);
  Sampling sampling_for(const GenerationOptions& options) const;
  void check_prompt(const Prompt& prompt, bool is_scored) const;

  const ModelDescription& model_;
  int64_t max_model_len_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  TextFiles text_;
  std::unique_ptr<const PromptFormat> format_;
  GenerationOptions defaults_;
  bool samples_by_default_ = false;
  std::vector<int32_t> stop_ids_;
};

}  // namespace shoal
