// The input is a 4-bit matrix's state, a zero byte, and the header of the file that holds the matrix.

#include <array>
#include <bit>
#include <cmath>

#include "fuzz/target.h"
#include "weights/bitsandbytes.h"

namespace shoal::fuzzing {

void try_input(std::string_view input) {
  constexpr size_t kStateBytes = 256;
  constexpr size_t kOtherBytes = 2048;
  const size_t seam = std::min(input.find('\0'), input.size());
  std::string data(input.substr(0, seam));
  data.resize(kStateBytes, ' ');
  data.resize(kStateBytes + kOtherBytes, '\0');
  const std::string header(input.substr(std::min(seam + 1, input.size())));
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{header.size()});
  scratch_file("model.safetensors", std::string(length.data(), length.size()) + header + data);
  const Checkpoint checkpoint(scratch_file("config.json", "{}").parent_path());
  checkpoint.require_weights();

  const TensorSpec tensor = {.name = "w", .shape = {4, 64}, .role = TensorRole::decoder_matrix};
  const std::optional<Quantization> quantization = find_quantization(checkpoint, tensor);
  if (!quantization) fail("not quantized");
  const QuantizedTensor opened = open_quantized(checkpoint, tensor, *quantization);
  const int64_t scales = element_count(opened.scales.header.shape);
  expect(scales * opened.block_size >= element_count(tensor.shape), "a scale for every block");
  if (opened.nesting) {
    expect(std::ssize(opened.nesting->group_scales.read_floats()) * opened.nesting->group_size >= scales,
           "a scale for every group");
    expect(std::isfinite(opened.nesting->offset), "a finite offset");
  }
}

}  // namespace shoal::fuzzing
