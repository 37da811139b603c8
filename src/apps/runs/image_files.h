#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/digest.h"

namespace shoal {

// Tells whether the image files of a run's items stay the same. Sources that are no files are left out. Safe
// to use from several threads.
class ImageFiles {
 public:
  using Sources = std::vector<std::string>;

  // Of all their bytes, to compare between runs. Empty if there is no file.
  std::string digest(const Sources& sources) const;

  // Of their status alone, to be taken when a run starts. 0 if a file is missing, which may then still come.
  static uint64_t stamp(const Sources& sources);
  // To be called once they have been read.
  static void require_unchanged(const Sources& sources, uint64_t first_stamp);

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::string, BlockSum> scans_;  // by stamp, since each page of a scan is a source
};

}  // namespace shoal
