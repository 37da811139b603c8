#include "base/text_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

constexpr size_t kTellingBytes = 4;
constexpr std::string_view kUtf8 = "UTF-8";

// UTF-8, or what the byte-order mark says.
std::string_view encoding_of(std::string_view start, const std::string& name) {
  if (start.starts_with("PAR1")) fail("{}: is Parquet; scripts/prepare-data.py converts it", name);
  if (start.starts_with("PK\3\4") || start.starts_with("\x1F\x8B") || start.starts_with("\xD0\xCF\x11\xE0")) {
    fail("{}: is an archive or a workbook; unpack it, or save it as text", name);
  }
  if (start.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (start.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (start.starts_with("\xFE\xFF")) return "UTF-16BE";
  if (start.substr(0, kTellingBytes).find('\0') != std::string_view::npos) {
    fail("{}: starts with zero bytes, as UTF-16 without a byte-order mark does; save it as UTF-8", name);
  }
  return kUtf8;
}

}  // namespace

TextStream::TextStream(File file, int64_t max_bytes) : file_(std::move(file)), max_bytes_(max_bytes) {
  require_size_within(file_.size(), max_bytes_, name());
}

void TextStream::begin() {
  refuse_lfs_pointer(unconverted_, name());
  encoding_ = encoding_of(unconverted_, name());
  if (encoding_ == kUtf8) return;
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail("{}: is {}, which this system cannot convert; save it as UTF-8", name(), encoding_);
  }
  converter_.reset(converter);
}

std::string TextStream::convert() {
  std::string text(2 * unconverted_.size(), '\0');
  char* from = unconverted_.data();
  char* to = text.data();
  size_t left = unconverted_.size();
  size_t room = text.size();
  iconv(converter_.get(), &from, &left, &to, &room);
  // EINVAL is a character whose rest is still to come.
  const bool is_damaged = left > 0 && (errno != EINVAL || is_at_end_);
  text.resize(text.size() - room);
  line_ += std::ranges::count(text, '\n');
  if (is_damaged) fail("{} line {}: is not valid {}; save the file as UTF-8", name(), line_, encoding_);
  unconverted_.erase(0, unconverted_.size() - left);
  return text;
}

std::string TextStream::read_some() {
  std::array<char, 1 << 16> block{};
  const size_t count = file_.read_some(block);
  bytes_read_ += static_cast<int64_t>(count);
  require_size_within(bytes_read_, max_bytes_, name());
  unconverted_.append(block.data(), count);
  is_at_end_ = count == 0;
  if (encoding_.empty()) {
    if (unconverted_.size() < kTellingBytes && !is_at_end_) return {};
    begin();
  }
  return converter_ != nullptr ? convert() : std::exchange(unconverted_, {});
}

std::string read_text(const Path& path, int64_t max_bytes) {
  std::string text;
  for (TextStream stream(File::open(path), max_bytes); !stream.is_at_end();) text += stream.read_some();
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

File open_as_utf8(const Path& path) {
  File file = File::open(path);
  const std::string start = file.text_at(0, 64);
  refuse_lfs_pointer(start, file.name());
  if (encoding_of(start, file.name()) == kUtf8) return file;
  File copy = File::temporary(file.name());
  int64_t size = 0;
  for (TextStream stream(std::move(file)); !stream.is_at_end();) {
    const std::string piece = stream.read_some();
    blaming("a copy in TMPDIR", [&] { copy.write_at(size, std::as_bytes(std::span(piece))); });
    size += std::ssize(piece);
  }
  return copy;
}

}  // namespace shoal
