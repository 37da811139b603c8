#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/server/outbox.h"
#include "engine/frontend.h"

namespace shoal::server {

// One request of a client's, in the terms of its protocol. It takes any number of the engine's sequences. The
// methods are called in this order, and those up to `prepare` throw an InputError to refuse it.
class Call {
 public:
  // What a step has added to one sequence.
  struct Progress {
    int64_t index = 0;
    std::string text;
    const Result* so_far = nullptr;
    bool is_last = false;
  };

  // What `prepare` spends its time on.
  enum class Effort : uint8_t { little, grammar, images };

  virtual ~Call() = default;

  // On a helper thread, as soon as it arrives.
  virtual Effort read() = 0;
  // On a helper thread; with images, only shortly before its turn. Returns how many sequences it takes.
  virtual int64_t prepare(Outbox& outbox) = 0;

  // On the coordinator's thread, with rising indices.
  virtual PreparedRequest take_sequence(int64_t index) = 0;
  virtual void report(const Progress& /*progress*/, Outbox& /*outbox*/) {}
  // No result is an error.
  virtual Response conclude(const std::vector<Result>& results) = 0;

  // At any time, on any thread.
  virtual Response word(const Refusal& refusal) const { return refusal.to_json(); }
};

}  // namespace shoal::server
