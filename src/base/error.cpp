#include "base/error.h"

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <system_error>

namespace shoal {

void throw_broken_invariant(const char* what, const std::source_location& where) {
  const std::string file = std::filesystem::path(where.file_name()).filename();
  throw std::logic_error(fmt::format("{}:{}: expected {}", file, where.line(), what));
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace shoal
