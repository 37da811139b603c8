#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "cli/line_reader.h"
#include "engine/coordinator.h"

namespace shoal::cli {

// Runs a file of requests, writing one result line for each, in input order, as soon as it can. A bad request
// fails alone.
class RequestFile {
 public:
  struct Totals {
    int64_t requests = 0;
    int64_t failed = 0;
    int64_t prompt_tokens = 0;
    int64_t generated_tokens = 0;
  };

  // `input` is a path, or - for standard input.
  RequestFile(const std::string& input, GenerationOptions defaults);

  Totals run(const Frontend& frontend, Coordinator& coordinator, const File& output);

 private:
  void start(const LineReader::Line& line, const Frontend& frontend, Coordinator& coordinator);
  void record(int64_t index, const std::string& id, const Result& result);

  LineReader reader_;
  Path folder_;
  GenerationOptions defaults_;
  std::set<std::string> reported_keys_;
  std::map<int64_t, std::string> unwritten_;  // result lines, by the request's index
  Totals totals_;
};

}  // namespace shoal::cli
