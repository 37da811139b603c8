#pragma once

#include "engine/session.h"
#include "image/image.h"
#include "policy/planner.h"
#include "policy/statistics.h"

namespace shoal {

class CogWam;

namespace policy {

// Throws for what is wrong whatever the policy.
void validate_observation(const Request& request);

// Turns requests with an observation into work for the engine, on any thread. It lives on rank 0, and must
// outlive what it prepares.
class Policy {
 public:
  // Throws unless the session's model is a policy.
  explicit Policy(const Session& session);

  // Throws an InputError for a request that cannot run.
  PreparedRequest prepare(const Request& request) const;

 private:
  Image read_picture(const std::vector<std::string>& sources) const;
  Prompt make_prompt(const Request& request, Image picture) const;

  const CogWam& model_;
  Precision precision_;
  Statistics statistics_;
  PlannerSetup setup_;
  std::vector<int32_t> placeholders_;
};

}  // namespace policy
}  // namespace shoal
