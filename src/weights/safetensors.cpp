#include "weights/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "weights/other_formats.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors data is used as it is stored");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

[[noreturn]] void fail_as_cut(const File& file, uint64_t needed) {
  fail("{}: the file is cut short: it has {} bytes of at least {}; download or copy it again", file.name(),
       file.size(), needed);
}

std::string read_header_text(const File& file) {
  // A header's length may spell another format's first bytes, but that is not followed by a brace.
  if (file.text_at(kLengthBytes, 1) != "{") refuse_other_format(file);
  if (file.size() < kLengthBytes) fail_as_cut(file, kLengthBytes);
  std::array<char, kLengthBytes> start = {};
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  const auto length = std::bit_cast<uint64_t>(start);
  if (length == 0 || length > kMaxHeaderBytes) {
    fail(
        "{}: not a safetensors file: its header claims {} bytes, outside the limits of 1 to {}; download or "
        "copy it again",
        file.name(), length, kMaxHeaderBytes);
  }
  if (length + kLengthBytes > static_cast<uint64_t>(file.size())) fail_as_cut(file, length + kLengthBytes);
  std::string text(length, ' ');
  file.read_at(kLengthBytes, std::as_writable_bytes(std::span(text)));
  return text;
}

TensorHeader parse_entry(const JsonObject& entry, int64_t data_start) {
  constexpr int64_t kMaxOffset = int64_t{1} << 60;
  const std::vector<int64_t> offsets = entry.list<int64_t>("data_offsets");
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] || offsets[1] > kMaxOffset) {
    entry.reject("data_offsets", "must be a begin and an end, in order");
  }
  TensorHeader header = {.dtype = entry.required<std::string>("dtype"),
                         .shape = entry.list<int64_t>("shape"),
                         .bytes = Range{offsets[0], offsets[1]}.shifted(data_start)};
  const int64_t element = element_size(header.dtype);
  int64_t bytes = std::max<int64_t>(element, 1);
  for (const int64_t extent : header.shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) entry.reject("shape", "is impossible");
  }
  if (element != 0 && bytes != header.bytes.size()) {
    entry.reject("data_offsets", fmt::format("span {} bytes, but {} {} needs {}", header.bytes.size(),
                                             header.dtype, describe(header.shape), bytes));
  }
  return header;
}

void require_apart(const std::map<std::string, TensorHeader>& tensors, const File& file) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> spans;
  for (const auto& [name, header] : tensors) {
    if (!header.bytes.empty()) spans.emplace_back(header.bytes.begin, header.bytes.end, name);
  }
  std::ranges::sort(spans);
  const auto first = std::ranges::adjacent_find(
      spans, [](const auto& span, const auto& next) { return std::get<1>(span) > std::get<0>(next); });
  if (first != spans.end()) {
    fail("{}: the bytes of {} and {} overlap; download or copy it again", file.name(), std::get<2>(first[0]),
         std::get<2>(first[1]));
  }
}

}  // namespace

std::optional<DType> TensorHeader::float_dtype() const {
  for (const DType known : {DType::f32, DType::f16, DType::bf16}) {
    if (dtype == name_of(known)) return known;
  }
  return std::nullopt;
}

int64_t element_size(std::string_view dtype) {
  if (dtype == "U8" || dtype == "I8" || dtype == "BOOL" || dtype.starts_with("F8_")) return 1;
  if (dtype.ends_with("16")) return 2;
  if (dtype.ends_with("32")) return 4;
  return dtype.ends_with("64") ? 8 : 0;
}

SafetensorsFile::SafetensorsFile(const Path& path) : file_(File::open(path)) {
  const std::string text = read_header_text(file_);
  const JsonObject header = JsonObject::parse(text, file_.name());
  const JsonObject notes = header.object("__metadata__");
  for (const std::string& key : notes.keys()) {
    if (notes.is_text(key)) metadata_[key] = notes.required<std::string>(key);
  }
  data_start_ = kLengthBytes + std::ssize(text);
  int64_t end = 0;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    const TensorHeader entry = parse_entry(header.required<JsonObject>(name), data_start_);
    end = std::max(end, entry.bytes.end);
    tensors_.emplace(name, entry);
  }
  if (end > file_.size()) fail_as_cut(file_, end);
  require_apart(tensors_, file_);
}

StoredTensor StoredTensor::upright() const {
  if (arrangement.is_upright()) return *this;
  constexpr int64_t kBandLines = 32;
  const auto [is_transposed, sharers, first_row, row_step] = arrangement;
  const int64_t rows = header.shape.front();
  const Memory turned = Memory::allocate(header.bytes.size() / sharers);
  const int64_t row_bytes = turned.size() / rows;
  // A line of the file is a column or a step of rows, and so has a run of bytes for each of some rows.
  const int64_t lines = is_transposed ? header.shape.back() : rows;
  const int64_t line_bytes = header.bytes.size() / lines;
  const int64_t run_bytes = is_transposed ? row_bytes / lines : row_bytes;
  std::vector<std::byte> band(kBandLines * line_bytes);
  for (int64_t index = 0; index < ceil_div(lines, kBandLines); ++index) {
    const Range own = nth_run(index, kBandLines, lines);
    file->read_at(header.bytes.begin + (own.begin * line_bytes),
                  std::span(band).first(own.size() * line_bytes));
    for (int64_t row = 0; row < (is_transposed ? rows : 1); ++row) {
      std::byte* next = turned.data() + (row * row_bytes) + (own.begin * run_bytes);
      for (int64_t i = 0; i < own.size(); ++i) {
        next = std::copy_n(&band[(i * line_bytes) + ((first_row + (row * row_step)) * run_bytes)], run_bytes,
                           next);
      }
    }
  }
  return {name,
          file,
          {header.dtype, header.shape, Range{0, turned.size()}.shifted(header.bytes.begin)},
          {},
          turned};
}

void StoredTensor::read_at(int64_t offset, std::span<std::byte> bytes) const {
  expect(arrangement.is_upright(), "an upright tensor");
  if (copy.size() > 0) {
    std::copy_n(copy.data() + offset, bytes.size(), bytes.begin());
  } else {
    file->read_at(header.bytes.begin + offset, bytes);
  }
}

std::string StoredTensor::read_bytes() const {
  const StoredTensor in_order = upright();
  std::string bytes(in_order.header.bytes.size(), '\0');
  in_order.read_at(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::vector<float> StoredTensor::read_floats() const {
  const std::optional<DType> dtype = header.float_dtype();
  if (!dtype) fail("{} is {}, where F32, F16 or BF16 is needed", place(), header.dtype);
  std::vector<float> values(element_count(header.shape));
  widen(*dtype, read_bytes().data(), values);
  return values;
}

}  // namespace shoal
