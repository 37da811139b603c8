#pragma once

#include <functional>
#include <string>
#include <string_view>

// Faults of a kernel that run to their end, as a GPU's miscompiled or racing kernel does.

namespace shoal::emulation {

// Whether the variable SHOAL_EMULATED_<variable> holds a regular expression that is found in `name`.
bool is_named_by(std::string_view variable, const std::string& name);

// Then flips a bit in each page of GPU memory that `work` has changed: the highest of a float's exponent, in
// the last changed word. That needs no knowledge of what a kernel writes.
void run_and_corrupt(const std::function<void()>& work);

}  // namespace shoal::emulation
