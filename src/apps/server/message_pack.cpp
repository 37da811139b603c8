#include "apps/server/message_pack.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal::server {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kArrayMark = "__ndarray__";
constexpr std::string_view kScalarMark = "__npgeneric__";

// The first bytes of MessagePack's values. Up to three more follow each for wider forms.
constexpr uint8_t kShortMap = 0x80;
constexpr uint8_t kShortArray = 0x90;
constexpr uint8_t kShortText = 0xA0;
constexpr uint8_t kNil = 0xC0;
constexpr uint8_t kFalse = 0xC2;
constexpr uint8_t kBinary = 0xC4;
constexpr uint8_t kExtension = 0xC7;
constexpr uint8_t kFloat = 0xCA;
constexpr uint8_t kUnsigned = 0xCC;
constexpr uint8_t kSigned = 0xD0;
constexpr uint8_t kFixedExtension = 0xD4;
constexpr uint8_t kText = 0xD9;
constexpr uint8_t kArray = 0xDC;
constexpr uint8_t kMap = 0xDE;
constexpr uint8_t kShortNegative = 0xE0;

// nlohmann's reader refuses the binary keys of NumPy arrays, and msgpack-c allocates what a header claims.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : unread_(bytes) {}

  Json read_all() {
    Json value = read(0);
    if (!unread_.empty()) fail("not one MessagePack value: {} bytes follow it", unread_.size());
    return value;
  }

 private:
  [[noreturn]] static void refuse() { fail("not valid MessagePack, or cut short"); }

  std::string_view take(size_t length) {
    if (length > unread_.size()) refuse();
    return std::exchange(unread_, unread_.substr(length)).substr(0, length);
  }

  // Big-endian, of 2^`power` bytes.
  uint64_t take_number(int power) {
    uint64_t number = 0;
    for (const char byte : take(size_t{1} << power)) number = (number << 8) | static_cast<uint8_t>(byte);
    return number;
  }

  Json read_text(size_t length) {
    const std::string_view text = take(length);
    require_valid_utf8(text, "a MessagePack string");
    return text;
  }

  Json read_binary(size_t length) {
    const std::string_view bytes = take(length);
    return Json::binary({bytes.begin(), bytes.end()});
  }

  Json read_array(size_t length, int depth) {
    Json list = Json::array();
    while (list.size() < length) list.push_back(read(depth));
    return list;
  }

  Json read_map(size_t length, int depth) {
    Json map = Json::object();
    while (length-- > 0) {
      const Json key = read(depth);
      if (key.is_structured()) fail("a MessagePack map has a list or a map for a key");
      std::string name = key.is_binary()   ? std::string(key.get_binary().begin(), key.get_binary().end())
                         : key.is_string() ? key.get<std::string>()
                                           : key.dump();
      map[std::move(name)] = read(depth);
    }
    return map.contains(kScalarMark) ? std::move(map["data"]) : std::move(map);
  }

  Json read(int depth) {
    constexpr int kMaxDepth = 32;
    constexpr int64_t kMaxValues = 100'000;
    if (depth > kMaxDepth) fail("MessagePack nested more than {} deep", kMaxDepth);
    if (++values_ > kMaxValues) fail("MessagePack of more than {} values", kMaxValues);
    const auto tag = static_cast<uint8_t>(take_number(0));
    if (tag < kShortMap || tag >= kShortNegative) return static_cast<int8_t>(tag);
    if (tag < kShortArray) return read_map(tag - kShortMap, depth + 1);
    if (tag < kShortText) return read_array(tag - kShortArray, depth + 1);
    if (tag < kNil) return read_text(tag - kShortText);
    if (tag >= kMap) return read_map(take_number(tag - kMap + 1), depth + 1);
    if (tag >= kArray) return read_array(take_number(tag - kArray + 1), depth + 1);
    if (tag >= kText) return read_text(take_number(tag - kText));
    return read_scalar(tag);
  }

  // An extension is its type's byte and its data.
  Json read_scalar(uint8_t tag) {
    if (tag >= kFixedExtension) return read_binary(1 + (size_t{1} << (tag - kFixedExtension)));
    if (tag >= kSigned) {
      const int unused_bits = 64 - (8 << (tag - kSigned));
      return static_cast<int64_t>(take_number(tag - kSigned) << unused_bits) >> unused_bits;
    }
    if (tag >= kUnsigned) return take_number(tag - kUnsigned);
    if (tag > kFloat) return std::bit_cast<double>(take_number(3));
    if (tag == kFloat) return std::bit_cast<float>(static_cast<uint32_t>(take_number(2)));
    if (tag >= kExtension) return read_binary(1 + take_number(tag - kExtension));
    if (tag >= kBinary) return read_binary(take_number(tag - kBinary));
    if (tag >= kFalse) return tag != kFalse;
    if (tag != kNil) refuse();
    return nullptr;
  }

  std::string_view unread_;
  int64_t values_ = 0;
};

void write_header(uint8_t short_form, uint8_t long_form, size_t length, std::string& bytes) {
  constexpr size_t kMaxShortLength = 15;
  if (length <= kMaxShortLength) {
    bytes += static_cast<char>(short_form + length);
    return;
  }
  bytes += static_cast<char>(long_form + 1);
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
}

// nlohmann's writer does the rest, but it has no binary keys.
void write(const Json& value, std::string& bytes) {
  if (value.is_array()) {
    write_header(kShortArray, kArray, value.size(), bytes);
    for (const Json& item : value) write(item, bytes);
  } else if (value.is_object()) {
    write_header(kShortMap, kMap, value.size(), bytes);
    for (const auto& entry : value.items()) {
      const std::string& key = entry.key();
      write(NumpyArray::is(value) ? Json::binary({key.begin(), key.end()}) : Json(key), bytes);
      write(entry.value(), bytes);
    }
  } else {
    Json::to_msgpack(value, bytes);
  }
}

template <typename T>
NumpyArray array_of() {
  const auto read = [](const uint8_t* bytes) {
    T item;
    std::memcpy(&item, bytes, sizeof(T));
    return static_cast<double>(item);
  };
  return {.item_bytes = sizeof(T), .is_real = std::is_floating_point_v<T>, .read = read};
}

}  // namespace

Json unpack(std::string_view bytes) { return Reader(bytes).read_all(); }

std::string pack(const Json& value) {
  std::string bytes;
  write(value, bytes);
  return bytes;
}

bool NumpyArray::is(const Json& value) { return value.contains(kArrayMark); }

NumpyArray NumpyArray::of(const Json& value, std::string_view place) {
  static const std::map<std::string, NumpyArray> kinds = {{"|u1", array_of<uint8_t>()},
                                                          {"<i4", array_of<int32_t>()},
                                                          {"<i8", array_of<int64_t>()},
                                                          {"<f4", array_of<float>()},
                                                          {"<f8", array_of<double>()}};
  if (!is(value) || !value.contains("data") || !value.at("data").is_binary()) {
    fail("{} must be a NumPy array", place);
  }
  const JsonObject fields = JsonObject::of(
      {{"dtype", value.value("dtype", Json())}, {"shape", value.value("shape", Json())}}, std::string(place));
  const auto kind = kinds.find(fields.required<std::string>("dtype"));
  if (kind == kinds.end()) fields.reject("dtype", "must be |u1, <i4, <i8, <f4 or <f8");

  NumpyArray array = kind->second;
  array.shape = fields.list<int64_t>("shape");
  array.data = value.at("data").get_binary();
  auto bytes = static_cast<double>(array.item_bytes);  // cannot overflow
  for (const int64_t extent : array.shape) bytes *= extent < 0 ? NAN : static_cast<double>(extent);
  if (bytes != static_cast<double>(array.data.size())) {
    fields.reject("shape", fmt::format("[{}] does not fit {} bytes of data", fmt::join(array.shape, ", "),
                                       array.data.size()));
  }
  return array;
}

Json NumpyArray::from_floats(std::span<const float> values, const std::vector<int64_t>& shape) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return {{kArrayMark, true},
          {"data", Json::binary({bytes, bytes + values.size_bytes()})},
          {"dtype", "<f4"},
          {"shape", shape}};
}

}  // namespace shoal::server
