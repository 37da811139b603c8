#include "server/message_pack.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/error.h"
#include "text/utf8.h"

extern "C" {
#include <mpack.h>
}
#undef bool  // which it defines for C89

namespace shoal::server {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kArrayMark = "__ndarray__";
constexpr std::string_view kScalarMark = "__npgeneric__";

class Reader {
 public:
  explicit Reader(std::string_view bytes) : unread_(bytes) { mpack_tokbuf_init(&state_); }

  Json read_all() {
    Json value = read(0);
    if (!unread_.empty()) fail("not one MessagePack value: {} bytes follow it", unread_.size());
    return value;
  }

 private:
  mpack_token_t next() {
    const char* data = unread_.data();
    size_t size = unread_.size();
    mpack_token_t token;
    if (size == 0 || mpack_read(&state_, &data, &size, &token) != MPACK_OK) {
      fail("not valid MessagePack, or cut short");
    }
    unread_ = {data, size};
    return token;
  }

  std::string_view read_bytes(size_t length) {
    if (length == 0) return {};
    const mpack_token_t chunk = next();
    if (chunk.length != length) fail("not valid MessagePack, or cut short");
    return {chunk.data.chunk_ptr, length};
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
    const mpack_token_t token = next();
    switch (token.type) {
      case MPACK_TOKEN_NIL:
        return nullptr;
      case MPACK_TOKEN_BOOLEAN:
        return mpack_unpack_boolean(token) != 0;
      case MPACK_TOKEN_UINT:
        return uint64_t{mpack_unpack_uint(token)};
      case MPACK_TOKEN_SINT:
        return int64_t{mpack_unpack_sint(token)};
      case MPACK_TOKEN_FLOAT:
        return mpack_unpack_float(token);
      case MPACK_TOKEN_STR: {
        const std::string_view text = read_bytes(token.length);
        require_valid_utf8(text, "a MessagePack string");
        return text;
      }
      case MPACK_TOKEN_MAP:
        return read_map(token.length, depth + 1);
      case MPACK_TOKEN_ARRAY: {
        Json list = Json::array();
        while (list.size() < token.length) list.push_back(read(depth + 1));
        return list;
      }
      default: {
        const std::string_view bytes = read_bytes(token.length);
        return Json::binary({bytes.begin(), bytes.end()});
      }
    }
  }

  std::string_view unread_;
  mpack_tokbuf_t state_ = {};
  int64_t values_ = 0;
};

void write_token(mpack_token_t token, std::string& bytes) {
  mpack_tokbuf_t state;
  mpack_tokbuf_init(&state);
  std::array<char, MPACK_MAX_TOKEN_LEN> buffer = {};
  char* end = buffer.data();
  size_t room = buffer.size();
  expect(mpack_write(&state, &end, &room, &token) == MPACK_OK, "room for a token");
  bytes.append(buffer.data(), end);
}

// nlohmann's writer does the rest, but it has no binary keys.
void write(const Json& value, std::string& bytes) {
  const auto length = static_cast<mpack_uint32_t>(value.size());
  if (value.is_array()) {
    write_token(mpack_pack_array(length), bytes);
    for (const Json& item : value) write(item, bytes);
  } else if (value.is_object()) {
    write_token(mpack_pack_map(length), bytes);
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
