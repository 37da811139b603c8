#include "cluster/work_clock.h"

#include <utility>

namespace shoal {
namespace {

class TimedCommunicator final : public Communicator {
 public:
  TimedCommunicator(std::unique_ptr<Communicator> group, WorkClock& clock)
      : group_(std::move(group)), clock_(clock) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  void all_reduce(Tensor values) override { timed(&Communicator::all_reduce, values); }
  void all_gather(const void* mine, int64_t bytes, void* all) override {
    timed(&Communicator::all_gather, mine, bytes, all);
  }
  void broadcast(void* data, int64_t bytes, int root) override {
    timed(&Communicator::broadcast, data, bytes, root);
  }
  void send(const void* data, int64_t bytes, int to) override { timed(&Communicator::send, data, bytes, to); }
  void receive(void* data, int64_t bytes, int from) override {
    timed(&Communicator::receive, data, bytes, from);
  }

 private:
  void timed(auto call, auto... arguments) {
    const WorkClock::Span span(clock_, WorkClock::State::waiting);
    (*group_.*call)(arguments...);
  }

  std::unique_ptr<Communicator> group_;
  WorkClock& clock_;
};

}  // namespace

WorkClock::State WorkClock::enter(State state) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  spent_[static_cast<size_t>(state_)] += now - std::exchange(entered_, now);
  return std::exchange(state_, state);
}

WorkTimes WorkClock::read() const {
  const std::lock_guard lock(mutex_);
  const auto total = [&](State state) {
    const Clock::duration current = state == state_ ? Clock::now() - entered_ : Clock::duration();
    return std::chrono::duration_cast<std::chrono::microseconds>(spent_[static_cast<size_t>(state)] + current)
        .count();
  };
  return {total(State::idle), total(State::computing), total(State::waiting)};
}

std::unique_ptr<Communicator> with_timed_waits(std::unique_ptr<Communicator> group, WorkClock& clock) {
  if (group->size() == 1) return group;
  return std::make_unique<TimedCommunicator>(std::move(group), clock);
}

}  // namespace shoal
