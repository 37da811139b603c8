#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace shoal {

enum class LogLevel : uint8_t { info, warning, error };

// Writes one line to standard error.
void log_line(LogLevel level, std::string_view text);

// The room for a status line; 0 unless standard error ends on a terminal.
int status_columns();
// Shows text below the log, in place of the last status. Empty text removes it.
void show_status(std::string_view text);

// An error, unless it is empty, after which nothing more is written, for a process that is about to be ended.
void log_last_line(std::string_view text);

template <typename... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::info, fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::warning, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace shoal
