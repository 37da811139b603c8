#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "weights/storage.h"
#include "weights/tensor_table.h"

namespace shoal {

inline constexpr std::string_view kSplitManifestFile = "shoal-split.json";

// What every node needs to know of a pre-split checkpoint, whichever rank files it holds.
struct SplitManifest {
  static SplitManifest load(const Path& path);
  std::string to_json() const;

  // The `__metadata__` that marks a file as this conversion's, for that place.
  std::map<std::string, std::string> marks_of(int place) const;

  std::string id;  // a digest of the original and of how it was split
  Division division;
  std::map<std::string, Storage> storage;     // by tensor
  std::map<std::string, Shape> shapes;        // of tensors whose shape the configuration does not tell
  std::optional<std::string> original;        // its digest_of_weights, unless the split quantized it
  std::optional<std::string> original_bytes;  // likewise, the BlockSum of all its weights
};

}  // namespace shoal
