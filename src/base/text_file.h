#pragma once

#include <iconv.h>

#include <chrono>
#include <limits>
#include <memory>
#include <string>
#include <type_traits>

#include "base/file.h"

// Text as editors and shells save it, in UTF-8, UTF-16 or UTF-32. It always comes out as UTF-8.

namespace shoal {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Reads a file or a pipe piece by piece. It keeps a byte-order mark, and refuses archives and the like by
// name.
class TextStream {
 public:
  explicit TextStream(File file, int64_t max_bytes = std::numeric_limits<int64_t>::max());

  const std::string& name() const { return file_.name(); }
  bool is_at_end() const { return is_at_end_; }
  bool can_read_within(std::chrono::milliseconds patience) const { return file_.can_read_within(patience); }
  // What is available, which may be nothing yet. It waits for at least one byte.
  std::string read_some();

 private:
  struct CloseConverter {
    void operator()(iconv_t converter) const { iconv_close(converter); }
  };

  void begin();
  std::string convert();

  File file_;
  int64_t max_bytes_;
  int64_t bytes_read_ = 0;
  std::string encoding_;                                                       // empty until it is known
  std::unique_ptr<std::remove_pointer_t<iconv_t>, CloseConverter> converter_;  // null for UTF-8
  std::string unconverted_;
  int64_t line_ = 1;  // counted only while converting
  bool is_at_end_ = false;
};

// Without a byte-order mark.
std::string read_text(const Path& path, int64_t max_bytes = kMaxWholeFileBytes);
// For reading at any place: the file itself if it is UTF-8, else a temporary copy that goes by its name.
File open_as_utf8(const Path& path);

}  // namespace shoal
