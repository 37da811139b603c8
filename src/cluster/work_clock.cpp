#include "cluster/work_clock.h"

#include <utility>

namespace shoal {
namespace {

class TimedCommunicator final : public Communicator {
 public:
  TimedCommunicator(std::unique_ptr<Communicator> group, WorkClock& clock, std::function<void()> finish)
      : group_(std::move(group)), clock_(clock), finish_(std::move(finish)) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  void all_reduce(Tensor values) override {
    timed("all-reduce", values.rows * values.cols * size_of(values.dtype), &Communicator::all_reduce, values);
  }
  void all_gather(const void* mine, int64_t bytes, void* all) override {
    timed("all-gather", bytes, &Communicator::all_gather, mine, bytes, all);
  }
  void broadcast(void* data, int64_t bytes, int root) override {
    timed("broadcast", bytes, &Communicator::broadcast, data, bytes, root);
  }
  void send(const void* data, int64_t bytes, int to) override {
    timed("send", bytes, &Communicator::send, data, bytes, to);
  }
  void receive(void* data, int64_t bytes, int from) override {
    timed("receive", bytes, &Communicator::receive, data, bytes, from);
  }

 private:
  void timed(const char* name, int64_t bytes, auto call, auto... arguments) {
    if (!clock_.is_computing()) {
      (*group_.*call)(arguments...);
      return;
    }
    if (finish_) finish_();
    const WorkClock::Span span(clock_, {WorkClock::State::waiting, name, "bytes", bytes});
    (*group_.*call)(arguments...);
    if (finish_) finish_();
  }

  std::unique_ptr<Communicator> group_;
  WorkClock& clock_;
  std::function<void()> finish_;
};

}  // namespace

WorkClock::Activity WorkClock::enter(const Activity& activity) {
  const std::lock_guard lock(mutex_);
  const Mark before = std::exchange(current_, {Clock::now(), activity});
  spent_[static_cast<size_t>(before.activity.state)] += current_.time - before.time;
  if (marks_.size() < max_marks_) marks_.push_back(current_);
  return before.activity;
}

WorkTimes WorkClock::read() const {
  const std::lock_guard lock(mutex_);
  const auto total = [&](State state) {
    const Clock::duration current =
        state == current_.activity.state ? Clock::now() - current_.time : Clock::duration();
    return std::chrono::duration_cast<std::chrono::microseconds>(spent_[static_cast<size_t>(state)] + current)
        .count();
  };
  return {total(State::idle), total(State::computing), total(State::waiting)};
}

bool WorkClock::is_computing() const {
  const std::lock_guard lock(mutex_);
  return current_.activity.state == State::computing;
}

void WorkClock::keep_marks(size_t count) {
  const std::lock_guard lock(mutex_);
  marks_.reserve(count);
  max_marks_ = count;
}

std::vector<WorkClock::Mark> WorkClock::take_marks() {
  const std::lock_guard lock(mutex_);
  max_marks_ = 0;
  return std::exchange(marks_, {});
}

std::unique_ptr<Communicator> with_timed_waits(std::unique_ptr<Communicator> group, WorkClock& clock,
                                               std::function<void()> finish) {
  if (group->size() == 1) return group;
  return std::make_unique<TimedCommunicator>(std::move(group), clock, std::move(finish));
}

}  // namespace shoal
