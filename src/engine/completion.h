#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/loop_detector.h"
#include "models/interface/prompt.h"
#include "models/interface/prompt_format.h"
#include "models/interface/sequence.h"
#include "shoal/request.h"
#include "text/detokenizer.h"
#include "text/stop_strings.h"

namespace shoal {

// A result's line takes a hundred bytes of memory for each.
inline constexpr int64_t kMaxTopLogprobsInResult = 20'000'000;
std::string too_many_top_logprobs();

// An answer in text.
class Completion final : public Responder {
 public:
  struct Ending {
    int64_t max_tokens = 0;  // if 0, it ends with the scores
    int64_t scored_tokens = 0;
    std::vector<int32_t> stop_ids;
    std::vector<std::string> stop_strings;
    std::optional<std::string> error_at_length;  // if reaching max_tokens is a failure
  };

  // Each part is optional. Without a detokenizer there are token ids but no text.
  struct Reading {
    std::optional<Detokenizer> detokenizer;
    std::unique_ptr<ReplyReader> reader;
    std::shared_ptr<GrammarMatcher> grammar;
    OutputParser parser;
  };

  Completion(const Prompt& prompt, const GenerationOptions& options, Ending ending, Reading reading);

  std::string add(const Sample& sample) override;
  bool is_complete() const override { return is_complete_; }
  Result& result() override { return result_; }

 private:
  std::string add_sampled(const Sample& sample);
  std::string read_text(int32_t token, bool is_stop_id, bool is_last);
  void name_new_calls();
  std::string fail_with(std::string error);

  Ending ending_;
  Reading reading_;
  uint64_t history_;  // a digest of the tokens so far, which tool calls take their ids from
  StopStrings stop_strings_;
  int64_t min_tokens_;  // whose text no stop string is looked for in
  std::optional<LoopDetector> loop_detector_;
  Result result_;
  bool is_complete_;
};

}  // namespace shoal
