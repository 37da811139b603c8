#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace shoal {

// The number after `key` in a file such as /proc/meminfo; 0 if there is none.
int64_t read_field(const Path& path, std::string_view key);

// What a control group still allows all its processes together.
struct Allowance {
  uint64_t group = 0;  // equal for ranks of one machine that share it
  double amount = 0;
};

// Of this process's groups and of those above them, in version 1 or 2, as SLURM and containers set them.
struct CgroupLimits {
  // `root` stands for /.
  static CgroupLimits read(const Path& root = "/");

  std::vector<Allowance> memory;  // bytes, counting cached files as free
  std::vector<Allowance> cpus;
};

}  // namespace shoal
