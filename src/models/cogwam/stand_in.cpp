// What `shoal synth` needs of CogWAM.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "models/cogwam/cogwam.h"
#include "models/qwen3_5/qwen3_5.h"

namespace shoal {

StandInText CogWam::stand_in_text() const {
  StandInText text = GridModel::stand_in_text();
  text.size -= std::ssize(tokenizer_options().appended);
  text.others.emplace_back(qwen3_5::kTurnStart);
  text.chat_template.clear();
  return text;
}

// The planner's configuration is changed where it lies.
JsonObject CogWam::with_layers(const JsonObject& config, int64_t count, const Path& folder) const {
  const Path base = folder / text_companion();
  write_file(base / kConfigFile, Model::with_layers(load_config(base), count, base).json().dump(2) + "\n");
  Json changed = config.json();
  Json& blocks = changed["framework"]["world_action_mot"]["num_layers"];
  blocks = std::min(blocks.get<int64_t>(), count);
  return JsonObject::of(std::move(changed), config.origin());
}

// The list of shapes, which alone tells the size of the vocabulary, and statistics that scale nothing.
void CogWam::write_stand_in_files(const Path& folder) const {
  Json shapes;
  for (const TensorSpec& tensor : description().tensors) {
    if (companion_in(tensor.name).empty()) shapes[tensor.name] = Json::array({"bfloat16", tensor.shape});
  }
  write_file(folder / cogwam::kShapeListFile, shapes.dump(2) + "\n");
  if (path_exists(folder / cogwam::kStatisticsFile)) return;
  const auto unscaled = [](int64_t size) {
    return Json{{"mean", std::vector(size, 0)}, {"std", std::vector(size, 1)}};
  };
  const Json robot = {{"state", unscaled(config_.state_size)}, {"action", unscaled(config_.action_size)}};
  write_file(folder / cogwam::kStatisticsFile, Json{{"new_embodiment", robot}}.dump(2) + "\n");
}

// Random weights write no update that parses. The head's last two rows, for keeping and updating, thus become
// zeros: a tie, on which the planner keeps its subtask.
void CogWam::adjust_stand_in_weights(std::vector<TensorGroup>& tensors) const {
  const TensorSpec& head = description().tensors[decoder().head.weights.front()];
  TensorGroup& group =
      *std::ranges::find(tensors, head.name, [](const TensorGroup& it) { return it.entries.front().name; });
  const int64_t first_zero = group.entries.front().byte_count() / head.row_count() * (head.row_count() - 2);
  group.write = [write = group.write, first_zero](const TensorSink& sink) {
    write([&](const std::string& name, int64_t offset, std::span<const std::byte> bytes) {
      const int64_t kept = std::clamp<int64_t>(first_zero - offset, 0, std::ssize(bytes));
      sink(name, offset, bytes.first(kept));
      sink(name, offset + kept, std::vector<std::byte>(bytes.size() - kept));
    });
  };
}

}  // namespace shoal
