#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shoal {

// While it lives, it watches XGrammar's work on this thread, which a short grammar can make endless. Beyond
// the time, or with too deep a stack, that work throws an InputError.
class XGrammarWatch {
 public:
  explicit XGrammarWatch(double cpu_seconds);
  XGrammarWatch(const XGrammarWatch&) = delete;
  XGrammarWatch& operator=(const XGrammarWatch&) = delete;
  ~XGrammarWatch();

  // The latest. Whatever XGrammar warns of while it reads a grammar, it leaves unenforced.
  const std::optional<std::string>& warning() const { return warning_; }

  // XGrammar calls these; see cmake/XGrammar.cmake.
  void note_step();
  void note_warning(const std::string& message) { warning_ = message; }

 private:
  double cpu_seconds_;
  int64_t steps_ = 0;
  std::optional<double> start_;  // most work ends before the clock is first read
  std::optional<std::string> warning_;
};

}  // namespace shoal
