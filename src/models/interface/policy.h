#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/option.h"
#include "models/interface/sequence.h"

namespace shoal {

inline constexpr int64_t kMaxPolicySteps = 1000;

// The public Observation and ActionChunk as JSON, which all policies share.
const OptionTable<Observation>& observation_options();
std::span<const std::string_view> observation_keys();
// Image paths are taken relative to `folder`. What the line lacks comes from `defaults`.
Request read_observation(const JsonObject& line, const Request& defaults, const Path& folder);
// A robot's client may send it as a batch of one.
std::vector<double> read_state(const JsonObject& line);
// All of an answer but its actions.
OrderedJson planner_fields(const ActionChunk& action, const std::string& planner_text);

// One binary message of a robot's client, in the family's own protocol.
class PolicyMessage {
 public:
  virtual ~PolicyMessage() = default;

  // These two throw an InputError to refuse it. The first says whether it has any observation.
  virtual bool asks_for_actions() const = 0;
  virtual std::vector<PreparedRequest> prepare() const = 0;
  // The message to send back.
  virtual std::string answer(const std::vector<Result>& results) const = 0;
  virtual std::string refuse(const std::string& reason) const = 0;
};

// The ends of a model that gives a robot's actions and no text. It lives on rank 0, is safe to use from
// several threads, and must outlive what it makes.
class Policy {
 public:
  virtual ~Policy() = default;

  // Both throw an InputError for a request that cannot run. The first reads no image.
  virtual void validate(const Request& request) const = 0;
  virtual PreparedRequest prepare(const Request& request) const = 0;

  // For the WebSocket: the port that the family's clients expect, and what the server says first.
  virtual int usual_port() const = 0;
  virtual std::string greeting() const = 0;
  // Throws an InputError if the bytes are not of the protocol.
  virtual std::unique_ptr<PolicyMessage> open_message(std::string_view bytes,
                                                      const Request& defaults) const = 0;
};

}  // namespace shoal
