#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// The machine that the emulation pretends to be. docs/testing.md lists the variables that describe it.

namespace shoal::emulation {

// Fresh memory holds this, which is NaN in every float type and -1 in every integer.
inline constexpr std::byte kPoison{0xFF};

// Ends the process, for what a GPU would answer with a crash, a hang or garbage.
[[noreturn]] void fault(std::string_view what);
inline void require(bool holds, std::string_view what) {
  if (!holds) fault(what);
}

// The variable SHOAL_EMULATED_<name>.
std::string setting(std::string_view name, std::string_view fallback = "");
// Writes a line to standard error, if tracing is on.
void trace(std::string_view event);
// The same, if it is set to "all".
void trace_detail(std::string_view event);

std::string host_name();
// The selected GPU's number on the host, whichever are visible.
int current_gpu();
int64_t gpu_memory_bytes();
// Of a thread block.
int max_shared_bytes();

}  // namespace shoal::emulation
