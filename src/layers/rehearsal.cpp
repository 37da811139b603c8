#include "layers/rehearsal.h"

#include <numeric>

namespace shoal {
namespace {

class SilentGroup final : public Communicator {
 public:
  explicit SilentGroup(int size) : size_(size) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }
  void all_reduce(Tensor /*values*/) override {}
  void all_gather(const void* /*mine*/, int64_t /*bytes*/, void* /*all*/) override {}
  void broadcast(void* /*data*/, int64_t /*bytes*/, int /*root*/) override {}
  void send(const void* /*data*/, int64_t /*bytes*/, int /*to*/) override {}
  void receive(void* /*data*/, int64_t /*bytes*/, int /*from*/) override {}

 private:
  int size_;
};

// Every row is a sequence of its own and a vision token, and takes an adapter. All but one are sampled, which
// makes the last layer gather them.
Step longest_step(int64_t rows, bool has_blocks) {
  Step step = {.token_ids = std::vector<int32_t>(rows),
               .rotary_positions = std::vector<RotaryPosition>(rows),
               .vision_rows = std::vector<int32_t>(rows),
               .cache_slots = std::vector<int32_t>(rows),
               .adapters = std::vector<int32_t>(rows),
               .block_ends = std::vector<int32_t>(has_blocks ? rows : 0),
               .sequences = std::vector<StepSequence>(rows),
               .has_images = true,
               .samples = std::vector<SampleRequest>(rows - 1)};
  std::iota(step.vision_rows.begin(), step.vision_rows.end(), 0);
  return step;
}

}  // namespace

WorkspaceSize rehearse(Device& device, int tp, const Limits& limits, int64_t hidden_size,
                       DecoderStage& decoder, const TaskRunner* runner) {
  SilentGroup group(tp);
  Runtime runtime = {device, group, Workspace::for_dry_run(device), limits.max_encoder_rows(), {.of_all = 0}};
  SilentGroup pipeline(1);
  if (runner != nullptr) runner->run(runtime, pipeline, runner->largest_task());

  // One row more, so that even all but one are as many as a step can sample.
  const int64_t rows = limits.max_step_rows() + 1;
  Step step = longest_step(rows, limits.max_block_tokens > 0);
  if (const ImageEncoder* encoder = decoder.image_encoder()) {
    step.images = {{std::make_shared<const ImageInput>(encoder->largest_input()), step.vision_rows,
                    step.token_ids, /*adapter=*/0}};
  }
  Workspace::Frame frame(runtime.workspace);
  const DeviceStep uploaded = DeviceStep::upload(step, rows, /*max_pages=*/0, /*is_for_graph=*/false, frame);
  const Tensor hidden = frame.floats(decoder.input_rows(uploaded), hidden_size);
  if (decoder.has_embedding()) decoder.embed(runtime, uploaded, step.images, hidden);
  const Tensor output = decoder.run_layers(runtime, uploaded, hidden);
  if (const int64_t columns = decoder.logit_count(); columns > 0) {
    const int64_t sampled = std::min(limits.logit_rows(), output.rows);
    decoder.compute_logits(runtime, uploaded.sampled_adapters, output.row_range({0, sampled}),
                           Tensor::of(hidden.row(0), sampled, columns));
  }
  return {runtime.workspace.peak_bytes(), runtime.workspace.widest_bytes()};
}

}  // namespace shoal
