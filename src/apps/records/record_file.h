#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "base/file_watch.h"
#include "base/json.h"

namespace shoal {

// A data file's records, whether it is JSON Lines, a JSON array, CSV or TSV; its contents tell which. Only
// where each lies is kept in memory.
class RecordFile {
 public:
  // `expected_columns`, in lower case, tell a table's header from a title above it.
  explicit RecordFile(const Path& path, const std::set<std::string>& expected_columns = {});

  const std::string& name() const { return file_.name(); }
  // Of the file as it is stored.
  std::string digest() const;
  int64_t size() const { return std::ssize(spans_); }
  bool is_table() const { return delimiter_ != 0; }

  // Its origin is "<file> line <number>". A table's cells are strings, or null if empty. Safe to call from
  // several threads.
  JsonObject read(int64_t index) const;

 private:
  class Cursor;
  struct Span {
    int64_t offset = 0;
    int64_t length = 0;
    int64_t line = 0;
  };

  void find_objects();
  void find_header(Cursor& cursor, const std::set<std::string>& expected);
  void find_rows(Cursor& cursor);
  void refuse_stray_quotes(const Span& span, const std::vector<std::string>& cells) const;

  WatchedFile stored_;
  File file_;  // in UTF-8
  char delimiter_ = 0;
  std::vector<std::string> header_;
  std::vector<Span> spans_;
};

}  // namespace shoal
