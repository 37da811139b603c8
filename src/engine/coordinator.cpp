#include "engine/coordinator.h"

#include <algorithm>

#include "core/error.h"

namespace shoal {

Coordinator::Coordinator(Channel& channel, const Plan& plan)
    : channel_(channel),
      max_steps_in_flight_(plan.layout.pp),
      schedulers_(plan.layout.dp, Scheduler(plan.limits, plan.layout.pp)) {}

bool Coordinator::wants_requests() const {
  return std::ranges::any_of(schedulers_, &Scheduler::wants_requests);
}

void Coordinator::submit(PreparedRequest request, Callbacks callbacks) {
  const int64_t id = next_id_++;
  const auto load = [](const Scheduler& it) { return std::pair(!it.wants_requests(), it.sequence_count()); };
  std::ranges::min_element(schedulers_, {}, load)->add(id, std::move(request.sequence));
  active_.emplace(id, Active{std::move(request.reply), std::move(callbacks)});
}

void Coordinator::advance() {
  constexpr std::chrono::milliseconds kPatience(100);
  int64_t in_flight = 0;
  for (int replica = 0; replica < std::ssize(schedulers_); ++replica) {
    while (channel_.steps_in_flight(replica) < max_steps_in_flight_) {
      std::optional<Step> step = schedulers_[replica].next_step();
      if (!step) break;
      channel_.send_step(replica, *std::move(step));
    }
    in_flight += channel_.steps_in_flight(replica);
  }
  expect(in_flight > 0, "a step to wait for");
  if (const std::optional<ReplicaResult> result = channel_.await_result(kPatience)) {
    for (const Sample& sample : result->samples) accept(sample, schedulers_[result->replica]);
  }
}

void Coordinator::finish() {
  while (!is_idle()) advance();
}

void Coordinator::accept(const Sample& sample, Scheduler& scheduler) {
  auto& [reply, callbacks] = active_.at(sample.sequence);
  const std::string text = reply.add(sample);
  if (!sample.is_drawn) return;
  if (callbacks.on_token) callbacks.on_token(text);
  if (!reply.is_complete()) {
    scheduler.extend(sample.sequence, sample.token.id);
    return;
  }
  scheduler.remove(sample.sequence);
  callbacks.on_result(reply.take_result());
  active_.erase(sample.sequence);
}

}  // namespace shoal
