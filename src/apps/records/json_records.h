#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/text_file.h"

namespace shoal {

// Of a line, an array's element or a table's row.
inline constexpr int64_t kMaxRecordBytes = int64_t{256} << 20;

[[noreturn]] void fail_as_too_long(std::string_view place);

// Cuts a file or a pipe into the texts of its records, without parsing them. It takes JSON Lines, one JSON
// array, or objects of several lines each, as jq prints them.
class JsonRecords {
 public:
  struct Record {
    int64_t line = 0;    // from 1
    int64_t offset = 0;  // in the UTF-8 text
    std::string text;
    bool is_too_long = false;  // then the text is dropped; only JSON Lines can go on after that
  };

  // Unless `may_span_lines`, a line break ends every record of a file that starts like JSON Lines, so that a
  // broken line spoils no other.
  explicit JsonRecords(File file, bool may_span_lines = false)
      : stream_(std::move(file)), may_span_lines_(may_span_lines) {}

  const std::string& name() const { return stream_.name(); }
  bool is_at_end() const { return is_at_end_; }
  // Absent at the end, or if there is no whole record and nothing comes within `patience`. Throws for a
  // broken array.
  std::optional<Record> next(std::chrono::milliseconds patience);

 private:
  enum class Form : uint8_t { unknown, lines, objects, array, closed_array };

  // Where the scan of one record stands.
  struct Brackets {
    // The length up to the record's end, if that is in this piece.
    std::optional<size_t> scan(std::string_view piece);

    int64_t depth = 0;
    bool in_string = false;
    bool is_escaped = false;
  };

  std::string place() const;
  std::string_view unread() const { return std::string_view(buffer_).substr(start_); }
  void advance(size_t length);
  void skip_spaces();
  void choose_form();
  // Unless more text is needed.
  void begin_record();
  // Returns whether it is whole.
  bool extend_record(Record& record);

  TextStream stream_;
  bool may_span_lines_;
  Form form_ = Form::unknown;
  std::string buffer_;
  size_t start_ = 0;    // in the buffer
  int64_t offset_ = 0;  // of the same place in the text
  int64_t line_ = 1;
  std::optional<Record> record_;  // so far
  Brackets brackets_;
  bool needs_comma_ = false;
  bool is_at_end_ = false;
};

}  // namespace shoal
