#pragma once

#include <string>
#include <string_view>

#include "core/file.h"

namespace shoal {

// 32 hexadecimal digits of BLAKE2b.
std::string digest_of(std::string_view bytes);
// Streams the file.
std::string digest_of_file(const Path& path);

}  // namespace shoal
