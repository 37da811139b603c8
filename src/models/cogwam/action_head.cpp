#include "models/cogwam/action_head.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "layers/rotary.h"
#include "models/cogwam/flow.h"

namespace shoal::cogwam {
namespace {

constexpr double kTheta = 10000;  // of the rotary embeddings and of the time's

int64_t bytes_of(const Tensor& tensor) { return tensor.rows * tensor.cols * size_of(tensor.dtype); }

// Cosines, and then sines.
std::vector<float> embed_time(double time, int64_t width) {
  const int64_t half = width / 2;
  std::vector<float> waves(width);
  for (int64_t i = 0; i < half; ++i) {
    const double angle = time * std::pow(kTheta, -static_cast<double>(i) / static_cast<double>(half));
    waves[i] = static_cast<float>(std::cos(angle));
    waves[half + i] = static_cast<float>(std::sin(angle));
  }
  return waves;
}

// One stage's blocks of a stream.
class Stream {
 public:
  // Its rows are a grid, or a column of steps in time.
  Stream(const StreamSpec& spec, Range blocks, const PatchGrid& rows, const RotarySpec& rotary,
         int64_t time_width, Loader& loader)
      : width_(spec.blocks.front().width),
        time_width_(time_width),
        context_(spec.context, loader),
        time_embedding_(spec.time_embedding, loader),
        time_projection_(spec.time_projection, loader),
        rotary_(rotary, loader) {
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      blocks_.emplace_back(spec.blocks[block], loader);
    }
    for (int32_t index = 0; index < rows.count(); ++index) {
      const auto [row, column] = rows.place_of(index);
      positions_.push_back({index, static_cast<int32_t>(row), static_cast<int32_t>(column)});
    }
  }

  Tensor make_hidden(Workspace::Frame& frame) const { return frame.floats(std::ssize(positions_), width_); }

  void read_context(Runtime& runtime, Tensor plan_and_state) const {
    Workspace::Frame frame(runtime.workspace);
    const Tensor context = frame.activations(plan_and_state.rows, width_);
    context_.apply(runtime, plan_and_state, context);
    for (const FlowBlock& block : blocks_) block.read_context(runtime, context);
  }

  // Each block sees the first `visible_rows` of its `keys_values`.
  void run(Runtime& runtime, double time, const std::vector<HeldActivations>& keys_values,
           int64_t visible_rows, bool wants_only_keys, Tensor hidden) const {
    Workspace::Frame frame(runtime.workspace);
    const Tensor embedded = frame.floats(1, width_);
    time_embedding_.apply(runtime, frame.floats(embed_time(time, time_width_), time_width_), embedded);
    runtime.device.activate(Activation::silu, embedded);
    const Tensor modulation = frame.floats(1, time_projection_.outputs());
    time_projection_.apply(runtime, embedded, modulation);
    const Tensor angles = rotary_.angles(runtime, frame, positions_);
    for (size_t block = 0; block < blocks_.size(); ++block) {
      blocks_[block].apply(
          runtime,
          {modulation.in_rows_of(width_), angles, keys_values[block].tensor.row_range({0, visible_rows}),
           wants_only_keys && block + 1 == blocks_.size()},
          hidden);
    }
  }

 private:
  int64_t width_;
  int64_t time_width_;
  Mlp context_;
  Mlp time_embedding_;
  Linear time_projection_;
  Rotary rotary_;
  std::vector<RotaryPosition> positions_;
  std::vector<FlowBlock> blocks_;
};

Range blocks_in(const StreamsSpec& spec, const Stage& stage) {
  const auto first_from = [&](int64_t layer) {
    return std::ranges::lower_bound(spec.layer_of_block, layer) - spec.layer_of_block.begin();
  };
  return {first_from(stage.layers.begin), first_from(stage.layers.end)};
}

class Streams final : public TaskRunner {
 public:
  Streams(const Config& config, const StreamsSpec& spec, const Stage& stage, Loader& loader)
      : config_(config),
        blocks_(blocks_in(spec, stage)),
        state_input_(spec.state_input, loader),
        world_(spec.world, blocks_, config.flow.world_grid, grid_rotary(config.flow.heads.size, kTheta),
               config.flow.time_frequencies, loader),
        action_(spec.action, blocks_, {config.horizon, 1}, plain_rotary(config.flow.heads.size, kTheta),
                config.flow.time_frequencies, loader) {
    if (stage.is_first) {
      inputs_ = std::make_unique<Inputs>(
          Inputs{Dino(spec.dino, loader), spec.dino.width, Linear(spec.world_input, loader),
                 loader.floats(spec.frame_embedding), Linear(spec.action_input, loader)});
    }
    if (stage.is_last) action_output_ = std::make_unique<Linear>(spec.action_output, loader);
    const int64_t width = 2 * loader.shard().share_of(config.flow.heads.keys()).size();
    while (std::ssize(keys_values_) < blocks_.size()) {
      keys_values_.emplace_back(loader, world_rows() + config.horizon, width);
    }
  }

  FamilyTask largest_task() const override {
    ActionInput input = {
        .plan = std::vector<float>(config_.planner.queries() * state_input_.outputs()),
        .patches = std::vector<float>(config_.image_width * config_.image_height * kChannels),
        .state = std::vector<float>(config_.state_size),
        .noise = std::vector<float>(config_.horizon * config_.action_size),
        .schedule = flow_schedule(config_.flow, /*steps=*/1, Precision::f32)};
    return {.inputs = std::move(input).to_task_inputs()};
  }

  // Returns the actions, still normalized.
  std::vector<float> run(Runtime& runtime, Communicator& pipeline, const FamilyTask& task) const override {
    const ActionInput input = ActionInput::of(task.inputs);
    const auto world_plan =
        std::span(input.plan).first(config_.planner.world_queries * state_input_.outputs());
    read_context(runtime, world_, world_plan, input.state);
    read_context(runtime, action_, std::span(input.plan).subspan(world_plan.size()), input.state);
    observe(runtime, pipeline, input.patches);

    // The last stage moves the actions, and hands them back to the first.
    Workspace::Frame frame(runtime.workspace);
    const Tensor actions = frame.floats(input.noise, config_.action_size);
    const int last = pipeline.size() - 1;
    for (size_t step = 0; step < input.schedule.times.size(); ++step) {
      if (last > 0 && step > 0) {
        if (pipeline.rank() == last) pipeline.send(actions.data, bytes_of(actions), 0);
        if (pipeline.rank() == 0) pipeline.receive(actions.data, bytes_of(actions), last);
      }
      advance(runtime, pipeline, input.schedule.times[step], input.schedule.deltas[step], actions);
    }
    std::vector<float> result(pipeline.rank() == last ? input.noise.size() : 0);
    runtime.device.download(actions.data, std::as_writable_bytes(std::span(result)));
    return result;
  }

 private:
  // What only the first stage has.
  struct Inputs {
    Dino dino;
    int64_t dino_width;
    Linear world;
    Memory frame_embedding;
    Linear action;
  };

  int64_t world_rows() const { return config_.flow.world_grid.count(); }

  void read_context(Runtime& runtime, const Stream& stream, std::span<const float> plan,
                    const std::vector<float>& state) const {
    Workspace::Frame frame(runtime.workspace);
    const int64_t width = state_input_.outputs();
    const Tensor rows = frame.floats((std::ssize(plan) / width) + 1, width);
    runtime.device.upload(std::as_bytes(plan), rows.data);
    state_input_.apply(runtime, frame.floats(state, config_.state_size),
                       rows.row_range({rows.rows - 1, rows.rows}));
    stream.read_context(runtime, rows);
  }

  void observe(Runtime& runtime, Communicator& pipeline, const std::vector<float>& patches) const {
    Workspace::Frame frame(runtime.workspace);
    const Tensor hidden = world_.make_hidden(frame);
    if (inputs_ != nullptr) {
      Workspace::Frame inner(runtime.workspace);
      const Tensor features = inner.floats(hidden.rows, inputs_->dino_width);
      inputs_->dino.encode(runtime, patches, features);
      inputs_->world.apply(runtime, features, hidden);
      runtime.device.add({inputs_->frame_embedding.data(), hidden.rows, hidden.cols, /*stride=*/0}, hidden);
    } else {
      pipeline.receive(hidden.data, bytes_of(hidden), pipeline.rank() - 1);
    }
    world_.run(runtime, /*time=*/0, keys_values_, world_rows(), blocks_.end == config_.flow.block_count,
               hidden);
    if (action_output_ == nullptr) pipeline.send(hidden.data, bytes_of(hidden), pipeline.rank() + 1);
  }

  void advance(Runtime& runtime, Communicator& pipeline, float time, float delta, Tensor actions) const {
    Workspace::Frame frame(runtime.workspace);
    const Tensor hidden = action_.make_hidden(frame);
    if (inputs_ != nullptr) {
      inputs_->action.apply(runtime, actions, hidden);
    } else {
      pipeline.receive(hidden.data, bytes_of(hidden), pipeline.rank() - 1);
    }
    action_.run(runtime, time, keys_values_, world_rows() + hidden.rows, /*wants_only_keys=*/false, hidden);
    if (action_output_ == nullptr) {
      pipeline.send(hidden.data, bytes_of(hidden), pipeline.rank() + 1);
      return;
    }
    const Tensor velocity = frame.floats(actions.rows, actions.cols);
    action_output_->apply(runtime, hidden, velocity);
    runtime.device.add_rows(velocity, nullptr, delta, actions);
  }

  const Config& config_;
  Range blocks_;
  Linear state_input_;
  Stream world_;
  Stream action_;
  std::unique_ptr<const Inputs> inputs_;
  std::unique_ptr<const Linear> action_output_;
  std::vector<HeldActivations> keys_values_;  // for each block: the world's rows, and then the actions'
};

}  // namespace

std::unique_ptr<TaskRunner> load_streams(const Config& config, const StreamsSpec& spec, const Stage& stage,
                                         Loader& loader) {
  return std::make_unique<Streams>(config, spec, stage, loader);
}

}  // namespace shoal::cogwam
