#include "engine/channel.h"

#include "comm/backoff.h"
#include "engine/wire.h"

namespace shoal {

template <typename T>
void Channel::Queue<T>::push(T item) {
  {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
  }
  pushed_.notify_one();
}

template <typename T>
bool Channel::Queue<T>::has_item() {
  const std::lock_guard lock(mutex_);
  return !items_.empty();
}

template <typename T>
T Channel::Queue<T>::pop() {
  std::unique_lock lock(mutex_);
  pushed_.wait(lock, [&] { return !items_.empty(); });
  T item = std::move(items_.front());
  items_.pop_front();
  return item;
}

Channel::Channel(Job& job, const Layout& layout)
    : rank_(job.rank()), layout_(layout), steps_(job.open_mailbox()), results_(job.open_mailbox()) {}

void Channel::broadcast(std::optional<Step> step) {
  const auto post = [&](Range ranks, bool with_images) {
    if (ranks.empty()) return;
    const auto message = std::make_shared<const Mailbox::Message>(encode_step(step, with_images));
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) steps_->post(message, static_cast<int>(rank));
  };
  post({1, layout_.tp}, /*with_images=*/true);
  post({layout_.tp, int64_t{layout_.tp} * layout_.pp}, /*with_images=*/false);
  local_steps_.push(std::move(step));
}

void Channel::send_step(Step step) {
  ++steps_in_flight_;
  broadcast(std::move(step));
}

StepResult Channel::await_result() {
  --steps_in_flight_;
  const bool is_local = layout_.pp == 1;
  // MPI moves a message only while someone polls, so this thread may sleep for good only once all have left.
  for (const Backoff backoff;; backoff.pause()) {
    const bool is_flushed = steps_ == nullptr || steps_->flush();
    if (is_local) {
      if (is_flushed || local_results_.has_item()) return local_results_.pop();
    } else if (const std::optional<Mailbox::Message> message = results_->try_receive()) {
      return decode_result(*message);
    }
  }
}

void Channel::close() {
  while (steps_in_flight_ > 0) await_result();
  broadcast(std::nullopt);
  if (steps_ != nullptr) wait_until([&] { return steps_->flush(); });
}

std::optional<Step> Channel::await_step() {
  if (rank_ == 0) return local_steps_.pop();
  for (const Backoff backoff;; backoff.pause()) {
    results_->flush();
    if (const std::optional<Mailbox::Message> message = steps_->try_receive()) {
      std::optional<Step> step = decode_step(*message);
      if (!step) wait_until([&] { return results_->flush(); });
      return step;
    }
  }
}

void Channel::send_result(StepResult result) {
  if (rank_ == 0) {
    local_results_.push(std::move(result));
  } else {
    results_->post(std::make_shared<const Mailbox::Message>(encode_result(result)), 0);
  }
}

}  // namespace shoal
