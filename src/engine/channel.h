#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/backoff.h"
#include "cluster/job.h"
#include "cluster/placement/plan.h"
#include "engine/wire.h"
#include "layers/step.h"

namespace shoal {

// Carries steps from the coordinator to the workers of a replica, and results back from the first rank of its
// last stage. Sending never blocks, since a blocking send could close a cycle with the pipeline's own;
// waiting sleeps. Between rank 0's two threads it is a queue. The steps of a draft model go to the rank that
// holds it, which also answers them.
class Channel {
 public:
  // Collective.
  Channel(Job& job, const Plan& plan);

  // For the coordinator's thread. The results of each model of a replica come in the order of its steps.
  void send_step(int replica, Step step);
  int64_t steps_in_flight(int replica) const { return replicas_[replica].steps_in_flight; }
  // Absent if none comes in time.
  std::optional<ReplicaResult> await_result(std::chrono::milliseconds patience);
  // Lets the steps in flight finish, then stops the workers.
  void close();

  // For a rank's worker thread. No step means stop.
  std::optional<Step> await_step();
  void send_result(StepResult result, bool is_of_draft_model);

 private:
  template <typename T>
  class Queue {
   public:
    void push(T item);
    bool has_item_within(std::chrono::milliseconds patience);
    T pop();  // waits for an item

   private:
    std::mutex mutex_;
    std::condition_variable pushed_;
    std::deque<T> items_;
  };

  // Its ranks, but for rank 0.
  struct Replica {
    std::vector<int> first_stage;
    std::vector<int> later_stages;
    int draft_rank = 0;  // this one may be rank 0
    int64_t steps_in_flight = 0;
  };

  void send_to(int rank, Step step);
  void broadcast(int replica, std::optional<Step> step);
  std::optional<ReplicaResult> poll_result(std::chrono::milliseconds patience);

  int rank_;
  int own_replica_;
  bool are_results_local_;
  std::vector<Replica> replicas_;
  std::unique_ptr<Mailbox> steps_;  // both null in a job of one rank
  std::unique_ptr<Mailbox> results_;
  Queue<std::optional<Step>> local_steps_;
  Queue<ReplicaResult> local_results_;
  Backoff result_wait_;  // since a step last left or came back
};

}  // namespace shoal
