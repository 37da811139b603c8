#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/file.h"

namespace shoal::cli {

// Reads a file or a pipe line by line, and can tell whether a line has come without waiting for one. It skips
// a byte-order mark and blank lines.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{256} << 20;

  struct Line {
    int64_t number = 0;        // from 1
    std::string text;          // without its line break
    bool is_too_long = false;  // then the text is dropped
  };

  explicit LineReader(File file) : file_(std::move(file)) {}

  const std::string& name() const { return file_.name(); }
  bool is_at_end() const { return has_ended_ && start_ == buffer_.size(); }
  // Absent at the end, or if there is no whole line and nothing comes within `patience`.
  std::optional<Line> next(std::chrono::milliseconds patience);

 private:
  void read_more();

  File file_;
  std::string buffer_;
  size_t start_ = 0;    // of the next line
  size_t scanned_ = 0;  // no line break lies between the start and this
  int64_t line_number_ = 0;
  bool is_too_long_ = false;
  bool has_begun_ = false;
  bool has_ended_ = false;
};

}  // namespace shoal::cli
