#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>

namespace shoal {
namespace {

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
  const spdlog::level::level_enum severity = to_spdlog(level);
  if (level == LogLevel::info) {
    logger().log(severity, "{}", text);
  } else {
    logger().log(severity, "{}: {}", spdlog::level::to_string_view(severity), text);
  }
}

void log_last_line(std::string_view text) {
  if (!text.empty()) log_line(LogLevel::error, text);
  logger().set_level(spdlog::level::off);
}

}  // namespace shoal
