#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "core/file.h"

namespace shoal::cli {

// Where `generate` writes. Result lines go out in the order of their requests, each as soon as it can.
//
// While a run from one file into another is unfinished, OUTPUT.resume lies beside the output, and the same
// command goes on after the lines that are there.
class ResultFile {
 public:
  // Digests of what the results depend on, by name.
  using Origin = std::map<std::string, std::string>;

  // `output` and `input` are paths, or -. Nothing is changed yet, so that a run that cannot start loses
  // nothing.
  ResultFile(const std::string& output, const std::string& input, const std::function<Origin()>& find_origin);

  // Drops what the output holds, but for the results that are resumed.
  void begin();
  int64_t resumed() const { return resumed_; }
  int64_t resumed_failures() const { return resumed_failures_; }

  // For text that is no result line.
  const File& file() const { return file_; }
  bool has(int64_t index) const { return index < written_ || waiting_.contains(index); }
  void add(int64_t index, std::string line);
  // Writes the lines that still wait for an earlier one. If the run is not complete, it can be resumed.
  void close(bool is_complete);

 private:
  void read_earlier_run(const Path& output);
  void count_resumed(const std::string& line);
  void write_those_in_turn();
  void save_state() const;

  bool is_named_;
  File file_;
  std::optional<Path> state_file_;
  Origin origin_;
  int64_t written_ = 0;  // lines, without a gap
  int64_t written_bytes_ = 0;
  std::map<int64_t, std::string> waiting_;  // by the request's index
  bool has_lines_out_of_turn_ = false;      // the output goes on after `written_bytes_`
  int64_t resumed_ = 0;
  int64_t resumed_failures_ = 0;
};

}  // namespace shoal::cli
