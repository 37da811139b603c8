#pragma once

#include <vector>

#include "image/image.h"
#include "models/cogwam/cogwam.h"
#include "models/cogwam/planner.h"
#include "models/cogwam/statistics.h"
#include "models/interface/policy.h"

namespace shoal::cogwam {

// Turns requests with an observation into work for the engine.
class CogWamPolicy final : public Policy {
 public:
  // The arguments must outlive it.
  CogWamPolicy(const CogWam& model, const Checkpoint& checkpoint, const TextFiles& text, Precision precision);

  void validate(const Request& request) const override;
  PreparedRequest prepare(const Request& request) const override;
  // With a stitched image in place of the request's, and the noise that its actions start from.
  PreparedRequest prepare(const Request& request, Image image, std::vector<float> noise) const;

  int usual_port() const override { return 7777; }
  // These two are in protocol.cpp.
  std::string greeting() const override;
  std::unique_ptr<PolicyMessage> open_message(std::string_view bytes, const Request& defaults) const override;

  const Config& config() const { return model_.config(); }

 private:
  Prompt make_prompt(const Request& request, Image image) const;

  const CogWam& model_;
  const Checkpoint& checkpoint_;
  Precision precision_;
  Statistics statistics_;
  PlannerSetup setup_;
  std::vector<int32_t> placeholders_;
};

}  // namespace shoal::cogwam
