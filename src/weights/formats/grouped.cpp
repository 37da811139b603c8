#include "weights/formats/grouped.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "text/strings.h"
#include "weights/random_tensors.h"

namespace shoal {
namespace {

// Makers differ in the axes of length 1 that they keep.
Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<TensorEntry> entries_of(const GroupedLayout& layout) {
  std::vector<TensorEntry> entries;
  for (const PackedArray& array : layout.arrays()) entries.push_back(array.entry());
  if (!layout.groups.empty()) entries.push_back({layout.groups, "I32", {layout.codes.column_count}});
  if (!layout.shape.empty()) entries.push_back({layout.shape, "I64", {2}});
  return entries;
}

// Their mean is zero, and none is NaN.
ByteMap balanced_codes(CodeType type) {
  if (type == CodeType::int4) return replacing_nibble(0, 8);
  ByteMap map = {};
  std::iota(map.begin(), map.end(), 0);
  if (type == CodeType::int8) {
    map[0] = 128;
  } else {
    // The four highest exponents, as in trained weights.
    for (uint8_t& code : map) code = (code & 0x7F) % 32 == 31 ? 0 : code | 0x60;
  }
  return map;
}

// The same for all matrices with these inputs, as in a real checkpoint.
std::vector<int32_t> made_up_groups(int64_t inputs, const Quantization& quantization) {
  int64_t step = quantization.is_reordered ? (inputs * 5 / 8) | 1 : 1;
  while (std::gcd(step, inputs) != 1) ++step;
  std::vector<int32_t> groups(inputs);
  for (int64_t input = 0; input < inputs; ++input) {
    groups[input] = static_cast<int32_t>(input * step % inputs / quantization.block_size);
  }
  return groups;
}

}  // namespace

Quantization GroupedFormat::completed(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                      Quantization scheme) const {
  scheme.is_reordered = scheme.is_reordered && scheme.block_size < tensor.columns.size;
  const GroupedLayout stored = layout(checkpoint, tensor, scheme);
  scheme.is_repacked = stored.codes.bits == 4 || stored.codes.is_transposed || scheme.is_reordered;
  if (const std::optional<StoredTensor> scales = checkpoint.find(stored.scales.name)) {
    scheme.scale_dtype = scales->header.float_dtype().value_or(scheme.scale_dtype);
  }
  return scheme;
}

std::optional<Quantization> GroupedFormat::configured(const Checkpoint& checkpoint,
                                                      const TensorSpec& tensor) const {
  if (!is_linear(tensor) || !companion_in(tensor.name).empty() || !quantizes(tensor)) return std::nullopt;
  return completed(checkpoint, tensor, schemes(checkpoint, tensor).front());
}

std::optional<Quantization> GroupedFormat::find(const Checkpoint& checkpoint,
                                                const TensorSpec& tensor) const {
  if (tensor.is_held_as_floats() || !tensor.name.ends_with(".weight")) return std::nullopt;
  const std::optional<StoredTensor> own = checkpoint.find(tensor.name);
  const auto is_stored = [&](const PackedArray& array) {
    return array.name == tensor.name ? own && own->header.dtype == array.dtype : checkpoint.lists(array.name);
  };
  std::optional<Quantization> likeliest;
  for (const Quantization& scheme : schemes(checkpoint, tensor)) {
    if (std::ranges::none_of(layout(checkpoint, tensor, scheme).arrays(), is_stored)) continue;
    const Quantization found = completed(checkpoint, tensor, scheme);
    const auto is_listed = [&](const StoredPart& part) { return checkpoint.lists(part.name); };
    if (std::ranges::all_of(parts(checkpoint, tensor, found), is_listed) &&
        !header_problem(checkpoint, tensor, found)) {
      return found;
    }
    if (!likeliest) likeliest = found;
  }
  return likeliest;
}

std::vector<StoredPart> GroupedFormat::parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                             const Quantization& quantization) const {
  const GroupedLayout stored = layout(checkpoint, tensor, quantization);
  std::vector<StoredPart> all;
  for (const PackedArray& array : stored.arrays()) {
    const StoredPart::Order of_transposed =
        quantization.is_reordered ? StoredPart::read_whole : StoredPart::by_inputs;
    all.push_back({array.name, array.is_transposed ? of_transposed : StoredPart::by_outputs});
  }
  for (const std::string& name : {stored.groups, stored.shape}) {
    if (!name.empty()) all.push_back({name});
  }
  return all;
}

std::optional<std::string> GroupedFormat::header_problem(const Checkpoint& checkpoint,
                                                         const TensorSpec& tensor,
                                                         const Quantization& quantization) const {
  const GroupedLayout expected = layout(checkpoint, tensor, quantization);
  for (const TensorEntry& entry : entries_of(expected)) {
    const std::optional<StoredTensor> stored = checkpoint.find(entry.name);
    if (!stored) continue;
    const TensorHeader& header = stored->header;
    const bool is_list = entry.name == expected.groups || entry.name == expected.shape;
    const bool has_dtype =
        is_list ? header.dtype == "I32" || header.dtype == "I64" : header.dtype == entry.dtype;
    if (has_dtype && squeezed(header.shape) == squeezed(entry.shape)) continue;
    return fmt::format("{} is {} {}, but a matrix of {} in {} ({}) needs {} {}", stored->place(),
                       header.dtype, describe(header.shape), describe(tensor.shape), name(),
                       quantization.describe(), entry.dtype, describe(entry.shape));
  }
  return std::nullopt;
}

void GroupedFormat::check_headers(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                  const Quantization& quantization) const {
  if (const auto problem = header_problem(checkpoint, tensor, quantization)) throw InputError(*problem);
}

PieceReader GroupedFormat::open(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                const Quantization& quantization, int threads) const {
  return open_grouped(checkpoint, layout(checkpoint, tensor, quantization), quantization, threads);
}

std::vector<int32_t> GroupedFormat::input_order(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                                const Quantization& quantization) const {
  return read_input_order(checkpoint, layout(checkpoint, tensor, quantization), quantization);
}

std::vector<TensorGroup> GroupedFormat::random_parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                                     const Storage& storage, float spread,
                                                     uint64_t key) const {
  const Quantization& quantization = storage.quantized();
  const GroupedLayout stored = layout(checkpoint, tensor, quantization);
  const int middle = 1 << (stored.codes.bits - 1);
  const float scale = spread / static_cast<float>(quantization.codes == CodeType::e4m3 ? 350 : middle - 1);
  std::vector<TensorGroup> tensors = {
      random_bytes(stored.codes.entry(), balanced_codes(quantization.codes), key),
      random_floats(stored.scales.name, quantization.scale_dtype, stored.scales.entry().shape,
                    {scale, scale / 4}, ~key)};
  if (stored.zero_points) {
    const bool is_lowered =
        stored.zeros == GroupedLayout::less_one || stored.zeros == GroupedLayout::words_less_one;
    const int code = stored.zeros == GroupedLayout::signed_levels ? 0 : middle - (is_lowered ? 1 : 0);
    ByteMap constant = {};
    constant.fill(static_cast<uint8_t>(stored.zero_points->bits == 4 ? code * 0x11 : code));
    tensors.push_back(random_bytes(stored.zero_points->entry(), constant, key));
  }
  if (!stored.groups.empty()) {
    const std::vector<int32_t> groups = made_up_groups(tensor.columns.size, quantization);
    tensors.push_back(TensorGroup::from_bytes({stored.groups, "I32", {std::ssize(groups)}},
                                              std::as_bytes(std::span(groups))));
  }
  if (!stored.shape.empty()) {
    tensors.push_back(
        TensorGroup::from_bytes({stored.shape, "I64", {2}}, std::as_bytes(std::span(tensor.shape))));
  }
  return tensors;
}

CodeType read_integer_type(const JsonObject& settings, std::string_view key) {
  const auto bits = settings.required<int64_t>(key);
  if (bits != 4 && bits != 8) {
    settings.reject(key, fmt::format("is {}, which is not supported; 4 and 8 are", bits));
  }
  return bits == 4 ? CodeType::int4 : CodeType::int8;
}

int64_t checked_group_size(const JsonObject& settings, std::string_view key, int64_t size) {
  if (size == -1) return kWholeRow;
  if (size < kBlockValues / 2 || size > kWholeRow || !std::has_single_bit<uint64_t>(size)) {
    settings.reject(
        key, fmt::format("gives groups of {} inputs, which are not supported; 32, 64, 128, longer powers "
                         "of two and whole rows are",
                         size));
  }
  return size;
}

void read_block_shape(const JsonObject& settings, std::string_view key, Quantization& quantization) {
  const std::vector<int64_t> shape = settings.list<int64_t>(key);
  if (shape.size() != 2 || shape[0] < 1 || shape[0] > kWholeRow) {
    settings.reject(key, "must be two positive numbers");
  }
  quantization.block_rows = shape[0];
  quantization.block_size = checked_group_size(settings, key, shape[1]);
}

std::string read_supported(const JsonObject& settings, std::string_view key,
                           std::initializer_list<std::string_view> supported) {
  const auto given = settings.get(key, std::string(*supported.begin()));
  std::string lowered = lower_case(given);
  if (std::ranges::count(supported, lowered) == 0) {
    settings.reject(
        key, fmt::format("is {}, which is not supported; Shoal reads {}", given, fmt::join(supported, ", ")));
  }
  return lowered;
}

}  // namespace shoal
