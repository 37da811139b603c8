#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/check/harness.h"
#include "shoal/error.h"

namespace shoal::check {

// "<path> failed in <where>, so <what takes its place>"
std::string describe_fallback(FastPath path, const std::string& where);

// A kernel has left the GPU unusable for this process.
class GpuCrash : public InputError {
 public:
  using InputError::InputError;
};

// Runs probes on a GPU and on the CPU in float32, and takes the GPU off the paths that give wrong
// results.
class SelfCheck {
 public:
  SelfCheck(GpuDevice& gpu, std::vector<Probe> probes);

  int64_t probe_count() const { return std::ssize(probes_); }
  // One for each path that has been given up.
  const std::vector<std::string>& fallbacks() const { return fallbacks_; }

  // Afterwards all probes pass. Throws an InputError if one fails even on the plainest path.
  void run();
  // What is wrong with the probe under the GPU's present choices. It runs twice and once more as a CUDA
  // graph, and must give the same bits each time.
  std::optional<std::string> find_fault(const Probe& probe);
  // Of one call.
  double time(const Probe& probe);
  // Frees the GPU memory that those two keep.
  void release() { harness_.reset(); }

  // Runs the next probe in turn, once, since a rare race can pass at the start. Throws an Interruption if it
  // fails.
  void sample();

 private:
  Readings run_on_gpu(const Probe& probe, Harness::Mode mode);
  Readings expect_of(const Probe& probe);
  // Returns whether it had to ban a path.
  bool mend(const Probe& probe);

  GpuDevice& gpu_;
  std::vector<Probe> probes_;
  std::unique_ptr<Device> oracle_;
  Harness on_oracle_;
  std::unique_ptr<Harness> harness_;
  FastPaths used_paths_;  // by the last call of `find_fault`
  std::vector<std::string> fallbacks_;
  size_t samples_ = 0;
};

}  // namespace shoal::check
