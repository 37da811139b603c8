#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "models/interface/logit_rules.h"
#include "models/registry.h"

namespace shoal {

// How one output is chosen, and where it ends.
struct Decoding {
  Sampling sampling;
  LogitRules rules;
  std::optional<int64_t> max_tokens;  // absent if only the context limits it
  std::vector<int32_t> stop_ids;
  std::vector<std::string> stop_strings;
};

// The seed of a request that has none of its own, in a run that has. `name` tells it from the run's others.
int64_t seed_within_run(int64_t run_seed, std::string_view name);

// Makes options greedy, whatever the checkpoint says, unless they ask for sampling.
void prefer_greedy(GenerationOptions& options);

// A checkpoint's generation_config.json, which a request's options override or add to.
class GenerationConfig {
 public:
  // `family_stop_ids` come from the prompt format. The text files must outlive this.
  GenerationConfig(const DescribedModel& described, const TextFiles& text,
                   std::vector<int32_t> family_stop_ids);

  // Throws an InputError if the request would need a setting that Shoal lacks.
  // Under a `grammar` the output ends with its stop tokens, whatever else the checkpoint and ignore_eos say.
  Decoding decoding_for(const GenerationOptions& options, int64_t prompt_length,
                        std::shared_ptr<GrammarMatcher> grammar = nullptr) const;
  const std::vector<int32_t>& stop_ids() const { return stop_ids_; }

 private:
  void read_rules();
  void read_stop_ids(const JsonObject& config);
  void refuse_unsupported(bool has_own_decoding, bool is_sampled) const;
  Sampling sampling_for(const GenerationOptions& options) const;
  LogitRules rules_for(const GenerationOptions& options, int64_t prompt_length) const;
  std::optional<int64_t> max_tokens_for(const GenerationOptions& options, int64_t prompt_length) const;

  JsonObject file_;
  const TextFiles& text_;
  int64_t vocabulary_size_;
  GenerationOptions defaults_;
  std::optional<int64_t> max_length_;  // these two count the prompt too
  int64_t min_length_ = 0;
  LogitRules rules_;  // those that no option replaces
  std::vector<int32_t> stop_ids_;
};

}  // namespace shoal
