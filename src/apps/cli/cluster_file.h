#pragma once

#include <optional>
#include <span>
#include <string>

#include "cluster/links.h"
#include "shoal/options.h"

namespace shoal::cli {

// The flags that describe a cluster to `plan` and `convert`.
struct ClusterFlags {
  bool empty() const { return !file && !ranks && !nodes && !memory; }
  // With as many ranks as the layout flags imply, if nothing else says.
  ClusterSpec describe(const EngineOptions& options) const;

  std::optional<std::string> file;
  std::optional<int> ranks;
  std::optional<int> nodes;
  std::optional<std::string> memory;
};

// The text of a cluster file for the running job, with the slowest link of each kind.
std::string write_cluster_file(const Hardware& hardware, std::span<const MeasuredLink> links);

}  // namespace shoal::cli
