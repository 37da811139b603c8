#pragma once

#include "apps/cli/commands.h"
#include "apps/cli/flags.h"

// Flags that several commands share.

namespace shoal::cli {

void add_companions(Flags& flags, EngineOptions& engine);
void add_model(Flags& flags, EngineOptions& engine);
void add_num_steps(Flags& flags, std::optional<int64_t>& num_steps);
void add_quantize(Flags& flags, std::optional<QuantType>& quantize);
void add_device_flags(Flags& flags, EngineOptions& engine);
// All that a plan depends on.
void add_placement_flags(Flags& flags, EngineOptions& engine);
void add_engine_flags(Flags& flags, EngineOptions& engine);
void add_cluster_flags(Flags& flags, ClusterFlags& cluster);
void add_generation_flags(Flags& flags, GenerationOptions& options, std::string_view usual_max_tokens);
// Over HTTP, the route and the request decide these.
void add_line_flags(Flags& flags, GenerationOptions& options);
void add_output_folder(Flags& flags, std::string& output, std::string& max_shard_size);
void add_run_flags(Flags& flags, RequestCommand& command);
void add_request_flags(Flags& flags, RequestCommand& command);

}  // namespace shoal::cli
