#include "models/cogwam/config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "models/shared/config_keys.h"
#include "weights/hub.h"

namespace shoal::cogwam {
namespace {

constexpr int64_t kMaxRows = 4096;

void refuse_unreleased_variants(const JsonObject& framework) {
  const auto require = [](const JsonObject& object, const char* key, const Json& released) {
    if (!object.has(key) || object.json().at(key) == released) return;
    object.reject(key, fmt::format("selects a variant of CogWAM that is not supported; it must be {}",
                                   released.dump()));
  };
  const JsonObject flow = framework.object("world_action_mot");
  require(flow, "interaction_mode", "base");
  require(flow, "layerwise_planner_coupling", false);
  require(flow, "action_prediction_type", "velocity");
  require(flow, "action_velocity_target", "noise_minus_clean");
  const JsonObject text = framework.object("planner").object("text_supervision");
  require(text, "mode", "event_driven_memory_ntp");
  require(text.object("history"), "enabled", false);
  require(framework.object("qwenvl"), "enable_thinking", false);
  require(framework.object("dino"), "current_dino_pool", nullptr);
  require(framework.object("dino"), "stats_path", nullptr);
}

// The setting may be ${oc.env:NAME} or ${oc.env:NAME,fallback}.
std::string resolved(const std::string& setting) {
  constexpr std::string_view kStart = "${oc.env:";
  if (!setting.starts_with(kStart) || !setting.ends_with('}')) return setting;
  const std::string inner = setting.substr(kStart.size(), setting.size() - kStart.size() - 1);
  const size_t comma = inner.find(',');
  if (const char* value = std::getenv(inner.substr(0, comma).c_str())) return value;
  return comma == std::string::npos ? "" : inner.substr(comma + 1);
}

struct Companion {
  std::string subfolder;
  std::string flag;
  std::string hub_name;
  std::string needed_files;
};

Path locate(const Companion& companion, const std::optional<std::string>& given, const std::string& setting,
            const Path& folder) {
  if (given) return blaming(companion.flag, [&] { return resolve_model_folder(*given); });
  for (const std::string& name : {(folder / companion.subfolder).string(), resolved(setting),
                                  (folder / ".." / companion.subfolder).string(), companion.hub_name}) {
    try {
      if (!name.empty()) return resolve_model_folder(name);
    } catch (const InputError&) {
      continue;
    }
  }
  fail("{}: CogWAM also needs {} of {}; fetch that with `hf download {}`, or name its folder with {}",
       folder.string(), companion.needed_files, companion.hub_name, companion.hub_name, companion.flag);
}

PlannerConfig read_planner(const JsonObject& planner) {
  const JsonObject text = planner.object("text_supervision");
  const PromptTemplate prompt(text.required<std::string>("prompt_template"),
                              text.origin() + ": prompt_template");
  prompt.fill([&](const std::string& name) {
    if (name != "instruction" && name != "semantic_memory" && name != "cached_current_subtask") {
      text.reject("prompt_template", fmt::format("names {{{}}}, which a request does not have", name));
    }
    return name;
  });
  return {.world_queries = planner.count("num_world_queries", std::nullopt, kMaxRows),
          .action_queries = planner.count("num_action_queries", std::nullopt, kMaxRows),
          .world_token = planner.get<std::string>("world_placeholder_token", "<WORLD_PLAN>"),
          .action_token = planner.get<std::string>("action_placeholder_token", "<ACTION_PLAN>"),
          .keep_token = text.get<std::string>("keep_token", "<KEEP>"),
          .update_token = text.get<std::string>("update_token", "<UPDATE>"),
          .prompt = prompt,
          .max_new_tokens = text.count("max_new_tokens", 96)};
}

FlowConfig read_flow(const JsonObject& flow) {
  const int64_t heads = flow.count("num_attention_heads");
  const int64_t frequencies = flow.count("time_frequency_dim", 256);
  if (frequencies % 2 != 0) flow.reject("time_frequency_dim", "must be even");
  return {.block_count = flow.count("num_layers", std::nullopt, /*max=*/1024),
          .heads = grid_heads(flow, heads * flow.count("attention_head_dim"), heads),
          .world = {flow.count("world_hidden_size"), flow.count("world_ffn_dim")},
          .action = {flow.count("action_hidden_size"), flow.count("action_ffn_dim")},
          .epsilon = flow.positive("norm_eps", 1e-6),
          .time_frequencies = frequencies,
          .world_grid = {flow.count("world_grid_height", std::nullopt, kMaxRows),
                         flow.count("world_grid_width", std::nullopt, kMaxRows)},
          .shift = flow.positive("action_infer_shift", 5),
          .time_scale = flow.positive("action_num_train_timesteps", 1000),
          .usual_steps = flow.count("num_inference_timesteps", 20, kMaxPolicySteps)};
}

}  // namespace

Config Config::read(const ModelSource& source) {
  const JsonObject framework = source.config.object("framework");
  if (framework.get<std::string>("name", "") != "CogWAM") framework.reject("name", "must be CogWAM");
  refuse_unreleased_variants(framework);
  const JsonObject dino = framework.object("dino");
  const std::vector<int64_t> size = dino.list<int64_t>("image_size");
  if (size.size() != 2 || std::ranges::min(size) < 1 || std::ranges::max(size) > kMaxRows) {
    dino.reject("image_size", fmt::format("must be a height and a width of up to {} pixels", kMaxRows));
  }
  const JsonObject data = source.config.object("datasets").object("vla_data");
  if (data.has("obs_image_size") && data.list<int64_t>("obs_image_size") != std::vector{size[1], size[0]}) {
    data.reject("obs_image_size", "must be the width and height of framework.dino.image_size");
  }
  const JsonObject actions = framework.object("action_model");
  return {.base_vlm = locate({"base_vlm", "--base-vlm", "Alibaba-DAMO-Academy/RynnBrain1.1-2B",
                              "the configuration and tokenizer"},
                             source.options.base_vlm,
                             framework.object("qwenvl").get<std::string>("base_vlm", ""), source.folder),
          .dino = locate({"dino", "--dino", "facebook/dinov3-vitb16-pretrain-lvd1689m", "the weights"},
                         source.options.dino, dino.get<std::string>("hf_model_id", ""), source.folder),
          .planner = read_planner(framework.object("planner")),
          .flow = read_flow(framework.object("world_action_mot")),
          .image_width = size[1],
          .image_height = size[0],
          .horizon = actions.count("action_horizon", std::nullopt, kMaxRows),
          .action_size = actions.count("action_dim", std::nullopt, kMaxRows),
          .state_size = actions.count("state_dim", std::nullopt, kMaxRows)};
}

}  // namespace shoal::cogwam
