#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cluster/work_clock.h"

namespace shoal {

// Known to a job's ranks alone.
struct Secret {
  static Secret fresh();

  std::array<unsigned char, 32> key = {};
};

// What rank 0 knows of a rank from its last beat.
struct Pulse {
  bool is_late = false;  // by several beats, though the job may not give it up yet
  WorkTimes times;
  bool is_stalled = false;  // likewise
};

// One heartbeat datagram.
struct Beat {
  enum class Kind : uint64_t {
    alive,
    draining,  // alive, and asked to drain
    ending,    // the sender has said why the job ends
    stalled,   // alive, but its work has stood still for a while
  };
  // The fields as they lie in memory, and their HMAC.
  using Sealed = std::array<unsigned char, 80>;

  // Absent unless it was sealed with this secret.
  static std::optional<Beat> open(std::span<const unsigned char> datagram, const Secret& secret);
  Sealed seal(const Secret& secret) const;

  int32_t from = 0;
  int32_t to = 0;
  uint64_t number = 0;  // rises with every beat of a sender, so that none can be replayed
  Kind kind = Kind::alive;
  WorkTimes times;  // the sender's
};

}  // namespace shoal
