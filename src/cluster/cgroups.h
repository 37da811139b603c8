#pragma once

#include <cstdint>
#include <vector>

#include "base/file.h"

namespace shoal {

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
