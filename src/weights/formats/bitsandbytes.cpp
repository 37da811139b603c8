#include "weights/formats/bitsandbytes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "weights/formats/module_names.h"
#include "weights/quantize.h"
#include "weights/random_tensors.h"

namespace shoal {
namespace {

constexpr int64_t kMinBlockSize = 32;
constexpr int64_t kMaxBlockSize = 4096;

// A 4-bit matrix. Its blocks run over the flattened rows.
struct QuantizedTensor {
  struct Nesting {
    StoredTensor codebook;
    StoredTensor group_scales;
    float offset = 0;
    int64_t group_size = 0;
  };

  StoredTensor codes;   // whatever dtype the header claims, these are raw bytes
  StoredTensor scales;  // F32, or U8 if nested
  Codebook codebook = {};
  int64_t block_size = 0;
  std::optional<Nesting> nesting;
};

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

// Reads the matrix's state, and checks it and the side tensors against `tensor`.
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

Memory copy_of(const std::vector<float>& values) {
  Memory memory = Memory::allocate(std::ssize(values) * int64_t{sizeof(float)});
  std::ranges::copy(values, memory.data<float>());
  return memory;
}

// One scale for every kBlockValues values, from a tensor whose blocks are longer.
Memory read_repeated_scales(const QuantizedTensor& tensor, const Window& values, int64_t element_bytes) {
  const Window blocks = values.over(kBlockValues);
  const int64_t repeats = tensor.block_size / kBlockValues;
  const Range stored = {blocks.first / repeats, ceil_div(blocks.end(), repeats)};
  const Memory source =
      read_window(tensor.scales, {stored.begin, stored.size(), 1, stored.size()}, element_bytes);
  Memory scales = Memory::allocate(blocks.rows * blocks.width * element_bytes);
  std::byte* next = scales.data();
  for (int64_t row = 0; row < blocks.rows; ++row) {
    for (int64_t i = 0; i < blocks.width; ++i) {
      const int64_t index = ((blocks.first + (row * blocks.stride) + i) / repeats) - stored.begin;
      next = std::copy_n(source.data() + (index * element_bytes), element_bytes, next);
    }
  }
  return scales;
}

PieceReader quantized_reader(const QuantizedTensor& tensor) {
  BlockScales tables = {.codebook = tensor.codebook, .span = span_of(tensor.block_size)};
  if (tensor.nesting) {
    // Groups cannot be sliced, but they are tiny. The spare one serves the padding after the last value.
    std::vector<float> group_scales = tensor.nesting->group_scales.read_floats();
    group_scales.push_back(0);
    tables.nested = {.codebook = copy_of(tensor.nesting->codebook.read_floats()),
                     .group_scales = copy_of(group_scales),
                     .offset = tensor.nesting->offset,
                     .group_size = tensor.nesting->group_size * (tensor.block_size / tables.span)};
  }
  return [=](const Window& values) {
    const int64_t scale_bytes = tables.nested ? 1 : sizeof(float);
    const Memory scales = tensor.block_size == tables.span
                              ? read_window(tensor.scales, values.over(tables.span), scale_bytes)
                              : read_repeated_scales(tensor, values, scale_bytes);
    return MatrixPiece{.values = read_window(tensor.codes, values.over(2), 1),
                       .quantized = tables.for_window(values.first, values.stride, scales)};
  };
}

TensorGroup constant_floats(std::string name, std::span<const float> values) {
  return TensorGroup::from_bytes({std::move(name), "F32", {std::ssize(values)}}, std::as_bytes(values));
}

class Bitsandbytes final : public WeightFormat {
 public:
  std::string_view name() const override { return "bitsandbytes"; }

  std::optional<Quantization> configured(const Checkpoint& checkpoint,
                                         const TensorSpec& tensor) const override {
    const JsonObject settings = checkpoint.config_for(tensor.name).object("quantization_config");
    if (!is_linear(tensor) || !settings.get("load_in_4bit", settings.get("_load_in_4bit", false))) {
      return std::nullopt;
    }
    // Without a list of its own, transformers skips the output head.
    const bool is_skipped = settings.has("llm_int8_skip_modules")
                                ? ModuleNames(settings, "llm_int8_skip_modules").contain(tensor)
                                : tensor.site.kind == Site::output;
    if (is_skipped) return std::nullopt;
    const auto type = settings.get<std::string>("bnb_4bit_quant_type", "fp4");
    if (type != "nf4" && type != "fp4") settings.reject("bnb_4bit_quant_type", "must be nf4 or fp4");
    return Quantization{type == "nf4" ? QuantType::nf4 : QuantType::fp4,
                        settings.get("bnb_4bit_use_double_quant", false)};
  }

  std::optional<Quantization> find(const Checkpoint& checkpoint, const TensorSpec& tensor) const override {
    for (const QuantType type : {QuantType::nf4, QuantType::fp4}) {
      const SideTensorNames names(tensor.name, {.type = type, .nested = true});
      if (!checkpoint.lists(names.state)) continue;
      Quantization found = {type,
                            checkpoint.lists(names.group_scales) || checkpoint.lists(names.nested_codebook)};
      if (const std::optional<StoredTensor> scales = checkpoint.find(names.scales)) {
        found.block_size =
            implied_block_size(element_count(tensor.shape), element_count(scales->header.shape));
      }
      return found;
    }
    return std::nullopt;
  }

  std::vector<StoredPart> parts(const Checkpoint& /*checkpoint*/, const TensorSpec& tensor,
                                const Quantization& quantization) const override {
    const SideTensorNames names(tensor.name, quantization);
    std::vector<StoredPart> all = {
        {tensor.name, StoredPart::by_outputs}, {names.scales, StoredPart::by_outputs}, {names.codebook}};
    if (quantization.nested) all.insert(all.end(), {{names.group_scales}, {names.nested_codebook}});
    all.push_back({names.state});
    return all;
  }

  // Only the state shows the matrix's shape, and whether the side tensors agree with it.
  void check_headers(const Checkpoint& checkpoint, const TensorSpec& tensor,
                     const Quantization& /*quantization*/) const override {
    const std::optional<StoredTensor> codes = checkpoint.find(tensor.name);
    const int64_t needed = ceil_div(element_count(tensor.shape), 2);
    if (!codes || codes->header.bytes.size() == needed) return;
    fail("{} has {} bytes of 4-bit codes, but config.json implies {}, which needs {}", codes->place(),
         codes->header.bytes.size(), describe(tensor.shape), needed);
  }

  PieceReader open(const Checkpoint& checkpoint, const TensorSpec& tensor, const Quantization& quantization,
                   int /*threads*/) const override {
    return quantized_reader(open_quantized(checkpoint, tensor, quantization));
  }

  // Draws codes directly: quantizing random floats would take ten times as long.
  std::vector<TensorGroup> random_parts(const Checkpoint& /*checkpoint*/, const TensorSpec& tensor,
                                        const Storage& storage, float spread, uint64_t key) const override {
    const Quantization& quantization = storage.quantized();
    const SideTensorNames names(tensor.name, quantization);
    const int64_t count = element_count(tensor.shape);
    const int64_t scale_count = ceil_div(count, quantization.block_size);
    const std::string state = describe_state(tensor.shape, storage.dtype, quantization, spread);
    const ByteMap any = replacing_nibble(0, 0);
    // nf4 has one more positive level than negative. Left so, wide layers would all compute their inputs'
    // mean.
    const ByteMap codes = quantization.type == QuantType::nf4 ? replacing_nibble(11, 7) : any;
    std::vector<TensorGroup> tensors = {
        random_bytes({tensor.name, "U8", {ceil_div(count, 2), 1}}, codes, key),
        constant_floats(names.codebook, codebook_of(quantization.type)),
        TensorGroup::from_bytes({names.state, "U8", {std::ssize(state)}}, std::as_bytes(std::span(state)))};
    if (!quantization.nested) {
      tensors.push_back(random_floats(names.scales, DType::f32, {scale_count}, {spread, spread / 4}, ~key));
      return tensors;
    }
    tensors.push_back(random_bytes({names.scales, "U8", {scale_count}}, any, ~key));
    tensors.push_back(constant_floats(names.nested_codebook, nested_codebook()));
    tensors.push_back(random_floats(names.group_scales, DType::f32, {ceil_div(scale_count, kNestedGroupSize)},
                                    {spread / 3, spread / 8}, key + 1));
    return tensors;
  }
};

}  // namespace

std::shared_ptr<const WeightFormat> make_bitsandbytes() { return std::make_shared<const Bitsandbytes>(); }

SideTensorNames::SideTensorNames(const std::string& weight, const Quantization& quantization)
    : state(fmt::format("{}.quant_state.bitsandbytes__{}", weight, name_of(quantization.type))),
      codebook(weight + ".quant_map"),
      scales(weight + ".absmax"),
      nested_codebook(quantization.nested ? weight + ".nested_quant_map" : ""),
      group_scales(quantization.nested ? weight + ".nested_absmax" : "") {}

// Seven decades, each with twice the steps of the one below.
const std::vector<float>& nested_codebook() {
  static const std::vector<float> table = [] {
    std::vector<float> codebook = {0, 1};
    for (int decade = 0; decade < 7; ++decade) {
      const int steps = 1 << decade;
      for (int step = 0; step < steps; ++step) {
        const auto level =
            static_cast<float>(std::pow(10, decade - 6) * (0.1 + (0.9 * (step + 0.5) / steps)));
        codebook.insert(codebook.end(), {level, -level});
      }
    }
    std::ranges::sort(codebook);
    return codebook;
  }();
  return table;
}

std::string describe_state(const Shape& shape, DType dtype, const Quantization& quantization,
                           float nested_offset) {
  std::string text =
      fmt::format(R"({{"quant_type": "{}", "blocksize": {}, "dtype": "{}", "shape": {})",
                  name_of(quantization.type), quantization.block_size, torch_name(dtype), describe(shape));
  if (quantization.nested) {
    text += fmt::format(R"(, "nested_blocksize": {}, "nested_dtype": "float32", "nested_offset": {:.16e})",
                        kNestedGroupSize, double{nested_offset});
  }
  return text + "}";
}

Codebook read_codebook(const StoredTensor& stored) {
  Codebook codebook = {};
  std::ranges::copy(stored.read_floats(), codebook.begin());
  if (!std::ranges::all_of(codebook, [](float level) { return level >= -1 && level <= 1; })) {
    fail("{} has values outside -1 to 1", stored.place());
  }
  return codebook;
}

}  // namespace shoal
