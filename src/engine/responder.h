#pragma once

#include <string>

#include "engine/sample.h"
#include "engine/scheduler.h"
#include "shoal/request.h"

namespace shoal {

// Builds one request's result from its samples, and decides how its sequence goes on.
class Responder {
 public:
  virtual ~Responder() = default;

  // Returns the text that can now be shown, which is always valid UTF-8.
  virtual std::string add(const Sample& sample) = 0;
  virtual bool is_complete() const = 0;
  // After each sample that leaves it incomplete.
  virtual void steer(const Sample& sample, Scheduler& scheduler) {
    if (sample.is_sampled) scheduler.extend(sample.sequence, sample.token.id);
  }
  // So far. Once it is complete, the caller may move from it.
  virtual Result& result() = 0;
};

}  // namespace shoal
