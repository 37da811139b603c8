#pragma once

namespace shoal {

// Such as "0.1.0".
const char* version();

}  // namespace shoal
