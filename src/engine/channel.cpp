#include "engine/channel.h"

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
bool Channel::Queue<T>::has_item_within(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto has_item = [&] { return !items_.empty(); };
  return patience.count() == 0 ? has_item() : pushed_.wait_for(lock, patience, has_item);
}

template <typename T>
T Channel::Queue<T>::pop() {
  std::unique_lock lock(mutex_);
  // Waking now and then shows that an idle worker has not stalled.
  while (items_.empty()) pushed_.wait_for(lock, std::chrono::seconds(1));
  T item = std::move(items_.front());
  items_.pop_front();
  return item;
}

Channel::Channel(Job& job, const Plan& plan)
    : rank_(job.rank()),
      own_replica_(plan.ranks[rank_].replica),
      are_results_local_(plan.layout.pp == 1 && plan.layout.dp == 1),
      replicas_(plan.layout.dp),
      steps_(job.open_mailbox()),
      results_(job.open_mailbox()) {
  for (const RankPlan& rank : std::span(plan.ranks).subspan(1)) {
    Replica& replica = replicas_[rank.replica];
    (rank.stage.is_first ? replica.first_stage : replica.later_stages).push_back(rank.rank);
    if (rank.draft) replica.draft_rank = rank.rank;
  }
}

void Channel::send_to(int rank, Step step) {
  if (rank == rank_) {
    local_steps_.push(std::move(step));
  } else {
    steps_->post(
        std::make_shared<const Mailbox::Message>(encode_step(std::move(step), /*with_images=*/false)), rank);
  }
}

void Channel::broadcast(int replica, std::optional<Step> step) {
  const auto post = [&](const std::vector<int>& ranks, bool with_images) {
    if (ranks.empty()) return;
    const auto message = std::make_shared<const Mailbox::Message>(encode_step(step, with_images));
    for (const int rank : ranks) steps_->post(message, rank);
  };
  post(replicas_[replica].first_stage, /*with_images=*/true);
  post(replicas_[replica].later_stages, /*with_images=*/false);
  if (replica == own_replica_) local_steps_.push(std::move(step));
}

void Channel::send_step(int replica, Step step) {
  ++replicas_[replica].steps_in_flight;
  result_wait_ = Backoff();
  if (step.is_for_draft_model) {
    send_to(replicas_[replica].draft_rank, std::move(step));
  } else {
    broadcast(replica, std::move(step));
  }
}

// MPI moves a message only while someone polls, so this thread may sleep on the queue only once all have
// left.
std::optional<ReplicaResult> Channel::poll_result(std::chrono::milliseconds patience) {
  const bool may_sleep = (steps_ == nullptr || steps_->flush()) && are_results_local_;
  if (local_results_.has_item_within(may_sleep ? patience : std::chrono::milliseconds(0))) {
    return local_results_.pop();
  }
  const std::optional<Mailbox::Message> message = are_results_local_ ? std::nullopt : results_->try_receive();
  return message ? std::optional(decode_result(*message)) : std::nullopt;
}

std::optional<ReplicaResult> Channel::await_result(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (; std::chrono::steady_clock::now() < deadline; result_wait_.pause()) {
    if (std::optional<ReplicaResult> result = poll_result(patience)) {
      --replicas_[result->replica].steps_in_flight;
      result_wait_ = Backoff();
      return result;
    }
  }
  return std::nullopt;
}

void Channel::close() {
  for (int replica = 0; replica < std::ssize(replicas_); ++replica) {
    while (steps_in_flight(replica) > 0) await_result(std::chrono::seconds(1));
    broadcast(replica, std::nullopt);
  }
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

void Channel::send_result(StepResult result, bool is_of_draft_model) {
  ReplicaResult labelled = {own_replica_, std::move(result), is_of_draft_model};
  if (rank_ == 0) {
    local_results_.push(std::move(labelled));
  } else {
    results_->post(std::make_shared<const Mailbox::Message>(encode_result(labelled)), 0);
  }
}

}  // namespace shoal
