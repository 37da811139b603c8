#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace shoal::eval {

// A new HDF5 file of compressed one-dimensional data sets, written a chunk at a time.
class Hdf5File {
 public:
  // What must be known of a data set's strings before the first is written.
  struct TextSizes {
    void add(std::string_view text);

    int64_t count = 0;
    int64_t longest = 0;
    int64_t total = 0;
    bool has_nul = false;
  };

  explicit Hdf5File(const Path& path);

  void set_attribute(const std::string& name, int64_t value);
  void set_attribute(const std::string& name, const std::string& text);

  // T is int32_t, int64_t, float or double.
  template <typename T>
  void add_numbers(const std::string& name, int64_t count);
  // HDF5 compresses only strings of a fixed length, so these are padded, unless that would take very much.
  void add_texts(const std::string& name, const TextSizes& sizes);

  template <typename T>
  void append(const std::string& name, std::span<const T> values) {
    append_bytes(columns_.at(name), std::as_bytes(values));
  }
  template <typename T>
  void append_one(const std::string& name, T value) {
    append<T>(name, {&value, 1});
  }
  void append_text(const std::string& name, std::string text);

  // Unless this is called the file is left open, since HDF5 can crash when it closes one that it cannot
  // write.
  void close();

 private:
  using Id = int64_t;

  struct Column {
    Id data_set = 0;
    Id type = 0;
    size_t value_bytes = 0;
    size_t chunk_values = 0;
    bool has_varying_length = false;
    size_t written = 0;
    std::vector<std::byte> pending;
    std::vector<std::string> pending_texts;
  };

  Id check(Id status) const;
  Id text_type(size_t length) const;
  void write_attribute(const std::string& name, Id type, const void* value);
  Column& add_column(const std::string& name, Id type, int64_t count, bool is_number);
  void append_bytes(Column& column, std::span<const std::byte> bytes);
  void flush(Column& column);

  Path path_;
  Id file_;
  std::map<std::string, Column> columns_;
};

}  // namespace shoal::eval
