#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace shoal {

using Path = std::filesystem::path;

// Far above any tokenizer or image; stops a wrong path such as /dev/zero from filling the memory.
inline constexpr int64_t kMaxWholeFileBytes = int64_t{1} << 30;

// An open file. Every failure is an InputError that names it.
class File {
 public:
  static File open(const Path& path);
  // The same, without waiting for a named pipe's writer. Read it with `read_soon`.
  static File open_at_once(const Path& path);
  // Creates the file if needed, but keeps its contents until `truncate`.
  static File open_for_writing(const Path& path);
  // The same, for reading too.
  static File open_for_update(const Path& path);
  // Absent if it exists. Atomic on network file systems too.
  static std::optional<File> create_new(const Path& path);
  // In TMPDIR, and gone once it is closed. Messages call it `name`.
  static File temporary(std::string name);
  static File standard_input();
  static File standard_output();

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  // The two share their position.
  File duplicate() const;

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Fills `bytes` from `offset`. Safe to call from several threads.
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  // Less than `length` where the file ends.
  std::string text_at(int64_t offset, int64_t length) const;
  // Returns once the bytes are in the page cache. It reads as `read_at` would, without the copy, and leaves
  // any error to the real read.
  void prefetch(int64_t offset, int64_t length) const;
  // Reads what is available, waiting for at least one byte. Returns 0 at the end.
  size_t read_some(std::span<char> bytes) const;
  // The same, but it throws if a pipe stays silent for long.
  size_t read_soon(std::span<char> bytes) const;
  bool can_read_within(std::chrono::milliseconds patience) const;

  void write(std::span<const std::byte> bytes) const;
  void write(std::string_view text) const { write(std::as_bytes(std::span(text))); }
  void write_at(int64_t offset, std::span<const std::byte> bytes) const;
  // Cuts a regular file to `size`, and writes on from there. Leaves pipes and terminals alone.
  void truncate(int64_t size = 0) const;
  // Claims the disk space at once, if the file system can.
  void allocate(int64_t size) const;
  // Returns once what was written would survive a crash of the machine.
  void sync() const;
  // Closes the file and reports a delayed write error, as network file systems give.
  void close();

 private:
  File(int descriptor, std::string name);
  static File open_for_reading(const Path& path, int flags);

  int descriptor_;
  std::string name_;
};

// False also when the path cannot be examined.
bool path_exists(const Path& path);
// With its parents. It may exist already.
void create_folder(const Path& folder);
// Throws if a file with this start is what a clone without Git LFS leaves in place of a large one.
void refuse_lfs_pointer(std::string_view start, std::string_view name);
void require_size_within(int64_t bytes, int64_t max_bytes, std::string_view name);
std::string read_file(const Path& path);
void write_file(const Path& path, std::string_view contents);
// Readers see the old contents or the new, whatever happens. Pipes and devices are simply written to.
void replace_file(const Path& path, std::string_view contents);
// The same for contents that `write` puts into the file whose path it is given.
void replace_file(const Path& path, const std::function<void(const Path&)>& write);
// Removes what killed processes left of replacing files in this folder.
void remove_partial_files(const Path& folder);

}  // namespace shoal
