#include "weights/tensor_list.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text_file.h"

namespace shoal {
namespace {

Shape checked_shape(const JsonObject& object, std::string_view key) {
  constexpr int64_t kMaxValues = int64_t{1} << 40;
  const Shape shape = object.list<int64_t>(key);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1 || size > kMaxValues / count) object.reject(key, "is no possible shape");
    count *= size;
  }
  return shape;
}

}  // namespace

TensorList read_tensor_list(const Path& file) {
  Json json = parse_json(read_text(file), file.string());
  TensorList tensors;
  if (json.is_array()) {
    for (const JsonObject& entry : JsonObject::of({{"tensors", json}}, file).list<JsonObject>("tensors")) {
      tensors[entry.required<std::string>("name")] =
          entry.has("shape") ? std::optional(checked_shape(entry, "shape")) : std::nullopt;
    }
    return tensors;
  }
  const JsonObject list = JsonObject::of(std::move(json), file);
  for (const std::string& name : list.object("weight_map").keys()) tensors[name];
  if (list.has("weight_map")) return tensors;
  for (const auto& [key, entry] : list.json().items()) {
    if (entry.is_string()) {
      tensors[entry];
    } else if (entry.is_array() && entry.size() == 2 && entry[0].is_string()) {
      tensors[key] = checked_shape(JsonObject::of({{key, entry[1]}}, file), key);
    } else {
      list.reject(key, "is neither a tensor's name nor its type and shape, so this is no list of tensors");
    }
  }
  return tensors;
}

}  // namespace shoal
