#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "apps/server/call.h"
#include "apps/server/metrics.h"
#include "cluster/job.h"
#include "engine/coordinator.h"

namespace shoal::server {

// Leads calls from their connections through helper threads to the coordinator, in order of arrival. A call
// whose images are not yet decoded, or whose grammar is not yet compiled, lets others pass.
class Dispatcher {
 public:
  Dispatcher(const Job& job, const Plan& plan, int64_t max_queued, Metrics& metrics);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // From any thread, also before `run`. `memory` stands for the request's body.
  void admit(std::unique_ptr<Call> call, std::shared_ptr<Outbox> outbox, Quota::Share memory);
  // On the coordinator's thread, until a drain is over or the job is about to end.
  void run(Coordinator& coordinator);
  bool is_running() const { return is_running_; }
  // No outbox is written to after this.
  void stop_helpers();

 private:
  struct Ticket;
  struct Helpers;
  using TicketPointer = std::shared_ptr<Ticket>;

  void read(const TicketPointer& ticket);
  void pass_on(const TicketPointer& ticket);
  void prepare(Ticket& ticket);
  void notify(TicketPointer arrival);

  void drop_closed(Coordinator& coordinator);
  void decode_ahead();
  void submit(Coordinator& coordinator);
  Coordinator::Callbacks callbacks_for(Ticket& ticket, int64_t index);
  void publish_load(const Coordinator& coordinator);
  void report_progress();
  void conclude_answered();

  const Job& job_;
  Metrics& metrics_;
  int decoder_count_;
  std::chrono::milliseconds patience_;
  Quota seats_;
  std::atomic<bool> is_running_ = false;
  std::list<TicketPointer> open_;  // the coordinator thread's own

  std::mutex mutex_;  // for the next two
  std::list<TicketPointer> arrivals_;
  bool has_news_ = false;
  std::condition_variable news_;

  std::unique_ptr<Helpers> helpers_;
};

}  // namespace shoal::server
