#pragma once

#include <memory>

#include "layers/task_runner.h"
#include "models/cogwam/streams.h"

namespace shoal::cogwam {

// `config` and `spec` must outlive the result.
std::unique_ptr<TaskRunner> load_streams(const Config& config, const StreamsSpec& spec, const Stage& stage,
                                         Loader& loader);

}  // namespace shoal::cogwam
