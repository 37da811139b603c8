#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cluster/job.h"
#include "shoal/options.h"
#include "shoal/request.h"

inline constexpr int kMaxRanks = 1 << 16;

// Each command is its parsed flags, with a `run` that all ranks call and that returns the exit code.

namespace shoal::cli {

struct Generate {
  EngineOptions engine;
  GenerationOptions generation;
  std::optional<std::string> prompt;
  std::vector<std::string> images;
  std::string input;
  std::string output = "-";
  bool json = false;

  int run(Job& job) const;
};

struct ShowPlan {
  EngineOptions engine;
  std::optional<int> ranks;
  std::optional<std::string> memory;
  bool json = false;

  int run(Job& job) const;
};

struct Inspect {
  std::string model;
  bool json = false;

  int run(Job& job) const;
};

struct Synth {
  std::string model;
  std::string output;
  std::optional<int64_t> layers;
  std::optional<QuantType> quantize;
  uint64_t seed = 0;
  std::string max_shard_size = "5GB";

  int run(Job& job) const;
};

// --help and --version.
struct ShowText {
  std::string text;

  int run(Job& job) const;
};

using Command = std::variant<ShowText, Generate, ShowPlan, Inspect, Synth>;

// Throws an InputError for bad usage.
Command parse_arguments(int argc, char** argv);

}  // namespace shoal::cli
