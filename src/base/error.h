#pragma once

#include <fmt/format.h>

#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "shoal/error.h"

namespace shoal {

inline constexpr int kExitItemsFailed = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitInternalError = 70;
inline constexpr int kExitStoppedEarly = 75;

// Input that is wrong in one key of a request or a file.
class BadKey : public InputError {
 public:
  BadKey(std::string key, const std::string& message) : InputError(message), key_(std::move(key)) {}
  const std::string& key() const { return key_; }

 private:
  std::string key_;
};

// Rejects the user's input.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] void throw_broken_invariant(const char* what, const std::source_location& where);

// Guards one of our own invariants, in every build type.
inline void expect(bool holds, const char* what,
                   const std::source_location& where = std::source_location::current()) {
  if (!holds) throw_broken_invariant(what, where);
}

// Runs `action`, and puts `place` in front of the message if it rejects its input.
template <typename Action>
decltype(auto) blaming(std::string_view place, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const InputError& error) {
    fail("{}: {}", place, error.what());
  }
}

// The system's words for the current errno.
std::string system_error_text();

}  // namespace shoal
