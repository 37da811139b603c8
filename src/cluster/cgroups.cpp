#include "cluster/cgroups.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace shoal {
namespace {

bool lists(const std::string& items, const std::string& item) {
  return ("," + items + ",").find("," + item + ",") != std::string::npos;
}

// Lines are "number:controllers:path". Version 2 has no controllers.
std::optional<Path> own_group(const Path& root, const std::string& controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

// From the top of the mounted hierarchy down to the process's group. An empty `controller` means version 2.
std::vector<Path> folders_of(const Path& root, const std::string& controller) {
  const std::optional<Path> group = own_group(root, controller);
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; group && std::getline(mounts, line);) {
    std::string skipped;
    std::string top;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
    std::istringstream(line.substr(std::min(line.find(" - "), line.size()))) >> skipped >> type >> skipped >>
        options;
    if (controller.empty() ? type != "cgroup2" : (type != "cgroup" || !lists(options, controller))) continue;

    std::vector<Path> folders = {root / Path(mount_point).relative_path()};
    for (const Path& part : group->lexically_relative(top)) {
      if (part == "." || part == "..") break;
      folders.push_back(folders.back() / part);
    }
    return folders;
  }
  return {};
}

// Absent for "max", for version 1's ways of saying so, and if there is no such file.
std::optional<double> read_number(const Path& path) {
  constexpr double kNoLimit = 0x1p62;
  double number = -1;
  if (std::ifstream(path) >> number && number >= 0 && number < kNoLimit) return number;
  return std::nullopt;
}

Allowance allowance_of(const Path& folder, double amount) {
  struct stat status = {};
  stat(folder.c_str(), &status);
  return {(uint64_t{status.st_dev} << 40) ^ status.st_ino, amount};
}

void add_memory(const Path& folder, const char* limit_file, const char* usage_file, const std::string& prefix,
                std::vector<Allowance>& memory) {
  const std::optional<double> limit = read_number(folder / limit_file);
  if (!limit) return;
  const auto cached = static_cast<double>(read_field(folder / "memory.stat", prefix + "active_file") +
                                          read_field(folder / "memory.stat", prefix + "inactive_file"));
  const double used = std::max(read_number(folder / usage_file).value_or(0) - cached, 0.0);
  memory.push_back(allowance_of(folder, std::max(*limit - used, 0.0)));
}

}  // namespace

int64_t read_field(const Path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t value = 0; word == key && file >> value) return value;
  }
  return 0;
}

CgroupLimits CgroupLimits::read(const Path& root) {
  CgroupLimits limits;
  for (const Path& folder : folders_of(root, "")) {
    for (const char* limit : {"memory.max", "memory.high"}) {
      add_memory(folder, limit, "memory.current", "", limits.memory);
    }
    double quota = 0;
    double period = 0;
    if (std::ifstream(folder / "cpu.max") >> quota >> period) {
      limits.cpus.push_back(allowance_of(folder, quota / period));
    }
  }
  for (const Path& folder : folders_of(root, "memory")) {
    add_memory(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", limits.memory);
  }
  for (const Path& folder : folders_of(root, "cpu")) {
    const std::optional<double> quota = read_number(folder / "cpu.cfs_quota_us");
    const std::optional<double> period = read_number(folder / "cpu.cfs_period_us");
    if (quota && period) limits.cpus.push_back(allowance_of(folder, *quota / *period));
  }
  return limits;
}

}  // namespace shoal
