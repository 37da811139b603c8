#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "engine/channel.h"
#include "engine/frontend.h"
#include "engine/scheduler.h"

namespace shoal {

// Runs requests on the job's workers, batched. It is used from one thread, on which it also calls back.
class Coordinator {
 public:
  struct Callbacks {
    std::function<void(std::string_view)> on_token;  // optional; with the new text, which may be none
    std::function<void(Result)> on_result;
  };

  Coordinator(Channel& channel, const Plan& plan);

  bool is_idle() const { return active_.empty(); }
  bool wants_requests() const;

  // To the least busy replica, so a slow one takes fewer.
  void submit(PreparedRequest request, Callbacks callbacks);
  // Sends out what steps it can, then waits a moment for a result and hands on its tokens. Not to be called
  // when idle.
  void advance();
  // Advances until idle.
  void finish();

 private:
  struct Active {
    Reply reply;
    Callbacks callbacks;
  };

  void accept(const Sample& sample, Scheduler& scheduler);

  Channel& channel_;
  int max_steps_in_flight_;
  std::vector<Scheduler> schedulers_;  // by replica
  std::map<int64_t, Active> active_;
  int64_t next_id_ = 0;
};

}  // namespace shoal
