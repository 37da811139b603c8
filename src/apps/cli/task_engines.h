#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/session.h"

// Tasks share one loaded model, though each may scale and cut its images in its own way.

namespace shoal::cli {

// Of the options, by task, those with room for the largest images. Throws if they differ in anything but
// images and chat templates.
EngineOptions shared_engine(const std::map<std::string, EngineOptions>& by_task);

// The frontends of a session, by the options of the tasks.
class TaskFrontends {
 public:
  explicit TaskFrontends(const Session& session) : session_(session) {}

  const Frontend& of(const EngineOptions& options);

 private:
  struct Variant {
    std::unique_ptr<const DescribedModel> model;
    std::unique_ptr<const Frontend> frontend;
  };

  const Session& session_;
  std::map<std::string, Variant> variants_;
};

}  // namespace shoal::cli
