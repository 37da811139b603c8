#include "weights/formats/bitsandbytes_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "weights/formats/bitsandbytes.h"
#include "weights/formats/module_names.h"
#include "weights/inventory.h"
#include "weights/quantize.h"

namespace shoal {
namespace {

template <typename Values>
void write_whole(const TensorSink& sink, const std::string& name, const Values& values) {
  sink(name, 0, std::as_bytes(std::span(values)));
}

// Returns the blocks' scales.
std::vector<float> write_codes(const StoredTensor& stored, DType dtype, QuantType type, int threads,
                               const TensorSink& sink) {
  constexpr int64_t kBatchValues = int64_t{4} << 20;
  const Quantizer quantizer(type);
  const int64_t count = element_count(stored.header.shape);
  std::vector<float> scales(ceil_div(count, kBlockValues));
  std::vector<std::byte> values;
  std::vector<uint8_t> codes;
  for (int64_t index = 0; index < ceil_div(count, kBatchValues); ++index) {
    const Range batch = nth_run(index, kBatchValues, count);
    const int64_t blocks = ceil_div(batch.size(), kBlockValues);
    values.resize(batch.size() * size_of(dtype));
    stored.read_at(batch.begin * size_of(dtype), values);
    values.resize(blocks * kBlockValues * size_of(dtype));
    codes.resize(blocks * kBlockValues / 2);
    quantizer.quantize_blocks(dtype, values.data(),
                              std::span(scales).subspan(batch.begin / kBlockValues, blocks), codes.data(),
                              threads);
    sink(stored.name, batch.begin / 2, std::as_bytes(std::span(codes).first(ceil_div(batch.size(), 2))));
  }
  const auto broken = std::ranges::find_if_not(scales, [](float scale) { return std::isfinite(scale); });
  if (broken != scales.end()) {
    fail("{} holds NaN or infinity near element {}, so it cannot be quantized", stored.place(),
         (broken - scales.begin()) * kBlockValues);
  }
  return scales;
}

uint8_t nearest_nested_level(float value) {
  const std::vector<float>& codebook = nested_codebook();
  const auto above = std::lower_bound(codebook.begin() + 1, codebook.end() - 1, value);
  return static_cast<uint8_t>(above - codebook.begin() - (value - above[-1] <= *above - value ? 1 : 0));
}

// Returns the offset.
float write_nested_scales(const std::vector<float>& scales, const SideTensorNames& names,
                          const TensorSink& sink) {
  const int64_t count = std::ssize(scales);
  const auto offset =
      static_cast<float>(std::accumulate(scales.begin(), scales.end(), 0.0) / static_cast<double>(count));
  std::vector<uint8_t> codes(count);
  std::vector<float> group_scales(ceil_div(count, kNestedGroupSize));
  for (int64_t index = 0; index < std::ssize(group_scales); ++index) {
    const Range group = nth_run(index, kNestedGroupSize, count);
    float& largest = group_scales[index];
    for (int64_t i = group.begin; i < group.end; ++i) {
      largest = std::max(largest, std::abs(scales[i] - offset));
    }
    for (int64_t i = group.begin; i < group.end; ++i) {
      codes[i] = nearest_nested_level(largest == 0 ? 0 : (scales[i] - offset) / largest);
    }
  }
  write_whole(sink, names.scales, codes);
  write_whole(sink, names.group_scales, group_scales);
  write_whole(sink, names.nested_codebook, nested_codebook());
  return offset;
}

TensorGroup quantized_copy(const StoredTensor& stored, const Quantization& quantization, int threads) {
  const DType dtype = stored.header.float_dtype().value_or(DType::f32);
  const Shape& shape = stored.header.shape;
  const SideTensorNames names(stored.name, quantization);
  const int64_t blocks = ceil_div(element_count(shape), kBlockValues);
  TensorGroup group = {{{stored.name, "U8", {ceil_div(element_count(shape), 2), 1}},
                        {names.scales, quantization.nested ? "U8" : "F32", {blocks}},
                        {names.codebook, "F32", {std::ssize(codebook_of(quantization.type))}},
                        {names.state, "U8", {std::ssize(describe_state(shape, dtype, quantization, 0))}}}};
  if (quantization.nested) {
    group.entries.push_back({names.group_scales, "F32", {ceil_div(blocks, kNestedGroupSize)}});
    group.entries.push_back({names.nested_codebook, "F32", {std::ssize(nested_codebook())}});
  }
  group.write = [=](const TensorSink& sink) {
    const std::vector<float> scales = write_codes(stored.upright(), dtype, quantization.type, threads, sink);
    float offset = 0;
    if (quantization.nested) {
      offset = write_nested_scales(scales, names, sink);
    } else {
      write_whole(sink, names.scales, scales);
    }
    write_whole(sink, names.codebook, codebook_of(quantization.type));
    write_whole(sink, names.state, describe_state(stored.header.shape, dtype, quantization, offset));
  };
  return group;
}

TensorGroup exact_copy(const StoredTensor& stored) {
  const TensorEntry entry = {stored.name, stored.header.dtype, stored.header.shape};
  if (entry.byte_count() != stored.header.bytes.size() / stored.arrangement.sharers) {
    fail("{} is {}, which Shoal cannot copy", stored.place(), entry.dtype);
  }
  return TensorGroup::streamed(entry,
                               [source = stored.upright()](int64_t offset, std::span<std::byte> bytes) {
                                 source.read_at(offset, bytes);
                               });
}

}  // namespace

std::vector<TensorGroup> quantize_tensors(const Checkpoint& checkpoint, const TensorTable& table,
                                          const Quantization& quantization, int threads) {
  std::vector<TensorGroup> groups;
  std::set<std::string> written;
  // In the table's order, so that a stage's tensors share few shards.
  for (const TensorSpec& tensor : table) {
    const std::optional<StoredTensor> stored = checkpoint.find(tensor.name);
    if (!stored || !written.insert(tensor.name).second) continue;
    groups.push_back(tensor.role == TensorRole::decoder_matrix
                         ? quantized_copy(*stored, quantization, threads)
                         : exact_copy(*stored));
  }
  for (const auto& [name, file] : checkpoint.tensor_files()) {
    if (!written.contains(name)) groups.push_back(exact_copy(checkpoint.at(name)));
  }
  return groups;
}

JsonObject with_quantization(const JsonObject& config, const TensorTable& table,
                             const Quantization& quantization, const std::vector<std::string>& others) {
  // transformers quantizes every linear module that is not named here.
  std::set<std::string> left_alone;
  for (const TensorSpec& tensor : table) {
    if (tensor.role == TensorRole::matrix) left_alone.insert(module_of(tensor.name));
    if (tensor.site.kind == Site::input_and_output) left_alone.insert("lm_head");
  }
  for (const std::string& name : others) {
    if (name.ends_with(".weight")) left_alone.insert(module_of(name));
  }
  Json changed = config.json();
  changed["quantization_config"] = {{"quant_method", "bitsandbytes"},
                                    {"load_in_4bit", true},
                                    {"load_in_8bit", false},
                                    {"bnb_4bit_quant_type", name_of(quantization.type)},
                                    {"bnb_4bit_use_double_quant", quantization.nested},
                                    {"bnb_4bit_compute_dtype", torch_name(configured_dtype(config))},
                                    {"bnb_4bit_quant_storage", "uint8"},
                                    {"llm_int8_skip_modules", left_alone}};
  return JsonObject::parse(changed.dump(), config.origin());
}

}  // namespace shoal
