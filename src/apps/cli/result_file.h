#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "apps/runs/journal.h"

namespace shoal::cli {

// Where `generate` writes. Result lines go out in the order of their requests, each as soon as it can.
//
// A run from a repeatable input into a file keeps OUTPUT.journal beside it, from which the same command goes
// on and repairs the output. Deleting the output starts afresh. No other run writes to a file that holds
// anything.
class ResultFile {
 public:
  // `output` is a path, or -. `find_origin` is null unless the input is repeatable. The output is not changed
  // yet, so that a run that cannot start loses nothing.
  ResultFile(const std::string& output, const std::function<Origin()>& find_origin);

  // Null if the run cannot be resumed.
  Journal* journal() const { return journal_.get(); }
  // For text that is no result line.
  const File& file() const { return file_; }

  // Leaves in the output just those results that are resumed.
  void begin();
  void add(int64_t index, Journal::Record record);
  // Writes the lines of the first `count` requests that still wait for an earlier one.
  void close(int64_t count);

 private:
  void write_those_in_turn();
  std::string take_line(int64_t index);

  bool is_named_;
  bool is_new_;
  File file_;
  std::unique_ptr<Lease> lease_;
  std::unique_ptr<Journal> journal_;
  int64_t written_ = 0;                     // lines, without a gap
  std::map<int64_t, std::string> waiting_;  // by the request's index, if there is no journal
};

}  // namespace shoal::cli
