#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/matrix.h"
#include "weights/checkpoint.h"
#include "weights/safetensors_writer.h"
#include "weights/storage.h"
#include "weights/window.h"

namespace shoal {

// Gives the codes and scales of a window of a matrix, or of any of its rows. The window counts values, in
// whole blocks; see Quantization::row_length.
using PieceReader = std::function<MatrixPiece(const Window&)>;

// One of the stored tensors that make a matrix.
struct StoredPart {
  // What its bytes are in the order of.
  enum Order : uint8_t { by_outputs, by_inputs, read_whole };

  std::string name;
  Order order = read_whole;
};

// A way in which checkpoints store quantized matrices, with the settings that one configuration gives it.
// Planning, loading, pre-splitting, `inspect` and `synth` know a format by these functions alone.
class WeightFormat {
 public:
  virtual ~WeightFormat() = default;

  // As transformers' quant_method.
  virtual std::string_view name() const = 0;

  // These two are absent for a tensor that is left as floats. The first goes by the configuration alone, and
  // the second by the checkpoint's names and by those headers that it has.
  virtual std::optional<Quantization> configured(const Checkpoint& checkpoint,
                                                 const TensorSpec& tensor) const = 0;
  virtual std::optional<Quantization> find(const Checkpoint& checkpoint, const TensorSpec& tensor) const = 0;

  // The rest is for a tensor with that quantization. The codes come first.
  virtual std::vector<StoredPart> parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                        const Quantization& quantization) const = 0;
  // Throws if a header that is there disagrees.
  virtual void check_headers(const Checkpoint& checkpoint, const TensorSpec& tensor,
                             const Quantization& quantization) const = 0;
  // Checks the small parts. The checkpoint must outlive the result.
  virtual PieceReader open(const Checkpoint& checkpoint, const TensorSpec& tensor,
                           const Quantization& quantization, int threads) const = 0;
  // If it is reordered: the input that each column of its pieces multiplies.
  virtual std::vector<int32_t> input_order(const Checkpoint& /*checkpoint*/, const TensorSpec& /*tensor*/,
                                           const Quantization& /*quantization*/) const {
    return {};
  }
  // All parts, for weights from about -`spread` to `spread`.
  virtual std::vector<TensorGroup> random_parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                                const Storage& storage, float spread, uint64_t key) const = 0;
};

}  // namespace shoal
