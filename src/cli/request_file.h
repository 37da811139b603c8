#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "cli/line_reader.h"
#include "cli/result_file.h"
#include "engine/coordinator.h"

namespace shoal::cli {

// Runs those of a file's requests that have no result yet. A bad request fails alone.
class RequestFile {
 public:
  struct Totals {
    int64_t requests = 0;  // finished in this run
    int64_t failed = 0;
    int64_t prompt_tokens = 0;
    int64_t generated_tokens = 0;
  };

  // `input` is a path, or - for standard input.
  RequestFile(const std::string& input, GenerationOptions defaults);

  // After a drain it starts no more, and gives the rest up when that is overdue.
  Totals run(const Job& job, const Frontend& frontend, Coordinator& coordinator, ResultFile& output);

 private:
  void start(const LineReader::Line& line, const Frontend& frontend, Coordinator& coordinator,
             ResultFile& output);
  // Returns the line.
  std::string record(const std::string& id, const Result& result);

  LineReader reader_;
  Path folder_;
  GenerationOptions defaults_;
  std::set<std::string> reported_keys_;
  int64_t next_index_ = 0;
  Totals totals_;
};

}  // namespace shoal::cli
