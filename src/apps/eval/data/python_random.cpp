#include "apps/eval/data/python_random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace shoal::eval {
namespace {

// A seed sequence that gives the state of Matsumoto and Nishimura's seeding by an array, here of one word.
struct ArraySeeding {
  using result_type = uint32_t;  // NOLINT(readability-identifier-naming): the standard asks for this name

  template <typename Iterator>
  void generate(Iterator first, Iterator /*last*/) const {
    std::array<uint32_t, std::mt19937::state_size> state = {19650218};
    const auto spread = [&](uint32_t at) { return state[at - 1] ^ (state[at - 1] >> 30); };
    for (uint32_t at = 1; at < state.size(); ++at) state[at] = (1812433253 * spread(at)) + at;
    // Two rounds of mixing, of which the first is one step longer.
    for (uint32_t step = 0; step < (2 * state.size()) - 1; ++step) {
      const uint32_t at = 1 + (step % static_cast<uint32_t>(state.size() - 1));
      state[at] = step < state.size() ? (state[at] ^ (1664525 * spread(at))) + seed
                                      : (state[at] ^ (1566083941 * spread(at))) - at;
      if (at + 1 == state.size()) state[0] = state[at];
    }
    state[0] = 0x80000000;
    std::ranges::copy(state, first);
  }

  uint32_t seed = 0;
};

std::mt19937 seeded_twister(uint32_t seed) {
  ArraySeeding seeding = {seed};
  return std::mt19937(seeding);
}

}  // namespace

PythonRandom::PythonRandom(uint32_t seed) : twister_(seeded_twister(seed)) {}

int32_t PythonRandom::below(int32_t limit) {
  const int unused_bits = std::countl_zero(static_cast<uint32_t>(limit));
  while (true) {
    if (const auto drawn = static_cast<int32_t>(twister_() >> unused_bits); drawn < limit) return drawn;
  }
}

std::vector<int32_t> PythonRandom::sample(int32_t population, int32_t count) {
  // Python draws from a shrinking list where that is smaller than a set of `count` would be.
  int64_t table_size = 1;
  while (table_size < int64_t{3} * count) table_size *= 4;
  const bool uses_list = population <= 21 + (count > 5 ? table_size : 0);
  std::vector<int32_t> left(uses_list ? population : 0);
  std::iota(left.begin(), left.end(), 0);
  std::vector<int32_t> drawn;
  while (std::ssize(drawn) < count) {
    if (uses_list) {
      std::swap(left[below(static_cast<int32_t>(left.size()))], left.back());
      drawn.push_back(left.back());
      left.pop_back();
    } else if (const int32_t next = below(population); std::ranges::count(drawn, next) == 0) {
      drawn.push_back(next);
    }
  }
  return drawn;
}

}  // namespace shoal::eval
