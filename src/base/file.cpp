#include "base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/stall.h"
#include "base/units.h"

namespace shoal {
namespace {

constexpr std::string_view kPartialMark = ".partial-";

struct stat status_of(const File& file) {
  struct stat status = {};
  if (fstat(file.descriptor(), &status) != 0) fail("{}: {}", file.name(), system_error_text());
  return status;
}

template <typename Call>
size_t transfer(const File& file, std::string_view verb, Call call) {
  while (true) {
    const ssize_t count = call();
    if (count >= 0) return count;
    if (errno != EINTR) fail("{}: cannot {}: {}", file.name(), verb, system_error_text());
  }
}

}  // namespace

File::File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {
  if (descriptor_ < 0) fail("{}: cannot open: {}", name_, system_error_text());
}

File File::open(const Path& path) { return open_for_reading(path, 0); }

File File::open_at_once(const Path& path) { return open_for_reading(path, O_NONBLOCK); }

File File::open_for_reading(const Path& path, int flags) {
  File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags), path);
  if (S_ISDIR(status_of(file).st_mode)) fail("{}: is a folder, where a file is needed", file.name());
  return file;
}

File File::open_for_writing(const Path& path) {
  return {::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), path};
}

File File::open_for_update(const Path& path) {
  return {::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666), path};
}

std::optional<File> File::create_new(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno == EEXIST) return std::nullopt;
  return File(descriptor, path);
}

File File::temporary(std::string name) {
  std::string path = std::filesystem::temp_directory_path() / "shoal-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  File file(descriptor, path);
  unlink(path.c_str());
  file.name_ = std::move(name);
  return file;
}

File File::duplicate() const { return {fcntl(descriptor_, F_DUPFD_CLOEXEC, 0), name_}; }

File File::standard_input() { return {dup(STDIN_FILENO), "standard input"}; }
File File::standard_output() { return {dup(STDOUT_FILENO), "standard output"}; }

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const { return status_of(*this).st_size; }

void File::read_at(int64_t offset, std::span<std::byte> bytes) const {
  const ExpectProgress reading("reading", name_);
  while (!bytes.empty()) {
    const size_t count =
        transfer(*this, "read", [&] { return pread(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count == 0) fail("{}: the file ends early, at byte {}", name_, offset);
    offset += static_cast<int64_t>(count);
    bytes = bytes.subspan(count);
  }
}

std::string File::text_at(int64_t offset, int64_t length) const {
  std::string text(std::clamp<int64_t>(size() - offset, 0, length), '\0');
  read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

// POSIX_FADV_WILLNEED is cut to the device's read-ahead size, and fills small pages, so it is slower.
void File::prefetch(int64_t offset, int64_t length) const {
  static const int nowhere = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
  const ExpectProgress reading("reading", name_);
  for (off_t next = offset; next < offset + length;) {
    const ssize_t count = sendfile(nowhere, descriptor_, &next, offset + length - next);
    if (count == 0 || (count < 0 && errno != EINTR)) return;
  }
}

size_t File::read_some(std::span<char> bytes) const {
  return transfer(*this, "read", [&] { return ::read(descriptor_, bytes.data(), bytes.size()); });
}

size_t File::read_soon(std::span<char> bytes) const {
  constexpr double kPatienceSeconds = 30;
  for (const Stopwatch waited; !can_read_within(std::chrono::seconds(1));) {
    if (waited.seconds() > kPatienceSeconds) {
      fail("{}: cannot read: it is a pipe or a device, and nothing came for {} s", name_, kPatienceSeconds);
    }
  }
  return read_some(bytes);
}

bool File::can_read_within(std::chrono::milliseconds patience) const {
  pollfd request = {.fd = descriptor_, .events = POLLIN};
  return poll(&request, 1, static_cast<int>(patience.count())) > 0;
}

void File::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    bytes = bytes.subspan(
        transfer(*this, "write", [&] { return ::write(descriptor_, bytes.data(), bytes.size()); }));
  }
}

void File::write_at(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const size_t count =
        transfer(*this, "write", [&] { return pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    offset += static_cast<int64_t>(count);
    bytes = bytes.subspan(count);
  }
}

void File::truncate(int64_t size) const {
  if (!S_ISREG(status_of(*this).st_mode)) return;
  if (size != this->size()) transfer(*this, "write", [&] { return ftruncate(descriptor_, size); });
  transfer(*this, "write", [&] { return lseek(descriptor_, size, SEEK_SET); });
}

void File::allocate(int64_t size) const {
  transfer(*this, "write",
           [&] { return fallocate(descriptor_, 0, 0, size) == 0 || errno == EOPNOTSUPP ? 0 : -1; });
}

void File::sync() const {
  transfer(*this, "write", [&] { return fdatasync(descriptor_) == 0 || errno == EINVAL ? 0 : -1; });
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail("{}: cannot write: {}", name_, system_error_text());
}

bool path_exists(const Path& path) {
  const ExpectProgress reading("reading", path.native());
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void create_folder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("{}: cannot make this folder: {}", folder.string(), error.message());
}

void refuse_lfs_pointer(std::string_view start, std::string_view name) {
  if (start.starts_with("version https://git-lfs")) {
    fail("{}: this is a Git LFS pointer, not the file itself; run `git lfs pull`", name);
  }
}

void require_size_within(int64_t bytes, int64_t max_bytes, std::string_view name) {
  if (bytes > max_bytes) fail("{}: is larger than the limit of {}", name, format_bytes(max_bytes));
}

std::string read_file(const Path& path) {
  const ExpectProgress reading("reading", path.native());
  const File file = File::open_at_once(path);
  require_size_within(file.size(), kMaxWholeFileBytes, file.name());
  std::string contents;
  contents.reserve(file.size());
  std::array<char, 1 << 16> block{};
  while (const size_t count = file.read_soon(block)) {
    require_size_within(static_cast<int64_t>(contents.size() + count), kMaxWholeFileBytes, file.name());
    contents.append(block.data(), count);
  }
  refuse_lfs_pointer(contents, file.name());
  return contents;
}

void write_file(const Path& path, std::string_view contents) {
  File file = File::open_for_writing(path);
  file.truncate();
  file.write(contents);
  file.sync();
  file.close();
}

void replace_file(const Path& path, std::string_view contents) {
  replace_file(path, [&](const Path& partial) { write_file(partial, contents); });
}

void replace_file(const Path& path, const std::function<void(const Path&)>& write) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (path_exists(path) && !fs::is_regular_file(path, error)) {
    write(path);
    return;
  }
  const Path target = path_exists(path) ? fs::canonical(path) : path;
  const std::string partial = fmt::format("{}{}{}", target.string(), kPartialMark, getpid());
  try {
    write(partial);
  } catch (const InputError& failure) {
    fs::remove(partial, error);
    const std::string_view message = failure.what();
    if (!message.starts_with(partial)) throw;
    fail("{}{}", path.string(), message.substr(partial.size()));
  }
  if (rename(partial.c_str(), target.c_str()) == 0) return;
  const std::string cause = system_error_text();
  fs::remove(partial, error);
  fail("{}: cannot write: {}", path.string(), cause);
}

void remove_partial_files(const Path& folder) {
  std::error_code ignored;
  for (const Path& path : std::filesystem::directory_iterator(folder)) {
    if (path.extension().string().starts_with(kPartialMark)) std::filesystem::remove(path, ignored);
  }
}

}  // namespace shoal
