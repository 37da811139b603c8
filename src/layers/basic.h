#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/linear.h"
#include "layers/specs.h"
#include "layers/workspace.h"
#include "weights/loading/loader.h"

namespace shoal {

// Activations that outlive a step.
struct HeldActivations {
  HeldActivations(Loader& loader, int64_t rows, int64_t cols)
      : memory(loader.allocate(rows * cols * size_of(loader.device().activation_dtype()))),
        tensor{memory.data(), rows, cols, cols, loader.device().activation_dtype()} {}

  Memory memory;
  Tensor tensor;
};

class Norm {
 public:
  Norm(const NormSpec& spec, Loader& loader);
  static std::optional<Norm> load_if(const std::optional<NormSpec>& spec, Loader& loader);

  void apply(Runtime& runtime, Tensor input, Tensor output) const {
    runtime.device.normalize(norm_, input, output);
  }
  // Adds `update` to `hidden` first.
  void apply_to_sum(Runtime& runtime, Tensor update, Tensor hidden, Tensor output) const {
    runtime.device.add_and_normalize(update, hidden, norm_, output);
  }

 private:
  Memory weight_;
  Memory bias_;
  Normalization norm_;
};

class Mlp {
 public:
  Mlp(const MlpSpec& spec, Loader& loader);

  int64_t outputs() const { return down_.outputs(); }
  void apply(Runtime& runtime, Tensor input, Tensor output) const;

 private:
  Linear up_;
  Linear down_;
  Activation activation_;
  bool is_gated_;
};

class Rotary {
 public:
  // `spec.stored` is not read.
  Rotary(const RotarySpec& spec, Loader& loader);

  // In `frame`. `positions` are on the device.
  Tensor angles(Runtime& runtime, Workspace::Frame& frame, const RotaryPosition* positions,
                int64_t rows) const;
  Tensor angles(Runtime& runtime, Workspace::Frame& frame,
                const std::vector<RotaryPosition>& positions) const {
    return angles(runtime, frame, frame.upload(positions), std::ssize(positions));
  }

 private:
  int64_t pairs_;
  float amplitude_;
  Memory frequencies_;
  Memory long_frequencies_;
  Memory axes_;
};

// Each rank looks up the ids in its shard of the vocabulary, and the sum over ranks has them all.
class Embedding {
 public:
  Embedding(const DecoderSpec& spec, Loader& loader);

  // `ids` are on the device.
  void apply(Runtime& runtime, const int32_t* ids, Tensor output) const;

 private:
  struct Table {
    std::shared_ptr<const Weight> rows;
    int64_t first_id = 0;
  };

  std::vector<Table> tables_;
  float scale_;
};

}  // namespace shoal
