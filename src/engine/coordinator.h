#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "engine/channel.h"
#include "engine/frontend.h"
#include "engine/scheduler.h"

namespace shoal {

// Runs requests on the job's workers, batched. It is used from one thread, on which it also calls back.
class Coordinator {
 public:
  struct Callbacks {
    // Optional. With the new text, which may be none, and the result so far, which stays where it is until
    // the request ends.
    std::function<void(std::string_view, const Result&)> on_token;
    std::function<void(Result)> on_result;
  };

  // Of all replicas.
  struct Load {
    int64_t running = 0;
    int64_t waiting = 0;
    int64_t used_pages = 0;
    // So far.
    int64_t preemptions = 0;
    int64_t finished_steps = 0;
    int64_t draft_tokens = 0;
    int64_t accepted_tokens = 0;
  };

  // See PagePool for `max_idle_pages`.
  Coordinator(Channel& channel, const Plan& plan, int64_t max_idle_pages);

  // No request is left, nor any step of a cancelled one.
  bool is_idle() const { return active_.empty() && !has_steps_in_flight(); }
  // Whether some replica has room. Submitting only then lets a slow one take fewer.
  bool wants_requests() const;
  Load load() const;

  // Returns a ticket for `cancel`. A request that needs no step is answered at once.
  int64_t submit(PreparedRequest request, Callbacks callbacks);
  // Frees a request's pages; it gets no more callbacks. Not to be called from one. An ended request is
  // ignored.
  void cancel(int64_t ticket);
  // Sends out what steps it can, so that what the caller does next keeps no rank waiting.
  void send_steps();
  // The same, then waits for a result and hands on its tokens. Not to be called when idle.
  void advance(std::chrono::milliseconds patience = std::chrono::milliseconds(100));
  // Advances until idle.
  void finish();

 private:
  struct Replica {
    Scheduler scheduler;
    uint64_t last_context = 0;  // of the last request that it was given
    // Since the steps that are out were sent.
    std::deque<Stopwatch> step_clocks;
    Stopwatch draft_step_clock;
  };
  struct Active {
    Scheduler* scheduler;
    std::unique_ptr<Responder> responder;
    Callbacks callbacks;
  };

  bool has_steps_in_flight() const;
  Replica& choose_replica(uint64_t context);
  void accept(const ReplicaResult& result);
  void accept(const Sample& sample);

  Channel& channel_;
  int max_steps_in_flight_;
  std::vector<Replica> replicas_;
  std::map<int64_t, Active> active_;
  int64_t next_ticket_ = 0;
  int64_t finished_steps_ = 0;
};

}  // namespace shoal
