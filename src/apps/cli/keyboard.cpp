#include "apps/cli/keyboard.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "base/environment.h"

namespace shoal::cli {
namespace {

constexpr char kInterruptByte = 3;

std::atomic<bool> is_interrupted = false;

}  // namespace

Keyboard::Keyboard() {
  if (isatty(STDIN_FILENO) != 0) std::signal(SIGINT, [](int /*number*/) { is_interrupted = true; });
}

Keyboard::~Keyboard() {
  if (isatty(STDIN_FILENO) != 0) std::signal(SIGINT, SIG_DFL);
}

bool Keyboard::is_attended() {
  return isatty(STDIN_FILENO) != 0 || !environment_text("SHOAL_KEYBOARD").empty();
}

void Keyboard::receive(std::chrono::milliseconds patience) {
  pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  if (has_ended_ || poll(&input, 1, static_cast<int>(patience.count())) <= 0) return;
  std::array<char, 1 << 16> bytes = {};
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  has_ended_ = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
  if (count > 0) unread_.append(bytes.data(), count);
  if (is_attended() && std::erase(unread_, kInterruptByte) > 0) is_interrupted = true;
}

std::optional<std::string> Keyboard::read_line(std::chrono::milliseconds patience) {
  if (unread_.find('\n') == std::string::npos) receive(patience);
  const size_t end = unread_.find('\n');
  if (unread_.empty() || (end == std::string::npos && !has_ended_)) return std::nullopt;
  std::string line = unread_.substr(0, end);
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

bool Keyboard::take_interrupt() {
  if (is_attended()) receive(std::chrono::milliseconds(0));
  return is_interrupted.exchange(false);
}

}  // namespace shoal::cli
