#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Flat containers for vocabularies and merges, whose entries are so many and so small that a heap block for
// each would be most of the memory and the loading time.
namespace shoal::bpe {

class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    bounds_.push_back(bytes_.size());
  }
  size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](size_t i) const {
    return std::string_view(bytes_).substr(bounds_[i], bounds_[i + 1] - bounds_[i]);
  }

 private:
  std::string bytes_;
  std::vector<size_t> bounds_ = {0};
};

// An open-addressing table of row numbers. The rows, and so the keys, stay with the caller, who passes a
// key's hash and a predicate that says whether a row has that key.
class HashIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  explicit HashIndex(size_t max_rows) : slots_(std::bit_ceil(2 * max_rows + 2), kAbsent) {}

  int32_t find(uint64_t hash, const auto& has_key) const { return slots_[slot(hash, has_key)]; }
  // Replaces any earlier row with the same key.
  void insert(int32_t row, uint64_t hash, const auto& has_key) { slots_[slot(hash, has_key)] = row; }

 private:
  size_t slot(uint64_t hash, const auto& has_key) const {
    // Fibonacci hashing: the top bits of the product depend on every bit of the hash.
    size_t i = (hash * 0x9E3779B97F4A7C15) >> (64 - std::countr_zero(slots_.size()));
    while (slots_[i] != kAbsent && !has_key(slots_[i])) i = (i + 1) & (slots_.size() - 1);
    return i;
  }

  std::vector<int32_t> slots_;
};

}  // namespace shoal::bpe
