#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <functional>

// Thread blocks, one after another, with a fiber for each thread.
//
// A warp runs as far as it can before the next starts. The order of warps and lanes turns round from block to
// block, and that of blocks from grid to grid. A missing barrier thus meets poison or stale values instead of
// luck.

namespace shoal::emulation {

inline constexpr int kLanes = 32;
inline constexpr int kMaxThreads = 1024;

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// The rest is for a running thread.

void* shared_memory(size_t bytes);
bool is_shared(const void* start, size_t bytes);

// Each lane's operands, of a type that the instruction knows.
using WarpOperands = std::array<void*, kLanes>;
using WarpInstruction = void (*)(const WarpOperands&);
// Waits for all 32 lanes, and runs `instruction` once.
void run_as_warp(WarpInstruction instruction, void* operands);

// Lets the other warps run meanwhile.
void wait_until(const std::function<bool()>& condition);

// The destination is poison until the thread finishes its copies.
void start_copy(void* shared, const void* global, size_t bytes, bool is_present);
void end_copy_group();
void finish_copy_groups(int pending);

// Each thread of a dependent launch must call this.
void wait_for_previous_kernel();

}  // namespace shoal::emulation
