// CogWAM's own protocol: a MessagePack map in each WebSocket message.

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <filesystem>

#include "base/error.h"
#include "models/cogwam/flow.h"
#include "models/cogwam/message_pack.h"
#include "models/cogwam/policy.h"
#include "text/utf8.h"

namespace shoal::cogwam {
namespace {

constexpr int64_t kMaxExamples = 256;
constexpr int64_t kMaxTextBytes = 1 << 20;

std::vector<double> read_state_array(const JsonObject& example, const std::string& place) {
  if (!example.has("state")) example.reject("state", "is missing");
  const Json& given = example.json().at("state");
  if (!NumpyArray::is(given)) return read_state(example);
  const NumpyArray array = NumpyArray::of(given, place + ".state");
  if (array.shape.empty() || array.shape.back() != array.size() || array.size() > kMaxTextBytes) {
    example.reject("state",
                   fmt::format("must be one row, not of the shape [{}]", fmt::join(array.shape, ", ")));
  }
  std::vector<double> state(array.size());
  for (int64_t i = 0; i < array.size(); ++i) state[i] = array.at(i);
  return state;
}

// In levels from 0 to 255, or reals from 0 to 1.
Image read_image(const JsonObject& example, const std::string& place) {
  if (!example.has("image")) example.reject("image", "is missing");
  const Json& given = example.json().at("image");
  if (given.is_array() && given.size() != 1) {
    example.reject("image", fmt::format("must be one stitched image, not {}", given.size()));
  }
  const NumpyArray array = NumpyArray::of(given.is_array() ? given.front() : given, place + ".image");
  if (array.shape.size() != 3 || array.shape[2] != kChannels) {
    example.reject("image", fmt::format("must have the shape [height, width, 3], not [{}]",
                                        fmt::join(array.shape, ", ")));
  }
  Image image = blaming(place, [&] { return Image::of_size(array.shape[1], array.shape[0]); });
  for (int64_t i = 0; i < array.size(); ++i) {
    const double level = std::nearbyint(array.at(i) * (array.is_real ? 255 : 1));
    const bool is_level = level >= 0 && level <= 255;
    if (!is_level) {
      example.reject("image", fmt::format("holds {}, but must be within 0 and {}", array.at(i),
                                          array.is_real ? 1 : 255));
    }
    image.pixels[i] = static_cast<uint8_t>(level);
  }
  return image;
}

std::optional<std::string> read_text(const JsonObject& example, std::string_view key) {
  std::optional<std::string> text = example.optional<std::string>(key);
  if (text && std::ssize(*text) > kMaxTextBytes) {
    example.reject(key, fmt::format("is over the limit of {} bytes", kMaxTextBytes));
  }
  return text;
}

class ClientMessage final : public PolicyMessage {
 public:
  ClientMessage(JsonObject message, Request defaults, const CogWamPolicy& policy)
      : message_(std::move(message)), defaults_(std::move(defaults)), policy_(policy) {
    const Json type = message_.has("type") ? message_.json().at("type") : "infer";
    type_ = type == "ping" ? "ping" : "unknown";
    if (type == "infer" || type == "predict_action") type_ = kInference;
  }

  bool asks_for_actions() const override {
    if (type_ == "unknown") message_.reject("type", "must be infer, predict_action or ping");
    return type_ == kInference;
  }

  std::vector<PreparedRequest> prepare() const override {
    std::vector<PreparedRequest> sequences;
    if (type_ != kInference) return sequences;
    const JsonObject payload = message_.has("payload") ? message_.object("payload") : message_;
    if (payload.has("prev_action_chunk_normalized")) {
      payload.reject("prev_action_chunk_normalized", "asks for real-time chunking, which is not supported");
    }
    const std::vector<JsonObject> examples = payload.list<JsonObject>("examples");
    if (examples.empty() || std::ssize(examples) > kMaxExamples) {
      payload.reject("examples",
                     fmt::format("must hold from 1 to {} robots, not {}", kMaxExamples, examples.size()));
    }
    // One run of noise covers the whole batch.
    const int64_t chunk = policy_.config().horizon * policy_.config().action_size;
    const std::optional<int64_t> seed = payload.optional<int64_t>("mot_inference_seed");
    const std::vector<float> noise =
        normal_noise(seed_for({.seed = seed ? seed : defaults_.options.seed}), std::ssize(examples) * chunk);
    for (const JsonObject& example : examples) {
      const std::string place = fmt::format("{}: examples[{}]", message_.origin(), sequences.size());
      const Request request = read_example(example, payload, place);
      Image image = read_image(example, place);
      const auto mine = noise.begin() + (std::ssize(sequences) * chunk);
      sequences.push_back(
          blaming(place, [&] { return policy_.prepare(request, std::move(image), {mine, mine + chunk}); }));
    }
    return sequences;
  }

  std::string answer(const std::vector<Result>& results) const override {
    if (type_ != kInference) return respond(true, Json::object());
    Json data;
    std::vector<float> actions;
    std::vector<float> normalized;
    for (const Result& result : results) {
      const ActionChunk chunk = result.action.value_or(ActionChunk());
      for (const std::vector<float>& row : chunk.actions) std::ranges::copy(row, std::back_inserter(actions));
      for (const std::vector<float>& row : chunk.normalized_actions) {
        std::ranges::copy(row, std::back_inserter(normalized));
      }
      const OrderedJson words = planner_fields(chunk, result.text);
      for (const auto& field : words.items()) data[field.key()].push_back(Json(field.value()));
    }
    const std::vector<int64_t> shape = {std::ssize(results), policy_.config().horizon,
                                        policy_.config().action_size};
    data["actions"] = NumpyArray::from_floats(actions, shape);
    data["normalized_actions"] = NumpyArray::from_floats(normalized, shape);
    return respond(true, {{"data", std::move(data)}});
  }

  std::string refuse(const std::string& reason) const override {
    return respond(false, {{"error", {{"message", as_valid_utf8(reason)}}}});
  }

 private:
  static constexpr std::string_view kInference = "inference_result";

  Request read_example(const JsonObject& example, const JsonObject& payload, const std::string& place) const {
    std::optional<int64_t> steps = defaults_.observation.value_or(Observation()).num_steps;
    for (const std::string_view key : {"num_ddim_steps", "num_inference_steps"}) {
      if (payload.has(key)) steps = payload.count(key, std::nullopt, kMaxPolicySteps);
    }
    if (!example.has("lang")) example.reject("lang", "is missing");
    return {.prompt = read_text(example, "lang"),
            .observation = Observation{.state = read_state_array(example, place),
                                       .semantic_memory = read_text(example, "semantic_memory"),
                                       .cached_current_subtask = read_text(example, "cached_current_subtask"),
                                       .semantic_cache_valid = example.get("semantic_cache_valid", true),
                                       .num_steps = steps,
                                       .unnorm_key = payload.optional<std::string>("unnorm_key")}};
  }

  std::string respond(bool is_ok, Json fields) const {
    fields.update({{"status", is_ok ? "ok" : "error"},
                   {"ok", is_ok},
                   {"type", type_},
                   {"request_id", message_.json().value("request_id", Json("default"))}});
    return pack(fields);
  }

  JsonObject message_;
  Request defaults_;
  const CogWamPolicy& policy_;
  std::string_view type_;  // of the response
};

}  // namespace

// The client compares these with what it expects. Variants that would change the constants do not load.
std::string CogWamPolicy::greeting() const {
  const Config& config = model_.config();
  const JsonObject data = checkpoint_.config().object("datasets").object("vla_data");
  const JsonObject memory = data.object("text_annotations").object("event_memory");
  const auto setting = [](const JsonObject& object, const char* key, const Json& usual) {
    return object.json().value(key, usual);
  };
  const auto joints = [](const std::string& kind) -> Json {
    return {kind + ".left_joints", kind + ".left_gripper", kind + ".right_joints", kind + ".right_gripper"};
  };
  const std::vector<std::string> robots = statistics_.keys();
  const Path folder = std::filesystem::canonical(checkpoint_.folder());
  return pack({
      {"env", "cogwam_policy_server"},
      {"framework_name", "CogWAM"},
      {"ckpt_path", as_valid_utf8(folder.string())},
      {"action_chunk_size", config.horizon},
      {"action_keys", joints("action")},
      {"state_keys", joints("state")},
      {"expects_state", true},
      {"available_unnorm_keys", robots},
      {"default_unnorm_key", robots.size() == 1 ? Json(robots.front()) : Json()},
      {"obs_image_size", {config.image_width, config.image_height}},
      {"vlm_view_size", Json::array()},
      {"image_layout", setting(data, "image_layout", "tri_view_composite")},
      {"composite_view_key", setting(data, "composite_view_key", "video.tri_view_composite")},
      {"composite_source_view_keys",
       setting(data, "composite_source_view_keys",
               {"video.cam_high", "video.cam_left_wrist", "video.cam_right_wrist"})},
      {"text_planning_enabled", true},
      {"planner_text_cache_supported", false},
      {"planner_query_mask_contract", "positional_suffix_v2"},
      {"event_memory_enabled", true},
      {"event_semantic_fields",
       {{"memory", "semantic_memory"},
        {"cached_subtask", "cached_current_subtask"},
        {"decision", "semantic_decision"},
        {"memory_add", "memory_add"},
        {"cache_valid", "semantic_cache_valid"}}},
      {"event_empty_memory", setting(memory, "empty_memory", "None.")},
      {"event_empty_cached_subtask", setting(memory, "empty_cached_subtask", "None.")},
      {"event_semantic_offset", setting(memory, "semantic_offset", -10)},
      {"event_replan_interval", setting(memory, "replan_interval", 10)},
      {"mot_contract_version", "legacy_shared_context_state_world_v1"},
      {"mot_interaction_mode", "base"},
      {"mot_layerwise_planner_coupling", false},
      {"mot_multires_world_input", false},
      {"mot_num_inference_timesteps", config.flow.usual_steps},
      {"mot_action_prediction_type", "velocity"},
      {"mot_action_velocity_target", "noise_minus_clean"},
      {"mot_rtc_supported", false},
  });
}

std::unique_ptr<PolicyMessage> CogWamPolicy::open_message(std::string_view bytes,
                                                          const Request& defaults) const {
  Json value = unpack(bytes);
  if (!value.is_object()) fail("a message must be a MessagePack map, not {}", value.type_name());
  return std::make_unique<ClientMessage>(JsonObject::of(std::move(value), "the request"), defaults, *this);
}

}  // namespace shoal::cogwam
