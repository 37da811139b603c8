#include "engine/coordinator.h"

#include "core/error.h"

namespace shoal {

Coordinator::Coordinator(Channel& channel, const Plan& plan)
    : channel_(channel), max_steps_in_flight_(plan.layout.pp), scheduler_(plan.limits, plan.layout.pp) {}

void Coordinator::submit(PreparedRequest request, Callbacks callbacks) {
  const int64_t id = next_id_++;
  scheduler_.add(id, std::move(request.sequence));
  active_.emplace(id, Active{std::move(request.reply), std::move(callbacks)});
}

void Coordinator::advance() {
  while (channel_.steps_in_flight() < max_steps_in_flight_) {
    std::optional<Step> step = scheduler_.next_step();
    if (!step) break;
    channel_.send_step(*std::move(step));
  }
  expect(channel_.steps_in_flight() > 0, "a step to wait for");
  for (const Sample& sample : channel_.await_result()) accept(sample);
}

void Coordinator::finish() {
  while (!is_idle()) advance();
}

void Coordinator::accept(const Sample& sample) {
  auto& [reply, callbacks] = active_.at(sample.sequence);
  const std::string text = reply.add(sample);
  if (!sample.is_drawn) return;
  if (callbacks.on_token) callbacks.on_token(text);
  if (!reply.is_complete()) {
    scheduler_.extend(sample.sequence, sample.token.id);
    return;
  }
  scheduler_.remove(sample.sequence);
  callbacks.on_result(reply.take_result());
  active_.erase(sample.sequence);
}

}  // namespace shoal
