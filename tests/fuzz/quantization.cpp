// The input is a 4-bit matrix's state, a zero byte, and the header of the file that holds the matrix.

#include <array>
#include <bit>
#include <cmath>

#include "fuzz/target.h"
#include "weights/inventory.h"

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

  const TensorSpec tensor = {
      .name = "w", .shape = {4, 64}, .role = TensorRole::decoder_matrix, .columns = Partition::whole(64)};
  const Inventory inventory = take_inventory(checkpoint, {tensor});
  require_complete(checkpoint, inventory);
  const Storage& storage = inventory.storage.front();
  if (storage.format == nullptr) fail("not quantized");
  const MatrixPiece piece = storage.format->open(checkpoint, tensor, storage.quantized(), 1)({0, 64, 4, 64});
  const BlockScales& blocks = piece.block_scales();
  const int64_t scales = blocks.scales.size() / blocks.scale_bytes();
  expect(scales * blocks.span == element_count(tensor.shape), "a scale for every block");
  if (blocks.nested) {
    expect(blocks.nested->group_scales.size() / size_of(DType::f32) * blocks.nested->group_size >= scales,
           "a scale for every group");
    expect(std::isfinite(blocks.nested->offset), "a finite offset");
  }
}

}  // namespace shoal::fuzzing
