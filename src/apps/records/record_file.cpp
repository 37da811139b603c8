#include "apps/records/record_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <tuple>

#include "apps/records/delimited.h"
#include "apps/records/json_records.h"
#include "base/digest.h"
#include "base/error.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

constexpr std::string_view kDelimiters = "\t,;";
constexpr size_t kMaxNameBytes = 256;

int64_t filled_cells(const std::vector<std::string>& cells) {
  return std::ranges::count_if(cells, [](const std::string& cell) { return !trimmed(cell).empty(); });
}

// None if the line is no row with that delimiter.
std::vector<std::string> cells_of(std::string_view line, char delimiter) try {
  return read_row(line, delimiter, true).value_or(Row()).cells;
} catch (const InputError&) {
  return {};
}

struct HeaderLine {
  int index = 0;  // below so many lines of title
  char delimiter = ',';
};

std::vector<std::string_view> top_lines(std::string_view text) {
  constexpr size_t kMaxTitleLines = 10;
  std::vector<std::string_view> lines;
  while (lines.size() <= kMaxTitleLines && !text.empty()) {
    const size_t length = lines.emplace_back(text.substr(0, text.find_first_of("\r\n"))).size();
    text.remove_prefix(std::min(length + (text.substr(length).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

// The first line with the most of the expected names, if it has several.
std::optional<HeaderLine> header_by_names(const std::vector<std::string_view>& lines,
                                          const std::set<std::string>& expected) {
  std::optional<HeaderLine> best;
  size_t most = 1;
  for (int index = 0; index < std::ssize(lines); ++index) {
    for (const char delimiter : kDelimiters) {
      std::set<std::string> found;
      for (const std::string& cell : cells_of(lines[index], delimiter)) {
        if (cell.size() > kMaxNameBytes) continue;
        if (std::string name = lower_case(trimmed(cell)); expected.contains(name)) {
          found.insert(std::move(name));
        }
      }
      if (found.size() > most) std::tie(most, best) = std::pair(found.size(), HeaderLine{index, delimiter});
    }
  }
  return best;
}

// The first line that has several cells, with the delimiter that gives most.
std::optional<HeaderLine> header_by_shape(const std::vector<std::string_view>& lines) {
  constexpr int64_t kMaxTitleLines = 4;
  // One lower-case word is a column's name, and no title.
  if (lines[0].find_first_not_of("abcdefghijklmnopqrstuvwxyz_\"") == std::string_view::npos) {
    return std::nullopt;
  }
  std::optional<HeaderLine> best;
  int64_t most = 1;
  for (int index = 0; !best && index < std::min(std::ssize(lines), kMaxTitleLines + 1); ++index) {
    for (const char delimiter : kDelimiters) {
      const int64_t count = filled_cells(cells_of(lines[index], delimiter));
      if (count > most) std::tie(most, best) = std::pair(count, HeaderLine{index, delimiter});
    }
  }
  return best;
}

std::string extension_of(const Path& path) { return lower_case(path.extension().string()); }

File open_text(const Path& path) {
  if (std::error_code absent; path == "-" || std::filesystem::is_other(path, absent)) {
    fail("{}: the data must be a file, since it is read more than once", path.string());
  }
  return File::open(path);
}

}  // namespace

// Walks through a table, holding little more than one record.
class RecordFile::Cursor {
 public:
  explicit Cursor(const File& file) : file_(file) {
    read_more();
    if (buffer_.starts_with(kByteOrderMark)) advance(kByteOrderMark.size());
  }

  std::string place() const { return fmt::format("{} line {}", file_.name(), line_); }
  // What is at hand; empty only at the end.
  std::string_view ahead() {
    if (start_ == buffer_.size()) read_more();
    return std::string_view(buffer_).substr(start_);
  }

  void advance(size_t length) {
    line_ += std::ranges::count(std::string_view(buffer_).substr(start_, length), '\n');
    start_ += length;
    offset_ += static_cast<int64_t>(length);
  }

  void skip(std::string_view characters) {
    while (!ahead().empty() && characters.find(ahead().front()) != std::string_view::npos) advance(1);
  }

  Span take_row(char delimiter, std::vector<std::string>& cells) {
    while (true) {
      const std::string_view text = ahead();
      std::optional<Row> row = blaming(place(), [&] { return read_row(text, delimiter, is_whole()); });
      if (row) {
        const Span span = {offset_, static_cast<int64_t>(row->length), line_};
        cells = std::move(row->cells);
        advance(row->length);
        return span;
      }
      if (std::ssize(text) > kMaxRecordBytes) fail_as_too_long(place());
      read_more();
    }
  }

 private:
  bool is_whole() const { return offset_ + std::ssize(buffer_) - static_cast<int64_t>(start_) >= size_; }

  // Doubling keeps the time linear, though a record is measured anew each time.
  void read_more() {
    constexpr int64_t kLeastBytes = int64_t{1} << 20;
    buffer_.erase(0, std::exchange(start_, 0));
    const int64_t held = std::ssize(buffer_);
    const std::string more =
        file_.text_at(offset_ + held, std::max(kLeastBytes, std::min(held, kMaxRecordBytes - held)));
    if (more.empty()) size_ = 0;
    buffer_ += more;
  }

  const File& file_;
  int64_t size_ = file_.size();
  std::string buffer_;
  size_t start_ = 0;    // in the buffer
  int64_t offset_ = 0;  // of the same place in the file
  int64_t line_ = 1;
};

RecordFile::RecordFile(const Path& path, const std::set<std::string>& expected_columns)
    : stored_(open_text(path)), file_(open_as_utf8(path)) {
  Cursor cursor(file_);
  cursor.skip(" \r\n");
  if (const std::string_view top = trimmed(cursor.ahead()); top.starts_with('[') || top.starts_with('{')) {
    find_objects();
  } else if (!cursor.ahead().empty()) {
    if (extension_of(path).starts_with(".json")) fail("{}: not valid JSON: expected {{ or [", cursor.place());
    find_header(cursor, expected_columns);
    find_rows(cursor);
  }
  if (spans_.empty()) fail("{}: holds no items", name());
}

void RecordFile::find_objects() try {
  for (JsonRecords records(file_.duplicate(), /*may_span_lines=*/true); !records.is_at_end();) {
    if (const std::optional<JsonRecords::Record> record = records.next(std::chrono::seconds(1))) {
      spans_.push_back({record->offset, std::ssize(record->text), record->line});
    }
  }
} catch (const InputError&) {
  // An element that ended too soon has the better message.
  if (!spans_.empty()) read(size() - 1);
  throw;
}

// A title may stand above it. If no line looks like a header, there is one column.
void RecordFile::find_header(Cursor& cursor, const std::set<std::string>& expected) {
  const std::vector<std::string_view> lines = top_lines(cursor.ahead());
  std::optional<HeaderLine> found = header_by_names(lines, expected);
  if (!found) found = header_by_shape(lines);
  const HeaderLine header = found.value_or(HeaderLine{0, extension_of(name()) == ".tsv" ? '\t' : ','});
  delimiter_ = header.delimiter;
  // Not row by row: a title need not be valid CSV.
  cursor.advance(lines[header.index].data() - lines[0].data());

  const std::string place = cursor.place();
  cursor.take_row(delimiter_, header_);
  std::set<std::string> seen;
  for (std::string& column : header_) {
    blaming(place, [&] { require_valid_utf8(column, "the header"); });
    column = std::string(trimmed(column));
    if (!column.empty() && !seen.insert(column).second) fail("{}: two columns are named '{}'", place, column);
  }
}

void RecordFile::find_rows(Cursor& cursor) {
  for (std::vector<std::string> cells; !cursor.ahead().empty();) {
    const Span span = cursor.take_row(delimiter_, cells);
    if (filled_cells(cells) == 0) continue;
    refuse_stray_quotes(span, cells);
    while (cells.size() > header_.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > header_.size()) {
      fail(
          "{} line {}: has {} cells, but the header has {}; put quotes around a cell that holds the "
          "delimiter",
          name(), span.line, cells.size(), header_.size());
    }
    spans_.push_back(span);
  }
}

// Two stray quotes make one cell of all the rows between them, and the file is still well formed.
void RecordFile::refuse_stray_quotes(const Span& span, const std::vector<std::string>& cells) const {
  const auto spans_rows = [&](const std::string& cell) {
    return cell.find(delimiter_) != std::string::npos && cell.find_first_of("\r\n") != std::string::npos;
  };
  if (header_.size() == 1 || std::ranges::none_of(cells, spans_rows)) return;
  const std::string text = file_.text_at(span.offset, span.length);
  // In prose, a space follows a comma or a semicolon.
  const bool is_prose = delimiter_ != '\t' && text.find(std::string{delimiter_, ' '}) != std::string::npos;
  if (is_prose || std::ranges::count(text, '"') != 2) return;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    if (!line.empty() && std::ranges::count(line, delimiter_) + 1 != std::ssize(header_)) return;
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  fail(
      "{} line {}: a quote that opens here closes on line {}, although each line between looks like a row of "
      "its own; write a quote that is part of the text twice, in a quoted cell, or quote all of this row's "
      "cells if it is one row",
      name(), span.line, span.line + std::count(text.begin(), text.begin() + text.rfind('"'), '\n'));
}

std::string RecordFile::digest() const {
  std::string digest = digest_of_file(stored_.file());
  stored_.require_unchanged();
  return digest;
}

JsonObject RecordFile::read(int64_t index) const {
  const Span& span = spans_[index];
  const std::string text = file_.text_at(span.offset, span.length);
  stored_.require_unchanged();
  std::string place = fmt::format("{} line {}", name(), span.line);
  if (!is_table()) return JsonObject::parse_keeping_order(text, std::move(place));
  if (valid_utf8_length(text) < text.size()) fail("{}: is not UTF-8; save the file as that", place);
  std::vector<std::string> cells = read_row(text, delimiter_, true).value_or(Row()).cells;
  cells.resize(header_.size());
  Json record = Json::object();
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!header_[i].empty()) {
      record[header_[i]] = trimmed(cells[i]).empty() ? Json() : Json(std::move(cells[i]));
    }
  }
  return JsonObject::of(std::move(record), std::move(place));
}

}  // namespace shoal
