#pragma once

#include <limits>
#include <string>
#include <vector>

#include "apps/eval/results/finished_item.h"
#include "apps/runs/stored_journal.h"
#include "base/json.h"

namespace shoal::eval {

// The summary.json of a folder that `eval` has finished, for a task or a suite. The folder may be named by a
// file in it.
JsonObject load_summary(Path& folder);

// A finished evaluation of any release, which is only read.
class StoredRun {
 public:
  StoredRun(const Path& folder, JsonObject summary);

  const Path& folder() const { return folder_; }
  const StoredJournal& journal() const { return journal_; }
  const std::string& data_digest() const { return data_digest_; }
  int64_t count() const { return summary_.count("count", std::nullopt, std::numeric_limits<int32_t>::max()); }
  // `none` if it was not scored.
  Metric metric() const { return metric_; }
  std::vector<std::string> figures() const { return summary_.object("metrics").keys(); }
  // What it ran with, by name.
  Json settings() const;
  // `images` gets the digest of its image files.
  FinishedItem item(int64_t index, std::string* images = nullptr) const;

 private:
  Path folder_;
  JsonObject summary_;
  StoredJournal journal_;
  Origin origin_;
  std::string data_digest_;
  Metric metric_ = Metric::none;
};

}  // namespace shoal::eval
