#pragma once

#include "engine/session.h"
#include "image/image.h"
#include "models/cogwam/config.h"
#include "models/cogwam/planner.h"
#include "models/cogwam/statistics.h"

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
  // With a stitched image in place of the request's, and the noise that its actions start from.
  PreparedRequest prepare(const Request& request, Image image, std::vector<float> noise) const;

  const cogwam::Config& config() const;
  const Statistics& statistics() const { return statistics_; }

 private:
  Prompt make_prompt(const Request& request, Image image) const;

  const CogWam& model_;
  Precision precision_;
  Statistics statistics_;
  PlannerSetup setup_;
  std::vector<int32_t> placeholders_;
};

}  // namespace policy
}  // namespace shoal
