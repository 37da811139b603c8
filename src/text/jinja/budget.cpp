#include "text/jinja/budget.h"

#include <algorithm>

#include "base/error.h"

namespace shoal::jinja {
namespace {

constexpr size_t kBytesPerStep = 64;
constexpr size_t kMaxTextBytes = size_t{64} << 20;

thread_local size_t bytes_left = 0;

}  // namespace

Budget::Budget(size_t bytes) { bytes_left = bytes; }
Budget::~Budget() { bytes_left = 0; }

void Budget::spend(size_t bytes) {
  if (bytes > bytes_left) fail("the template takes too many steps");
  bytes_left -= bytes;
}

void Budget::spend_steps(size_t count) { spend(std::min(count, kUsualBytes) * kBytesPerStep); }

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) fail("text is larger than the limit of {} MiB", kMaxTextBytes >> 20);
}

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth_ >= limit) fail("the template nests more than {} deep", limit);
  ++depth_;
}

}  // namespace shoal::jinja
