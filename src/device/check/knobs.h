#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/check/survey.h"

namespace shoal::check {

// A choice that only timing on the card can make.
struct Knob {
  struct Option {
    std::string name;
    std::function<void(KernelChoices&)> choose;
  };

  std::string name;
  std::vector<Option> options;  // the default first
  std::vector<Probe> probes;    // whose times add up to an option's
  bool has_own_kernels = true;  // or else its options only combine those that have been checked
};

// In the order in which they are to be tuned. A model too small to fill a GPU has none.
std::vector<Knob> knobs_of(const Survey& survey, const GpuDevice& gpu);

}  // namespace shoal::check
