#include "engine/coordinator.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {

Coordinator::Coordinator(Channel& channel, const Plan& plan, int64_t max_idle_pages)
    : channel_(channel), max_steps_in_flight_(plan.layout.pp) {
  replicas_.reserve(plan.layout.dp);
  while (std::ssize(replicas_) < plan.layout.dp) {
    replicas_.push_back({Scheduler(plan.limits, max_idle_pages)});
  }
}

bool Coordinator::wants_requests() const {
  return std::ranges::any_of(replicas_, &Scheduler::wants_requests, &Replica::scheduler);
}

bool Coordinator::has_steps_in_flight() const {
  for (int replica = 0; replica < std::ssize(replicas_); ++replica) {
    if (channel_.steps_in_flight(replica) > 0) return true;
  }
  return false;
}

Coordinator::Load Coordinator::load() const {
  Load load = {.finished_steps = finished_steps_};
  for (const Replica& replica : replicas_) {
    const Scheduler& scheduler = replica.scheduler;
    load.running += scheduler.running_count();
    load.waiting += scheduler.sequence_count() - scheduler.running_count();
    load.used_pages += scheduler.used_pages();
    load.preemptions += scheduler.preemptions();
    load.draft_tokens += scheduler.draft_tokens();
    load.accepted_tokens += scheduler.accepted_tokens();
  }
  return load;
}

// The least busy, unless one that is only a little busier will have the same image or context cached.
Coordinator::Replica& Coordinator::choose_replica(uint64_t context) {
  constexpr int64_t kMaxLead = 4;
  Replica& freest = *std::ranges::min_element(replicas_, {}, [](const Replica& it) {
    return std::pair(!it.scheduler.wants_requests(), it.scheduler.sequence_count());
  });
  const auto primed = std::ranges::find_if(replicas_, [&](const Replica& it) {
    return context != 0 && it.last_context == context &&
           it.scheduler.sequence_count() < freest.scheduler.sequence_count() + kMaxLead;
  });
  return primed != replicas_.end() ? *primed : freest;
}

int64_t Coordinator::submit(PreparedRequest request, Callbacks callbacks) {
  const int64_t ticket = next_ticket_++;
  if (request.responder->is_complete()) {
    callbacks.on_result(std::move(request.responder->result()));
    return ticket;
  }
  Replica& replica = choose_replica(request.context);
  replica.last_context = request.context;
  replica.scheduler.add(ticket, std::move(request.sequence));
  active_.emplace(ticket, Active{&replica.scheduler, std::move(request.responder), std::move(callbacks)});
  return ticket;
}

void Coordinator::cancel(int64_t ticket) {
  if (const auto node = active_.extract(ticket)) node.mapped().scheduler->remove(ticket);
}

void Coordinator::send_steps() {
  for (int replica = 0; replica < std::ssize(replicas_); ++replica) {
    while (channel_.steps_in_flight(replica) < max_steps_in_flight_) {
      std::optional<Step> step = replicas_[replica].scheduler.next_step();
      if (!step) break;
      if (step->is_for_draft_model) {
        replicas_[replica].draft_step_clock = {};
      } else {
        replicas_[replica].step_clocks.emplace_back();
      }
      channel_.send_step(replica, *std::move(step));
    }
  }
}

void Coordinator::advance(std::chrono::milliseconds patience) {
  send_steps();
  expect(has_steps_in_flight(), "a step to wait for");
  if (const std::optional<ReplicaResult> result = channel_.await_result(patience)) accept(*result);
}

void Coordinator::finish() {
  while (!is_idle()) advance();
}

void Coordinator::accept(const ReplicaResult& result) {
  Replica& replica = replicas_[result.replica];
  if (result.is_of_draft_model) {
    replica.scheduler.finish_draft_step(result.samples, replica.draft_step_clock.seconds());
    return;
  }
  ++finished_steps_;
  replica.scheduler.finish_step(replica.step_clocks.front().seconds());
  replica.step_clocks.pop_front();
  for (const Sample& sample : result.samples) accept(sample);
}

void Coordinator::accept(const Sample& sample) {
  const auto active = active_.find(sample.sequence);
  if (active == active_.end()) return;  // cancelled
  auto& [scheduler, responder, callbacks] = active->second;
  if (scheduler->discards_sample(sample.sequence)) return;
  const std::string text = responder->add(sample);
  Result& so_far = responder->result();
  if (sample.is_sampled && !so_far.error && callbacks.on_token) callbacks.on_token(text, so_far);
  if (!responder->is_complete()) {
    scheduler->obey(sample.sequence, responder->next_command(sample));
    return;
  }
  Result result = std::move(so_far);
  if (!result.error) result.cached_tokens = scheduler->cached_tokens(sample.sequence);
  const auto on_result = std::move(callbacks.on_result);
  cancel(sample.sequence);
  on_result(std::move(result));
}

}  // namespace shoal
