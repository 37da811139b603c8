#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "cluster/job.h"
#include "core/step.h"
#include "plan/plan.h"

namespace shoal {

// Carries steps from the coordinator to every worker, and results back from the last stage's first rank.
// Sending never blocks, since a blocking send could close a cycle with the pipeline's own; waiting sleeps.
// Between rank 0's two threads it is a queue.
class Channel {
 public:
  // Collective.
  Channel(Job& job, const Layout& layout);

  // For the coordinator's thread. Results come in the order of their steps.
  void send_step(Step step);
  int64_t steps_in_flight() const { return steps_in_flight_; }
  StepResult await_result();
  // Lets the steps in flight finish, then stops the workers.
  void close();

  // For a rank's worker thread. No step means stop.
  std::optional<Step> await_step();
  void send_result(StepResult result);

 private:
  template <typename T>
  class Queue {
   public:
    void push(T item);
    bool has_item();
    T pop();  // waits for an item

   private:
    std::mutex mutex_;
    std::condition_variable pushed_;
    std::deque<T> items_;
  };

  void broadcast(std::optional<Step> step);

  int rank_;
  Layout layout_;
  std::unique_ptr<Mailbox> steps_;  // both null in a job of one rank
  std::unique_ptr<Mailbox> results_;
  Queue<std::optional<Step>> local_steps_;
  Queue<StepResult> local_results_;
  int64_t steps_in_flight_ = 0;
};

}  // namespace shoal
