#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"

namespace shoal {

// A Jinja template as lm-evaluation-harness's tasks have them. Cheap to copy, and safe to use from several
// threads.
class TaskTemplate {
 public:
  // Errors start with `flag`.
  TaskTemplate(std::string_view source, std::string_view flag);

  std::string render(const OrderedJson& variables) const;

 private:
  struct Program;

  std::shared_ptr<const Program> program_;
};

}  // namespace shoal
