#include "models/cogwam/message_pack.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <istream>
#include <streambuf>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal::cogwam {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kArrayMark = "__ndarray__";
constexpr std::string_view kScalarMark = "__npgeneric__";

// The first bytes of some of MessagePack's values.
constexpr uint8_t kShortMap = 0x80;
constexpr uint8_t kShortArray = 0x90;
constexpr uint8_t kShortBinary = 0xC4;
constexpr uint8_t kShortString = 0xD9;
constexpr uint8_t kLongArray = 0xDD;
constexpr uint8_t kLongMap = 0xDF;

// Builds a value from the events of nlohmann's reader, within limits.
class Builder final : public Json::json_sax_t {
 public:
  bool expects_key() const { return !open_.empty() && open_.back()->is_object() && member_ == nullptr; }
  Json take() { return std::move(root_.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(Json::binary_t& bytes) override { return add(Json::binary(std::move(bytes))); }
  bool start_array(size_t /*length*/) override { return add(Json::array()); }
  bool start_object(size_t /*length*/) override { return add(Json::object()); }

  bool string(std::string& text) override {
    require_valid_utf8(text, "a MessagePack string");
    return add(std::move(text));
  }
  bool key(std::string& name) override {
    require_valid_utf8(name, "a MessagePack key");
    member_ = &(*open_.back())[name];
    return true;
  }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool end_object() override {
    if (Json& map = *open_.back(); map.contains(kScalarMark)) map = Json(std::move(map["data"]));
    return end_array();
  }
  bool parse_error(size_t place, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("not one whole MessagePack value with text for its keys, at byte {}", place);
  }

 private:
  bool add(Json value) {
    constexpr int64_t kMaxValues = 100'000;
    constexpr size_t kMaxDepth = 32;
    if (++values_ > kMaxValues) fail("MessagePack of more than {} values", kMaxValues);
    if (open_.size() > kMaxDepth) fail("MessagePack nested more than {} deep", kMaxDepth);
    Json& parent = open_.empty() ? root_ : *open_.back();
    Json& slot = member_ != nullptr ? *std::exchange(member_, nullptr) : parent.emplace_back();
    slot = std::move(value);
    if (slot.is_structured()) open_.push_back(&slot);
    return true;
  }

  Json root_ = Json::array();
  std::vector<Json*> open_;
  Json* member_ = nullptr;  // whose key has just been read
  int64_t values_ = 0;
};

// The keys of a NumPy array are binary, which nlohmann's reader refuses. This shows them to it as strings,
// from which they differ in the first byte alone.
class KeysAsStrings final : public std::streambuf {
 public:
  KeysAsStrings(std::string_view bytes, const Builder& builder) : unread_(bytes), builder_(builder) {}

 private:
  int_type uflow() override {
    if (unread_.empty()) return traits_type::eof();
    const auto byte = static_cast<uint8_t>(std::exchange(unread_, unread_.substr(1)).front());
    const bool was_in_key = std::exchange(is_in_key_, builder_.expects_key());
    return is_in_key_ && !was_in_key && byte == kShortBinary ? kShortString : byte;
  }

  std::string_view unread_;
  const Builder& builder_;
  bool is_in_key_ = false;
};

void write_header(uint8_t short_form, uint8_t long_form, size_t length, std::string& bytes) {
  constexpr size_t kMaxShortLength = 15;
  if (length <= kMaxShortLength) {
    bytes += static_cast<char>(short_form + length);
    return;
  }
  bytes += static_cast<char>(long_form);
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
}

// nlohmann's writer does the rest, but it has no binary keys.
void write(const Json& value, std::string& bytes) {
  if (value.is_array()) {
    write_header(kShortArray, kLongArray, value.size(), bytes);
    for (const Json& item : value) write(item, bytes);
  } else if (value.is_object()) {
    write_header(kShortMap, kLongMap, value.size(), bytes);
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

Json unpack(std::string_view bytes) {
  Builder builder;
  KeysAsStrings buffer(bytes, builder);
  std::istream stream(&buffer);
  Json::sax_parse(stream, &builder, Json::input_format_t::msgpack);
  return builder.take();
}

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

}  // namespace shoal::cogwam
