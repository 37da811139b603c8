#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/cogwam/flow.h"
#include "models/cogwam/statistics.h"
#include "models/interface/sequence.h"
#include "text/tokenizer.h"

namespace shoal::cogwam {

struct MemoryUpdate {
  std::string addition;
  std::string subtask;
};

// Finds "Memory Add:" and "Current Subtask:", each at the start of a line and with text after it.
std::optional<MemoryUpdate> parse_update(std::string_view body);

// What all of a policy's requests share.
struct PlannerSetup {
  const Tokenizer* tokenizer = nullptr;
  std::string keep_text;
  std::string update_text;
  int32_t keep = 0;
  int32_t update = 0;
  int32_t turn_end = 0;
  int32_t end_of_text = 0;
  std::vector<int32_t> queries;
  int64_t max_new_tokens = 0;
  int64_t max_model_len = 0;
};

// Leads one request through CogWAM's stages, all on one run of its prompt: the decision to keep or update,
// the update's text, the queries after that completion, and the action head.
class Planner final : public Responder {
 public:
  // `setup` and `actions` must outlive it. `input` lacks its plan, and `result` all but the prompt.
  Planner(const PlannerSetup& setup, const Moments& actions, ActionInput input, Result result);

  std::string add(const Sample& sample) override;
  bool is_complete() const override { return result_.error || result_.action; }
  SequenceCommand next_command(const Sample& sample) override;
  Result& result() override { return result_; }

 private:
  void add_token(const TokenLogprob& token);
  std::vector<int32_t> conclude_update();
  void add_actions(const std::vector<float>& values);

  const PlannerSetup& setup_;
  const Moments& actions_;
  ActionInput input_;
  Result result_;
  std::optional<MemoryUpdate> update_;
  std::vector<int32_t> revision_;  // the completion and the queries, once the completion is known
  size_t plan_rows_ = 0;
};

}  // namespace shoal::cogwam
