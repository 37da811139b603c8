#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "models/interface/logit_rules.h"
#include "models/interface/prompt.h"
#include "models/interface/sample.h"
#include "shoal/request.h"

namespace shoal {

// What the scheduler needs of a request.
struct SequenceRequest {
  Prompt prompt;
  Sampling sampling;
  int64_t max_tokens = 0;     // 0 if it is only scored
  int64_t scored_tokens = 0;  // the prompt's last so many get a log-probability
  bool may_rewind = false;
  LogitRules rules;
  int32_t adapter = kNoAdapter;
};

// How a sequence goes on after a sample.
namespace command {

// More samples are on their way.
struct Wait {};

struct Extend {
  int32_t token = 0;
};

// Goes back to the end of the prompt, which does not run again, and appends `tokens`. The last `hidden_rows`
// of them are sampled for their hidden states. A sequence that `may_rewind` can do so once.
struct Rewind {
  std::vector<int32_t> tokens;
  int64_t hidden_rows = 0;
};

// Runs the family's TaskRunner in a step of its own, ahead of all else. Its outputs come as a sample.
struct RunTask {
  std::vector<std::vector<float>> inputs;
};

}  // namespace command

using SequenceCommand = std::variant<command::Wait, command::Extend, command::Rewind, command::RunTask>;

// Builds one request's result from its samples, and decides how its sequence goes on.
class Responder {
 public:
  virtual ~Responder() = default;

  // Returns the text that can now be shown, which is always valid UTF-8.
  virtual std::string add(const Sample& sample) = 0;
  virtual bool is_complete() const = 0;
  // After each sample that leaves it incomplete.
  virtual SequenceCommand next_command(const Sample& sample) {
    return sample.is_sampled ? SequenceCommand(command::Extend{sample.token.id}) : command::Wait();
  }
  // So far. Once it is complete, the caller may move from it.
  virtual Result& result() = 0;
};

struct PreparedRequest {
  SequenceRequest sequence;
  std::unique_ptr<Responder> responder;
  uint64_t context = 0;  // equal for requests that begin with the same image or scored context; else 0
};

// The given one, or else a fresh one.
uint64_t seed_for(const GenerationOptions& options);

}  // namespace shoal
