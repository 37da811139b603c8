#pragma once

#include <initializer_list>

#include "weights/formats/grouped_layout.h"
#include "weights/formats/module_names.h"

namespace shoal {

// A format of integer or FP8 weights. It says what its configuration means and how its tensors are laid out,
// and the rest follows.
class GroupedFormat : public WeightFormat {
 public:
  std::optional<Quantization> configured(const Checkpoint& checkpoint, const TensorSpec& tensor) const final;
  std::optional<Quantization> find(const Checkpoint& checkpoint, const TensorSpec& tensor) const final;
  std::vector<StoredPart> parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                const Quantization& quantization) const final;
  void check_headers(const Checkpoint& checkpoint, const TensorSpec& tensor,
                     const Quantization& quantization) const final;
  PieceReader open(const Checkpoint& checkpoint, const TensorSpec& tensor, const Quantization& quantization,
                   int threads) const final;
  std::vector<int32_t> input_order(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                   const Quantization& quantization) const final;
  std::vector<TensorGroup> random_parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                        const Storage& storage, float spread, uint64_t key) const final;

 protected:
  // Whether the configuration has the tensor quantized.
  virtual bool quantizes(const TensorSpec& tensor) const = 0;
  // The ways in which the configuration lets it be, the likeliest first. Headers choose among them.
  virtual std::vector<Quantization> schemes(const Checkpoint& checkpoint, const TensorSpec& tensor) const = 0;
  virtual GroupedLayout layout(const Checkpoint& checkpoint, const TensorSpec& tensor,
                               const Quantization& quantization) const = 0;

 private:
  // With what follows from its layout.
  Quantization completed(const Checkpoint& checkpoint, const TensorSpec& tensor, Quantization scheme) const;
  std::optional<std::string> header_problem(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                            const Quantization& quantization) const;
};

// These throw for what Shoal does not implement.
CodeType read_integer_type(const JsonObject& settings, std::string_view key);
// -1 is a whole row.
int64_t checked_group_size(const JsonObject& settings, std::string_view key, int64_t size);
// Sets the outputs and inputs that share a scale from a list of those two.
void read_block_shape(const JsonObject& settings, std::string_view key, Quantization& quantization);
// In lower case. The first is the default.
std::string read_supported(const JsonObject& settings, std::string_view key,
                           std::initializer_list<std::string_view> supported);

}  // namespace shoal
