#include "apps/runs/image_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_watch.h"
#include "image/image.h"

namespace shoal {
namespace {

BlockSum sum_of_file(const Path& path) {
  constexpr int64_t kBlockBytes = int64_t{1} << 20;  // journals hold sums of such blocks
  const File file = File::open(path);
  BlockSum sum;
  // A larger file fails anyway.
  const int64_t size = std::min(file.size(), kMaxWholeFileBytes);
  for (int64_t offset = 0; offset < size; offset += kBlockBytes) {
    sum.add(file.text_at(offset, kBlockBytes), offset);
  }
  return sum;
}

}  // namespace

std::string ImageFiles::digest(const Sources& sources) const {
  std::string sums;
  for (const std::string& source : sources) {
    if (is_url(source)) continue;
    const Path path = file_of(source);
    const std::optional<FileStamp> status = FileStamp::of(path);
    if (!status) continue;
    if (path == source) {
      sums += sum_of_file(path).to_text();
      continue;
    }
    const std::string key = path.string() + status->to_text();
    const std::lock_guard lock(mutex_);
    if (!scans_.contains(key)) scans_.emplace(key, sum_of_file(path));
    sums += scans_.at(key).to_text();
  }
  return sums.empty() ? "" : digest_of(sums);
}

uint64_t ImageFiles::stamp(const Sources& sources) {
  std::string stamps;
  for (const std::string& source : sources) {
    if (is_url(source)) continue;
    const std::optional<FileStamp> status = FileStamp::of(Path(file_of(source)));
    if (!status) return 0;
    stamps += status->to_text() + "\n";
  }
  return stamps.empty() ? 0 : short_digest_of(stamps);
}

void ImageFiles::require_unchanged(const Sources& sources, uint64_t first_stamp) {
  if (first_stamp == 0 || stamp(sources) == first_stamp) return;
  const auto file = std::ranges::find_if_not(sources, is_url);
  fail("{}{} was changed during the run", *file, sources.size() > 1 ? " or another of its images" : "");
}

}  // namespace shoal
