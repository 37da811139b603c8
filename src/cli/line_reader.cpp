#include "cli/line_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"

namespace shoal::cli {

void LineReader::read_more() {
  buffer_.erase(0, std::exchange(start_, 0));
  if (buffer_.size() > kMaxLineBytes) {
    is_too_long_ = true;
    buffer_ = " ";  // so that the line still counts if the file ends here
  }
  scanned_ = buffer_.size();
  std::array<char, 1 << 16> block{};
  const size_t count = file_.read_some(block);
  buffer_.append(block.data(), count);
  has_ended_ = count == 0;
  if (!std::exchange(has_begun_, true) &&
      (buffer_.starts_with("\xFF\xFE") || buffer_.starts_with("\xFE\xFF"))) {
    fail("{}: is UTF-16; save it as UTF-8", name());
  }
}

std::optional<LineReader::Line> LineReader::next(std::chrono::milliseconds patience) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (!is_at_end()) {
    const size_t end = std::min(buffer_.find('\n', scanned_), buffer_.size());
    if (end == buffer_.size() && !has_ended_) {
      if (!file_.can_read_within(patience)) return std::nullopt;
      read_more();
      continue;
    }
    Line line = {++line_number_, buffer_.substr(start_, end - start_), std::exchange(is_too_long_, false)};
    start_ = scanned_ = std::min(end + 1, buffer_.size());
    if (line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
    if (line.is_too_long) line.text.clear();
    if (line.is_too_long || line.text.find_first_not_of(" \t\r") != std::string::npos) return line;
  }
  return std::nullopt;
}

}  // namespace shoal::cli
