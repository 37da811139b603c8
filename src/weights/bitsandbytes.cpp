#include "weights/bitsandbytes.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "weights/quantize.h"

namespace shoal {
namespace {

constexpr int64_t kMinBlockSize = 32;
constexpr int64_t kMaxBlockSize = 4096;

StoredTensor open_side_tensor(const Checkpoint& checkpoint, const std::string& name, std::string_view dtype,
                              int64_t count) {
  StoredTensor tensor = checkpoint.at(name);
  if (tensor.header.dtype != dtype || element_count(tensor.header.shape) != count) {
    fail("{} is {} {}, but its matrix needs {} [{}]", tensor.place(), tensor.header.dtype,
         describe(tensor.header.shape), dtype, count);
  }
  return tensor;
}

// The smallest block size that needs no more than `scale_count` scales.
int64_t implied_block_size(int64_t value_count, int64_t scale_count) {
  int64_t size = kMinBlockSize;
  while (size < kMaxBlockSize && ceil_div(value_count, size) > scale_count) size *= 2;
  return size;
}

// transformers skips a module if an entry is any run of whole components of its name.
bool names_module(const std::string& entry, const std::string& tensor) {
  return ("." + tensor).find("." + entry + ".") != std::string::npos;
}

}  // namespace

SideTensorNames::SideTensorNames(const std::string& weight, const Quantization& quantization)
    : state(fmt::format("{}.quant_state.bitsandbytes__{}", weight, name_of(quantization.type))),
      codebook(weight + ".quant_map"),
      scales(weight + ".absmax"),
      nested_codebook(quantization.nested ? weight + ".nested_quant_map" : ""),
      group_scales(quantization.nested ? weight + ".nested_absmax" : "") {}

std::vector<std::string> SideTensorNames::all() const {
  if (nested_codebook.empty()) return {scales, codebook, state};
  return {scales, codebook, group_scales, nested_codebook, state};
}

std::optional<Quantization> find_quantization(const Checkpoint& checkpoint, const TensorSpec& tensor) {
  for (const QuantType type : {QuantType::nf4, QuantType::fp4}) {
    const SideTensorNames names(tensor.name, {.type = type, .nested = true});
    if (!checkpoint.lists(names.state)) continue;
    Quantization found = {type,
                          checkpoint.lists(names.group_scales) || checkpoint.lists(names.nested_codebook)};
    if (const std::optional<StoredTensor> scales = checkpoint.find(names.scales)) {
      found.block_size = implied_block_size(element_count(tensor.shape), element_count(scales->header.shape));
    }
    return found;
  }
  return std::nullopt;
}

Codebook read_codebook(const StoredTensor& stored) {
  Codebook codebook = {};
  std::ranges::copy(stored.read_floats(), codebook.begin());
  if (!std::ranges::all_of(codebook, [](float level) { return level >= -1 && level <= 1; })) {
    fail("{} has values outside -1 to 1", stored.place());
  }
  return codebook;
}

QuantizedTensor open_quantized(const Checkpoint& checkpoint, const TensorSpec& tensor,
                               const Quantization& quantization) {
  const SideTensorNames names(tensor.name, quantization);
  const StoredTensor state_tensor = checkpoint.at(names.state);
  const JsonObject state = JsonObject::parse(state_tensor.read_bytes(), state_tensor.place());
  const Shape shape = state.list<int64_t>("shape");
  if (shape != tensor.shape) {
    state.reject("shape",
                 fmt::format("is {}, but config.json implies {}", describe(shape), describe(tensor.shape)));
  }
  QuantizedTensor opened = {.codes = checkpoint.at(tensor.name), .block_size = state.count("blocksize")};
  if (!std::has_single_bit<uint64_t>(opened.block_size) || opened.block_size < kMinBlockSize ||
      opened.block_size > kMaxBlockSize) {
    state.reject("blocksize",
                 fmt::format("must be a power of two from {} to {}", kMinBlockSize, kMaxBlockSize));
  }

  const int64_t scale_count = ceil_div(element_count(shape), opened.block_size);
  opened.scales = open_side_tensor(checkpoint, names.scales, quantization.nested ? "U8" : "F32", scale_count);
  opened.codebook =
      read_codebook(open_side_tensor(checkpoint, names.codebook, "F32", std::ssize(opened.codebook)));
  if (quantization.nested) {
    const int64_t group_size = state.count("nested_blocksize");
    if (!std::has_single_bit<uint64_t>(group_size)) {
      state.reject("nested_blocksize", "must be a power of two");
    }
    opened.nesting = {
        .codebook = open_side_tensor(checkpoint, names.nested_codebook, "F32", kScaleCodebookSize),
        .group_scales =
            open_side_tensor(checkpoint, names.group_scales, "F32", ceil_div(scale_count, group_size)),
        .offset = static_cast<float>(state.required<double>("nested_offset")),
        .group_size = group_size};
  }
  return opened;
}

std::optional<Quantization> configured_quantization(const JsonObject& config, const TensorSpec& tensor) {
  const JsonObject settings = config.object("quantization_config");
  const bool is_linear = tensor.is_matrix() && tensor.shape.size() == 2;
  if (!is_linear || !settings.get("load_in_4bit", settings.get("_load_in_4bit", false))) {
    return std::nullopt;
  }
  // Without a list of its own, transformers skips the output head.
  const bool is_skipped =
      settings.has("llm_int8_skip_modules")
          ? std::ranges::any_of(settings.list<std::string>("llm_int8_skip_modules"),
                                [&](const auto& entry) { return names_module(entry, tensor.name); })
          : tensor.site.kind == Site::output;
  if (is_skipped) return std::nullopt;
  const auto type = settings.get<std::string>("bnb_4bit_quant_type", "fp4");
  if (type != "nf4" && type != "fp4") settings.reject("bnb_4bit_quant_type", "must be nf4 or fp4");
  return Quantization{type == "nf4" ? QuantType::nf4 : QuantType::fp4,
                      settings.get("bnb_4bit_use_double_quant", false)};
}

}  // namespace shoal
