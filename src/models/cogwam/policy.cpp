#include "models/cogwam/policy.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/digest.h"
#include "base/error.h"
#include "models/cogwam/cameras.h"
#include "models/cogwam/cogwam.h"
#include "models/cogwam/flow.h"
#include "models/qwen3_5/qwen3_5.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal::cogwam {
namespace {

constexpr std::string_view kNoMemory = "None.";

const Observation& observation_of(const Request& request) {
  if (!request.observation) fail("a robot's policy needs a request with an observation");
  return *request.observation;
}

PlannerSetup set_up(const CogWam& model, const TextFiles& text, int64_t max_model_len) {
  const PlannerConfig& planner = model.config().planner;
  PlannerSetup setup = {.tokenizer = &text.tokenizer(),
                        .keep_text = planner.keep_token,
                        .update_text = planner.update_token,
                        .keep = text.id_of(planner.keep_token),
                        .update = text.id_of(planner.update_token),
                        .turn_end = text.id_of(qwen3_5::kTurnEnd),
                        .end_of_text = text.id_of(qwen3_5::kEndOfText),
                        .queries = std::vector<int32_t>(planner.queries()),
                        .max_new_tokens = planner.max_new_tokens,
                        .max_model_len = max_model_len};
  const int64_t vocabulary = model.description().vocabulary_size;
  if (std::max(setup.keep, setup.update) >= vocabulary) {
    fail("{}: has more tokens than the policy's {}; --base-vlm must name the model that it was trained from",
         text.folder.string(), vocabulary);
  }
  std::iota(setup.queries.begin(), setup.queries.end(), vocabulary);
  return setup;
}

void check_words_and_steps(const Request& request) {
  const Observation& observation = observation_of(request);
  if (!request.prompt) fail("a policy needs an instruction");
  require_valid_utf8(*request.prompt, "the instruction");
  for (const auto& [key, text] : {std::pair{"semantic_memory", observation.semantic_memory},
                                  {"cached_current_subtask", observation.cached_current_subtask}}) {
    if (text && trimmed(*text).empty()) fail("{} is empty; leave it out, or write {}", key, kNoMemory);
  }
  if (!std::ranges::all_of(observation.state, [](double value) { return std::isfinite(value); })) {
    fail("state holds NaN or infinity");
  }
  check_limits(observation_options(), observation);
}

}  // namespace

void CogWamPolicy::validate(const Request& request) const {
  check_words_and_steps(request);
  if (request.images.size() != 1 && request.images.size() != 3) {
    fail(
        "images must be the cameras of head, left wrist and right wrist, or one stitched image, but there "
        "are {}",
        request.images.size());
  }
}

CogWamPolicy::CogWamPolicy(const CogWam& model, const Checkpoint& checkpoint, const TextFiles& text,
                           Precision precision)
    : model_(model),
      checkpoint_(checkpoint),
      precision_(precision),
      statistics_(checkpoint.folder() / kStatisticsFile, config().state_size, config().action_size),
      setup_(set_up(model, text, text.context)),
      placeholders_{text.id_of(config().planner.world_token), text.id_of(config().planner.action_token)} {}

// One turn of Qwen's chat format, with thinking off. The base model's folder need not have a template.
Prompt CogWamPolicy::make_prompt(const Request& request, Image image) const {
  const Observation& observation = observation_of(request);
  const std::string question = model_.config().planner.prompt.fill([&](const std::string& name) {
    if (name == "instruction") return request.prompt.value_or("");
    const auto& text =
        name == "semantic_memory" ? observation.semantic_memory : observation.cached_current_subtask;
    return std::string(text ? trimmed(*text) : kNoMemory);
  });
  const GridModel::Vision& vision = model_.vision();
  const std::string content =
      vision.tokens.start.text + vision.tokens.slot.text + vision.tokens.end.text + question;
  const std::vector<int32_t> ids =
      setup_.tokenizer->encode(fmt::format("{0}user\n{1}{2}\n{0}assistant\n<think>\n\n</think>\n\n",
                                           qwen3_5::kTurnStart, trimmed(content), qwen3_5::kTurnEnd));
  if (std::ranges::find_first_of(ids, placeholders_) != ids.end()) {
    fail("the text holds {} or {}, which stand for the planner's queries",
         model_.config().planner.world_token, model_.config().planner.action_token);
  }

  const auto pixels = std::make_shared<const Image>(std::move(image));
  const auto make_input = [&vision, pixels] {
    return std::make_shared<const ImageInput>(vision.images.preprocess(*pixels));
  };
  return place_images(ids, vision.tokens.slot,
                      {{.content = short_digest_of(
                            {reinterpret_cast<const char*>(pixels->pixels.data()), pixels->pixels.size()}),
                        .width = pixels->width,
                        .height = pixels->height,
                        .input = make_input(),
                        .remake_input = make_input}});
}

PreparedRequest CogWamPolicy::prepare(const Request& request) const {
  validate(request);
  const std::vector<std::string>& sources = request.images;
  Image image = load_image(sources.front());
  if (sources.size() > 1) image = stitch_cameras(image, load_image(sources[1]), load_image(sources[2]));
  return prepare(request, std::move(image),
                 normal_noise(seed_for(request.options), config().horizon * config().action_size));
}

PreparedRequest CogWamPolicy::prepare(const Request& request, Image image, std::vector<float> noise) const {
  check_words_and_steps(request);
  const Config& config = model_.config();
  const Observation& observation = observation_of(request);
  if (std::ssize(observation.state) != config.state_size) {
    fail("state must be {} numbers, not {}", config.state_size, observation.state.size());
  }
  const Statistics::Robot& robot = statistics_.robot(observation.unnorm_key);
  image = resize_bicubic(std::move(image), config.image_width, config.image_height, Resizer::pillow);
  ActionInput input = {.patches = cut_patches(image, model_.dino_patches()).patches,
                       .state = robot.state.normalize(observation.state),
                       .noise = std::move(noise),
                       .schedule = flow_schedule(
                           config.flow, observation.num_steps.value_or(config.flow.usual_steps), precision_)};

  SequenceRequest sequence = {.prompt = make_prompt(request, std::move(image)),
                              .max_tokens = 1 + setup_.max_new_tokens,
                              .may_rewind = true,
                              .rules = {.allowed_at_start = {setup_.update}}};
  if (observation.semantic_cache_valid.value_or(observation.cached_current_subtask.has_value())) {
    sequence.rules.allowed_at_start.push_back(setup_.keep);
  }
  Result result = {.prompt_tokens = std::ssize(sequence.prompt.token_ids)};
  if (result.prompt_tokens + sequence.max_tokens > setup_.max_model_len) {
    fail(
        "the prompt's {} tokens leave no room for a completion of {} in a context of {}; shorten the memory, "
        "or raise --max-model-len",
        result.prompt_tokens, sequence.max_tokens, setup_.max_model_len);
  }
  if (request.options.return_prompt_ids) result.prompt_token_ids = sequence.prompt.token_ids;
  return {std::move(sequence),
          std::make_unique<Planner>(setup_, robot.action, std::move(input), std::move(result))};
}

}  // namespace shoal::cogwam

namespace shoal {

std::unique_ptr<Policy> CogWam::policy(const Checkpoint& checkpoint, const TextFiles& text,
                                       Precision precision) const {
  return std::make_unique<cogwam::CogWamPolicy>(*this, checkpoint, text, precision);
}

}  // namespace shoal
