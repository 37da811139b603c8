#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"
#include "base/memory.h"
#include "weights/tensor_table.h"

namespace shoal {

inline constexpr int64_t kLengthBytes = 8;  // in front of the header

// A tensor's entry in a safetensors header.
struct TensorHeader {
  std::string dtype;  // "F16", "U8", ...
  Shape shape;
  Range bytes;  // from the start of the file

  // Absent for integer types and for floats that Shoal does not compute with.
  std::optional<DType> float_dtype() const;
};

// Bytes per element; 0 for a type unknown to us.
int64_t element_size(std::string_view dtype);

// An open safetensors file whose header has been read and checked against the file's size.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const Path& path);

  const File& file() const { return file_; }
  const std::map<std::string, TensorHeader>& tensors() const { return tensors_; }
  // The entries of `__metadata__` that are text.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  int64_t data_start() const { return data_start_; }

 private:
  File file_;
  std::map<std::string, TensorHeader> tensors_;
  std::map<std::string, std::string> metadata_;
  int64_t data_start_ = 0;
};

// How a file's bytes differ from a tensor's rows, one after another.
struct Arrangement {
  bool is_upright() const { return !is_transposed && sharers == 1; }

  bool is_transposed = false;  // the file has this matrix column by column
  // So many tensors lie in its bytes, and these of all their rows are its own.
  int64_t sharers = 1;
  int64_t first_row = 0;
  int64_t row_step = 1;
};

// A tensor and the file that holds it.
struct StoredTensor {
  std::string name;
  const File* file = nullptr;
  TensorHeader header;  // its shape is the true one, whatever the arrangement
  Arrangement arrangement;
  Memory copy;  // if there is one, it is read in place of the file

  // "<file>: <name>", to start a message with.
  std::string place() const { return file->name() + ": " + name; }
  // Itself, with a copy in the usual order if the file has another.
  StoredTensor upright() const;
  // `offset` counts from the tensor's start. It must be upright.
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  std::string read_bytes() const;
  std::vector<float> read_floats() const;
};

}  // namespace shoal
