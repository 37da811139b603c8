#include "emulation/block.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "emulation/machine.h"
#include "emulation/memory.h"

namespace shoal::emulation {
namespace {

using boost::context::fiber;

enum class State : uint8_t { ready, at_instruction, at_barrier, at_condition, done };

struct Thread {
  struct Copy {
    void* destination;
    size_t bytes;
    int64_t group;
    uint4 value = {};
  };

  fiber context;
  State state = State::done;
  WarpInstruction instruction = nullptr;
  void* operands = nullptr;
  const std::function<bool()>* condition = nullptr;
  std::vector<Copy> copies;
  int64_t open_group = 0;
  bool must_wait = false;  // for the previous kernel
};

class Multiprocessor {
 public:
  void run_block(const cudaLaunchConfig_t& config, const std::function<void()>& body) {
    body_ = &body;
    // At the end of its mapping, so that an overrun meets the guard page.
    shared_ =
        shared_mapping_.bytes().last(round_up(static_cast<int64_t>(config.dynamicSmemBytes), sizeof(uint4)));
    std::ranges::fill(shared_, kPoison);
    is_reversed_ = !is_reversed_;
    const std::span threads = std::span(threads_).first(blockDim.x);
    for (Thread& thread : threads) {
      thread.state = State::ready;
      thread.must_wait = config.numAttrs > 0;
    }
    const int warps = static_cast<int>(threads.size()) / kLanes;
    for (bool is_waiting = true; is_waiting;) {
      do {
        for (int i = 0; i < warps; ++i) run_warp(in_turn(i, warps) * kLanes);
      } while (wake_some(threads));
      is_waiting = false;
      for (Thread& thread : threads) {
        if (thread.state != State::at_barrier) continue;
        is_waiting = true;
        thread.state = State::ready;
      }
      require(!is_waiting || std::ranges::count(threads, State::done, &Thread::state) == 0,
              "some threads of a block left before a barrier");
    }
  }

  std::span<std::byte> shared() const { return shared_; }
  Thread& running() { return threads_[threadIdx.x]; }

  void stop(State state) {
    running().state = state;
    scheduler_ = std::move(scheduler_).resume();
  }

 private:
  int in_turn(int index, int count) const { return is_reversed_ ? count - 1 - index : index; }

  static bool wake_some(std::span<Thread> threads) {
    bool has_woken = false;
    for (Thread& thread : threads) {
      if (thread.state != State::at_condition || !(*thread.condition)()) continue;
      thread.state = State::ready;
      has_woken = true;
    }
    require(has_woken || std::ranges::count(threads, State::at_condition, &Thread::state) == 0,
            "threads wait for something that none will do");
    return has_woken;
  }

  void run_warp(int first) {
    const std::span lanes = std::span(threads_).subspan(first, kLanes);
    for (;;) {
      for (int i = 0; i < kLanes; ++i) resume(first + in_turn(i, kLanes));
      const auto waiting = std::ranges::find(lanes, State::at_instruction, &Thread::state);
      if (waiting == lanes.end()) return;
      WarpOperands operands = {};
      for (int i = 0; i < kLanes; ++i) {
        require(lanes[i].state == State::at_instruction && lanes[i].instruction == waiting->instruction,
                "the lanes of a warp diverge at an instruction that needs them all");
        operands[i] = lanes[i].operands;
        lanes[i].state = State::ready;
      }
      waiting->instruction(operands);
    }
  }

  void resume(int index) {
    Thread& thread = threads_[index];
    if (thread.state != State::ready) return;
    if (!thread.context) thread.context = make_fiber();
    threadIdx = {static_cast<unsigned>(index), 0, 0};
    thread.context = std::move(thread.context).resume();
  }

  // It serves one thread of every block to come.
  fiber make_fiber() {
    constexpr size_t kStackBytes = size_t{128} << 10;
    return {std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
            [this](fiber&& scheduler) -> fiber {
              scheduler_ = std::move(scheduler);
              for (;;) {
                (*body_)();
                require(running().copies.empty(), "a thread ends with copies in flight");
                require(!running().must_wait,
                        "a thread of a dependent launch never waits for the previous kernel");
                stop(State::done);
              }
            }};
  }

  std::array<Thread, kMaxThreads> threads_;
  fiber scheduler_;
  const std::function<void()>* body_ = nullptr;
  GuardedMapping shared_mapping_{max_shared_bytes()};
  std::span<std::byte> shared_;
  bool is_reversed_ = false;
};

Multiprocessor& multiprocessor() {
  // Never destroyed, which would unwind a thousand stacks at exit.
  static auto* const only = new Multiprocessor();
  return *only;
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  static bool is_reversed = true;
  is_reversed = !is_reversed;
  const uint64_t count = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  for (uint64_t turn = 0; turn < count; ++turn) {
    const uint64_t index = is_reversed ? count - 1 - turn : turn;
    blockIdx = {static_cast<unsigned>(index % gridDim.x),
                static_cast<unsigned>(index / gridDim.x % gridDim.y),
                static_cast<unsigned>(index / gridDim.x / gridDim.y)};
    multiprocessor().run_block(config, thread);
  }
}

void* shared_memory(size_t bytes) {
  require(bytes <= multiprocessor().shared().size(),
          "a kernel uses more shared memory than its launch gave it");
  return multiprocessor().shared().data();
}

bool is_shared(const void* start, size_t bytes) {
  const std::span shared = multiprocessor().shared();
  const uintptr_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(shared.data());
  return offset <= shared.size() && bytes <= shared.size() - offset;
}

void run_as_warp(WarpInstruction instruction, void* operands) {
  Thread& thread = multiprocessor().running();
  thread.instruction = instruction;
  thread.operands = operands;
  multiprocessor().stop(State::at_instruction);
}

void wait_until(const std::function<bool()>& condition) {
  // Even if it holds, so that the lanes of a warp go on together.
  multiprocessor().running().condition = &condition;
  multiprocessor().stop(State::at_condition);
}

void start_copy(void* shared, const void* global, size_t bytes, bool is_present) {
  require(is_shared(shared, bytes) && is_on_gpu(global, bytes),
          "cp.async needs a shared and a global address");
  require(reinterpret_cast<uintptr_t>(global) % bytes == 0, "cp.async from a misaligned address");
  Thread& thread = multiprocessor().running();
  thread.copies.push_back({shared, bytes, thread.open_group});
  if (is_present) std::memcpy(&thread.copies.back().value, global, bytes);
  std::fill_n(static_cast<std::byte*>(shared), bytes, kPoison);
}

void end_copy_group() { ++multiprocessor().running().open_group; }

void finish_copy_groups(int pending) {
  Thread& thread = multiprocessor().running();
  std::erase_if(thread.copies, [&](const Thread::Copy& copy) {
    if (copy.group >= thread.open_group - pending) return false;
    std::memcpy(copy.destination, &copy.value, copy.bytes);
    return true;
  });
}

void wait_for_previous_kernel() { multiprocessor().running().must_wait = false; }

}  // namespace shoal::emulation

void __syncthreads() { shoal::emulation::multiprocessor().stop(shoal::emulation::State::at_barrier); }
