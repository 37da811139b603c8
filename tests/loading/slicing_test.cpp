#include "weights/loading/slicing.h"

#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>

#include "cluster/placement/footprint.h"
#include "support/files.h"
#include "weights/formats/bitsandbytes.h"
#include "weights/inventory.h"
#include "weights/loading/loader.h"
#include "weights/loading/rank_file.h"
#include "weights/quantize.h"
#include "weights/safetensors_writer.h"
#include "weights/synthetic.h"

namespace shoal::testing {
namespace {

using ::testing::FloatEq;
using ::testing::Pointwise;

TensorSpec matrix_spec(const std::string& name, const Shape& shape) {
  return {.name = name,
          .shape = shape,
          .role = TensorRole::decoder_matrix,
          .row_parts = {Partition::whole(shape[0])},
          .columns = Partition::whole(shape[1])};
}

// [outputs][inputs], as the kernels see them. NaN marks what no piece covers.
std::vector<float> decode(const Matrix& matrix) {
  std::vector<float> values(matrix.outputs * matrix.inputs, NAN);
  for (const MatrixPiece& piece : matrix.pieces) {
    std::vector<float> stored(piece.width);
    for (int64_t row = 0; row < piece.rows; ++row) {
      decode_row(piece, row, stored.data());
      std::copy_n(&stored[piece.lead], matrix.inputs, &values[piece.output_of(row) * matrix.inputs]);
    }
  }
  return values;
}

std::vector<float> cut(const std::vector<float>& whole, int64_t row_length, const Slice& slice) {
  std::vector<float> values;
  for (const Range& rows : slice.rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto start = whole.begin() + (row * row_length);
      values.insert(values.end(), start + slice.columns.begin, start + slice.columns.end);
    }
  }
  return values;
}

// By rows, by columns, by both and as a fused pair, in units that do and do not meet block borders.
std::vector<Slice> every_slice(TensorSpec tensor) {
  const int64_t rows = tensor.shape[0];
  std::vector<Slice> slices;
  for (const std::vector<Partition>& row_parts :
       {std::vector{Partition::whole(rows)},
        {Partition::singly(rows)},
        {Partition::singly(rows / 2), Partition::singly(rows - (rows / 2))}}) {
    for (const int64_t unit : {0, 1, 16, 72, 64}) {
      tensor.row_parts = row_parts;
      tensor.columns.unit = unit;
      for (const int ranks : {1, 2, 3, 4, 7}) {
        for (int rank = 0; rank < ranks; ++rank) slices.push_back(slice_of(tensor, {rank, ranks}));
      }
    }
  }
  return slices;
}

// Matrices that bitsandbytes itself quantized and dequantized.
class Bitsandbytes : public ::testing::TestWithParam<std::string> {
 protected:
  static const Path& as_checkpoint(const ScratchFolder& folder) {
    folder.write("config.json", "{}");
    std::filesystem::create_symlink(test_data("bitsandbytes/matrices.safetensors"),
                                    folder.path() / kSingleWeightsFile);
    return folder.path();
  }
  TensorSpec spec(const char* suffix) const {
    return matrix_spec(GetParam() + suffix, expected.header.shape);
  }

  ScratchFolder folder;
  Checkpoint checkpoint{as_checkpoint(folder)};
  StoredTensor expected = checkpoint.at(GetParam() + ".expected");
};

TEST_P(Bitsandbytes, EverySliceHasTheReferencesValues) {
  const TensorSpec tensor = spec(".weight");
  const Storage storage = take_inventory(checkpoint, {tensor}).storage.front();
  const std::vector<float> whole = expected.read_floats();
  for (const Slice& slice : every_slice(tensor)) {
    ASSERT_THAT(decode(read_matrix(checkpoint, tensor, storage, slice, 1)),
                Pointwise(FloatEq(), cut(whole, tensor.shape[1], slice)));
  }
}

TEST_P(Bitsandbytes, QuantizingAtLoadDoesNotDependOnTheSlice) {
  const TensorSpec tensor = spec(".source");
  for (const QuantType type : {QuantType::nf4, QuantType::fp4}) {
    const Storage storage = take_inventory(checkpoint, {tensor}, type).storage.front();
    const std::vector<float> whole =
        decode(read_matrix(checkpoint, tensor, storage, slice_of(tensor, {}), 1));
    for (const Slice& slice : every_slice(tensor)) {
      ASSERT_EQ(decode(read_matrix(checkpoint, tensor, storage, slice, 2)),
                cut(whole, tensor.shape[1], slice));
    }
  }
}

TEST_P(Bitsandbytes, ARankFileGivesBackItsSlice) {
  const SplitManifest manifest = {"id", {{{{0, 1}, {1, 3, 2}}}}};
  for (const char* suffix : {".weight", ".source"}) {
    for (const int64_t unit : {0, 24, 64}) {
      TensorTable table = {spec(suffix)};
      table.front().columns.unit = unit;
      if (unit == 0) table.front().row_parts.front().unit = 1;
      const std::vector<Storage> storage = take_inventory(checkpoint, table, QuantType::fp4).storage;
      for (int place = 0; place < 3; ++place) {
        const RankShard share = {table, storage, {}, manifest.division.shard_of(place)};
        write_safetensors(folder.path() / manifest.division.file_of(place),
                          rank_file_tensors(checkpoint, share, 1), manifest.marks_of(place), [](int64_t) {});
        ASSERT_EQ(decode(open_rank_file(folder.path(), manifest, share, place)->matrix(0)),
                  decode(open_slices(checkpoint, share, place, 1)->matrix(0)));
      }
    }
  }
}

TEST_P(Bitsandbytes, AnotherShapeIsRefused) {
  TensorSpec tensor = spec(".weight");
  const Storage storage = take_inventory(checkpoint, {tensor}).storage.front();
  tensor = matrix_spec(tensor.name, {tensor.shape[1], tensor.shape[0]});
  EXPECT_THAT([&] { read_matrix(checkpoint, tensor, storage, slice_of(tensor, {}), 1); },
              is_rejected_with("but config.json implies"));
}

class BlocksOf64 : public Bitsandbytes {};

TEST_P(BlocksOf64, TheQuantizerWritesTheReferencesCodes) {
  std::vector<float> values = checkpoint.at(GetParam() + ".source").read_floats();
  const size_t whole_bytes = values.size() / 2;
  values.resize(round_up(std::ssize(values), kBlockValues));
  const Quantizer quantizer(GetParam().starts_with("nf4") ? QuantType::nf4 : QuantType::fp4);
  std::vector<uint8_t> codes(values.size() / 2);
  std::vector<float> scales;
  for (size_t start = 0; start < values.size(); start += kBlockValues) {
    scales.push_back(
        quantizer.quantize(std::span(values).subspan(start).first<kBlockValues>(), &codes[start / 2]));
  }
  EXPECT_EQ(std::string(codes.begin(), codes.begin() + whole_bytes),
            checkpoint.at(GetParam() + ".weight").read_bytes().substr(0, whole_bytes));
  if (GetParam().find("nested") == std::string::npos) {
    EXPECT_EQ(scales, checkpoint.at(GetParam() + ".weight.absmax").read_floats());
  }
}

constexpr auto kNameOfCase = [](const auto& case_info) { return case_info.param; };
auto blocks_of_64() {
  return ::testing::Values("nf4_nested", "nf4_plain", "fp4_plain", "nf4_nested_ragged", "nf4_odd",
                           "fp4_nested_odd", "nf4_nested_bf16_storage", "nf4_zero_block");
}
INSTANTIATE_TEST_SUITE_P(Small, BlocksOf64, blocks_of_64(), kNameOfCase);
INSTANTIATE_TEST_SUITE_P(Small, Bitsandbytes, blocks_of_64(), kNameOfCase);
INSTANTIATE_TEST_SUITE_P(Large, Bitsandbytes, ::testing::Values("fp4_nested_b128", "nf4_plain_b128"),
                         kNameOfCase);

// Large enough to be mapped rather than copied, with each side tensor in a shard of its own.
TEST(Slicing, MappedSlicesAgreeWithTheWholeAndWithThePlan) {
  TensorSpec tensor = matrix_spec("w", {512, 1024});
  const auto bitsandbytes = [](const Quantization& quantization) {
    return Storage{.quantization = quantization, .format = make_bitsandbytes()};
  };
  for (const Storage& storage :
       {Storage{DType::bf16}, Storage{DType::f32}, bitsandbytes({QuantType::nf4, /*nested=*/true}),
        bitsandbytes({QuantType::fp4, false, /*block_size=*/32}),
        bitsandbytes({QuantType::nf4, true, /*block_size=*/4096})}) {
    const ScratchFolder folder;
    folder.write("config.json", "{}");
    write_shards(folder.path(), random_tensors(Checkpoint(folder.path()), {tensor}, {storage}, 1),
                 /*max_shard_bytes=*/1);
    const Checkpoint checkpoint(folder.path());
    const std::vector<float> whole =
        decode(read_matrix(checkpoint, tensor, storage, {{{0, 512}}, {0, 1024}}, 1));
    for (const bool by_rows : {true, false}) {
      tensor.row_parts = {by_rows ? Partition::singly(512) : Partition::whole(512)};
      tensor.columns = by_rows ? Partition::whole(1024) : Partition::blocks(1024);
      for (const Shard& shard : {Shard{0, 3}, Shard{2, 3}}) {
        const Matrix matrix = read_matrix(checkpoint, tensor, storage, slice_of(tensor, shard), 1);
        EXPECT_TRUE(decode(matrix) == cut(whole, 1024, slice_of(tensor, shard)));
        EXPECT_LE(std::abs(matrix.bytes() - slice_bytes(tensor, storage, shard)), 2048);
      }
    }
  }
}

// A made-up matrix in a format of integers or FP8. What its values should be, the makers' own files test.
class GroupedFormats : public ::testing::TestWithParam<std::string> {
 protected:
  void write(const Shape& shape) {
    table = {matrix_spec("layer.weight", shape)};
    folder.write("config.json", R"({"quantization_config": {)" + GetParam() + "}}");
    const Checkpoint empty(folder.path());
    write_shards(folder.path(), random_tensors(empty, table, configured_storage(empty, table), 1),
                 /*max_shard_bytes=*/1);
    checkpoint = std::make_unique<Checkpoint>(folder.path());
    Inventory inventory = take_inventory(*checkpoint, table);
    require_complete(*checkpoint, inventory);
    storage = std::move(inventory.storage);
  }
  Matrix read(const Slice& slice) const { return read_matrix(*checkpoint, table[0], storage[0], slice, 2); }

  ScratchFolder folder;
  TensorTable table;
  std::unique_ptr<Checkpoint> checkpoint;
  std::vector<Storage> storage;
};

// Neither side is a whole number of words, blocks or groups.
TEST_P(GroupedFormats, EverySliceIsCutFromTheWhole) {
  write({45, 330});
  const std::vector<float> whole = decode(read({{{0, 45}}, {0, 330}}));
  for (const Slice& slice : every_slice(table[0])) ASSERT_EQ(decode(read(slice)), cut(whole, 330, slice));
}

TEST_P(GroupedFormats, ARankHoldsWhatThePlanSaysAndItsFileGivesThatBack) {
  write({1100, 2240});
  const std::vector<float> whole = decode(read({{{0, 1100}}, {0, 2240}}));
  const SplitManifest manifest = {"id", {{{{0, 1}, {1, 3, 2}}}}};
  for (const bool by_rows : {true, false}) {
    table[0].row_parts = {by_rows ? Partition::singly(1100) : Partition::whole(1100)};
    table[0].columns = by_rows ? Partition::whole(2240) : Partition::heads(40, 56);
    for (int place = 0; place < 3; ++place) {
      const RankShard share = {table, storage, {}, manifest.division.shard_of(place)};
      write_safetensors(folder.path() / manifest.division.file_of(place),
                        rank_file_tensors(*checkpoint, share, 1), manifest.marks_of(place), [](int64_t) {});
      const Matrix matrix = open_rank_file(folder.path(), manifest, share, place)->matrix(0);
      EXPECT_TRUE(decode(matrix) == cut(whole, 2240, share.slice(0)));
      const int64_t order_bytes = storage[0].is_reordered() ? 4 * matrix.inputs : 0;
      EXPECT_EQ(matrix.bytes() + order_bytes, slice_bytes(table[0], storage[0], share.shard));
    }
  }
}

std::string compressed_tensors(const std::string& format, const std::string& weights) {
  return R"("quant_method": "compressed-tensors", "format": ")" + format +
         R"(", "config_groups": {"all": {"targets": ["Linear"], "weights": {)" + weights + "}}}";
}

INSTANTIATE_TEST_SUITE_P(
    All, GroupedFormats,
    ::testing::Values(
        R"("quant_method": "awq", "group_size": 32)",
        R"("quant_method": "gptq", "bits": 4, "desc_act": true)",
        R"("quant_method": "gptq", "bits": 8, "group_size": -1)", R"("quant_method": "fp8")",
        R"("quant_method": "fp8", "weight_block_size": [16, 128])",
        compressed_tensors("pack-quantized", R"("num_bits": 4, "group_size": 64, "symmetric": false)"),
        compressed_tensors("pack-quantized", R"("num_bits": 4, "group_size": 32, "actorder": "group")"),
        compressed_tensors("pack-quantized", R"("num_bits": 8, "group_size": 128)"),
        compressed_tensors("float-quantized", R"("strategy": "channel")")));

}  // namespace
}  // namespace shoal::testing
