#include "apps/records/json_records.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace shoal {
namespace {

constexpr std::string_view kJsonSpaces = " \t\r\n";

bool is_line_break(char c) { return c == '\n' || c == '\r'; }

std::optional<size_t> length_of_line(std::string_view text) {
  const size_t length = std::ranges::find_if(text, is_line_break) - text.begin();
  return length < text.size() ? std::optional(length) : std::nullopt;
}

}  // namespace

void fail_as_too_long(std::string_view place) {
  fail("{}: a record is longer than the limit of {}; is a quote or a bracket left open?", place,
       format_bytes(kMaxRecordBytes));
}

// A string that meets a line break ends the record too, so that the parser's message is about that line.
std::optional<size_t> JsonRecords::Brackets::scan(std::string_view piece) {
  for (size_t i = 0; i < piece.size(); ++i) {
    const char c = piece[i];
    if (c == '\n' && (in_string || depth == 0)) return i;
    if (in_string) {
      in_string = is_escaped || c != '"';
      is_escaped = !is_escaped && c == '\\';
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if ((c == '}' || c == ']') && --depth <= 0) {
      return i + 1;
    } else {
      in_string = c == '"';
    }
  }
  return std::nullopt;
}

std::string JsonRecords::place() const {
  return fmt::format("{} line {}", name(), record_ ? record_->line : line_);
}

void JsonRecords::advance(size_t length) {
  line_ += std::ranges::count(unread().substr(0, length), '\n');
  start_ += length;
  offset_ += static_cast<int64_t>(length);
}

// Files that were joined with cat have a byte-order mark at each seam.
void JsonRecords::skip_spaces() {
  while (true) {
    advance(std::min(unread().find_first_not_of(kJsonSpaces), unread().size()));
    if (!unread().starts_with(kByteOrderMark)) return;
    advance(kByteOrderMark.size());
  }
}

void JsonRecords::choose_form() {
  constexpr size_t kMaxLookAhead = 4096;
  const std::string_view text = unread();
  const size_t second = text.find_first_not_of(text.starts_with('[') ? kJsonSpaces : " \t", 1);
  const bool has_second = second != std::string_view::npos;
  if (!has_second && text.size() < kMaxLookAhead && !stream_.is_at_end()) return;
  const char next = has_second ? text[second] : '{';
  if (text.starts_with('[') && (may_span_lines_ || next == '{' || next == ']')) {
    form_ = Form::array;
    advance(1);
  } else {
    form_ = may_span_lines_ || (text.starts_with('{') && is_line_break(next)) ? Form::objects : Form::lines;
  }
}

void JsonRecords::begin_record() {
  for (skip_spaces(); !unread().empty(); skip_spaces()) {
    const char next = unread().front();
    if (form_ == Form::unknown) {
      choose_form();
      if (form_ == Form::unknown) return;
    } else if (form_ == Form::closed_array) {
      fail("{}: there is more after the JSON array", place());
    } else if (form_ != Form::array || (next == '{' && !needs_comma_)) {
      needs_comma_ = true;
      brackets_ = {};
      record_ = Record{line_, offset_};
      return;
    } else if (next == ']' || (next == ',' && needs_comma_)) {
      if (next == ']') form_ = Form::closed_array;
      needs_comma_ = false;
      advance(1);
    } else {
      fail("{}: expected {} in the JSON array", place(), needs_comma_ ? "a comma" : "an object");
    }
  }
}

bool JsonRecords::extend_record(Record& record) {
  const std::optional<size_t> end =
      form_ == Form::lines ? length_of_line(unread()) : brackets_.scan(unread());
  const std::string_view piece = unread().substr(0, end.value_or(unread().size()));
  if (std::ssize(record.text) + std::ssize(piece) > kMaxRecordBytes) {
    if (form_ != Form::lines) fail_as_too_long(place());
    record.is_too_long = true;
    std::string().swap(record.text);
  }
  if (!record.is_too_long) record.text += piece;
  advance(piece.size());
  return end || stream_.is_at_end();
}

std::optional<JsonRecords::Record> JsonRecords::next(std::chrono::milliseconds patience) {
  while (true) {
    if (!record_) begin_record();
    if (record_ && extend_record(*record_)) return std::exchange(record_, std::nullopt);
    if (stream_.is_at_end()) break;
    if (!stream_.can_read_within(patience)) return std::nullopt;
    buffer_.erase(0, std::exchange(start_, 0));
    buffer_ += stream_.read_some();
  }
  if (form_ == Form::array) fail("{}: the array never closes; the file may be cut short", place());
  is_at_end_ = true;
  return std::nullopt;
}

}  // namespace shoal
