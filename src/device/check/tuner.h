#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "device/check/knobs.h"
#include "device/check/self_check.h"

namespace shoal::check {

struct TunedKnob {
  std::string choice;
  std::vector<std::pair<std::string, double>> microseconds;  // of the options that passed the self-check
};

using TuningTable = std::vector<std::pair<std::string, TunedKnob>>;  // by the knob's name

// Sets a GPU's knobs by timing, and keeps the results in a file for each kind of card, driver and build.
class Tuner {
 public:
  // Makes the choices that the file in `folder` has. A file that cannot be read has none.
  Tuner(GpuDevice& gpu, std::vector<Knob> knobs, const Path& folder);

  // Times the other knobs for up to so many seconds, and returns how many. The next start goes on with the
  // rest.
  int64_t tune(SelfCheck& check, double seconds);

  const Path& file() const { return file_; }
  TuningTable table() const;
  // The options that failed the self-check, and so were not timed.
  const std::vector<std::string>& faults() const { return faults_; }

 private:
  TunedKnob time_options(const Knob& knob, SelfCheck& check);
  // Returns whether the knob has that option.
  bool choose(const Knob& knob, const std::string& option) const;
  void save() const;

  GpuDevice& gpu_;
  std::vector<Knob> knobs_;
  std::string identity_;
  Path file_;
  std::map<std::string, TunedKnob> tuned_;
  std::vector<std::string> faults_;
};

}  // namespace shoal::check
