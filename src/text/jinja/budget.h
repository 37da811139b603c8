#pragma once

#include <cstddef>

// A template comes with a downloaded model, so it must not be able to hang us, or fill the memory or the
// stack.
namespace shoal::jinja {

// Bounds the work of this thread while it lives. Whatever copies, scans or compares values pays in bytes, so
// this bounds memory too. It is ambient so that values need not carry it.
class Budget {
 public:
  static constexpr size_t kUsualBytes = size_t{1} << 30;

  explicit Budget(size_t bytes = kUsualBytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(size_t bytes);
  // A step is one node evaluated, or one item of a list handled.
  static void spend_steps(size_t count = 1);
};

// Rejects a string, or output, that would be too large. Call it before making one.
void check_text_size(size_t bytes);

// Counts one level of recursion while it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace shoal::jinja
