#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace shoal::cli {

// The lines of standard input, and Ctrl-C. That comes as SIGINT, or from shoal-run as the byte 3.
class Keyboard {
 public:
  // At a terminal, SIGINT no longer ends the process while it lives.
  Keyboard();
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard();

  // Whether a person types the input.
  static bool is_attended();

  // Absent if none comes in time.
  std::optional<std::string> read_line(std::chrono::milliseconds patience);
  bool is_at_end() const { return has_ended_ && unread_.empty(); }
  // Whether Ctrl-C has been pressed since the last call. It does not wait.
  bool take_interrupt();

 private:
  void receive(std::chrono::milliseconds patience);

  std::string unread_;
  bool has_ended_ = false;
};

}  // namespace shoal::cli
