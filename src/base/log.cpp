#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>

namespace shoal {
namespace {

// shoal-run sets this if it has a terminal, and draws there the lines that begin with "status: ".
constexpr const char* kLauncherColumns = "SHOAL_STATUS_COLUMNS";

std::atomic<bool> is_status_drawn = false;

void draw_status(std::string_view text) {
  if (!is_status_drawn.exchange(!text.empty()) && text.empty()) return;
  std::fputs(fmt::format("\r{}\x1B[K", text).c_str(), stderr);
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("shoal", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%n: %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  if (level == LogLevel::info) return spdlog::level::info;
  return level == LogLevel::warning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

void log_line(LogLevel level, std::string_view text) {
  draw_status("");
  const spdlog::level::level_enum severity = to_spdlog(level);
  if (level == LogLevel::info) {
    logger().log(severity, "{}", text);
  } else {
    logger().log(severity, "{}: {}", spdlog::level::to_string_view(severity), text);
  }
}

int status_columns() {
  if (const char* columns = std::getenv(kLauncherColumns)) return std::max(std::atoi(columns), 0);
  // A launcher may give a rank a terminal of its own, and copy from that into a file.
  if (std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr) return 0;
  if (winsize size = {}; ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) {
    return size.ws_col > 0 ? size.ws_col : 80;
  }
  return 0;
}

void show_status(std::string_view text) {
  if (std::getenv(kLauncherColumns) != nullptr) {
    log_info("status: {}", text);
  } else if (status_columns() > 0) {
    draw_status(text);
  }
}

void log_last_line(std::string_view text) {
  if (!text.empty()) log_line(LogLevel::error, text);
  logger().set_level(spdlog::level::off);
}

}  // namespace shoal
