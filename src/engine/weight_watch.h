#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "base/file_watch.h"

namespace shoal {

// Guards the files that a rank maps. Writing to one would change the model in the middle of a run, and
// cutting one short would kill the process without a word. One may exist at a time.
class WeightWatch {
 public:
  explicit WeightWatch(const std::vector<const File*>& files);
  WeightWatch(const WeightWatch&) = delete;
  WeightWatch& operator=(const WeightWatch&) = delete;
  ~WeightWatch();

  // To be called between computing with the weights and passing the outcome on.
  void require_unchanged() const;

 private:
  static void report_bus_error(int signal);

  std::vector<WatchedFile> files_;
  std::vector<std::string> cut_messages_;  // by file; a signal handler cannot build them
  struct sigaction earlier_handler_ = {};
};

}  // namespace shoal
