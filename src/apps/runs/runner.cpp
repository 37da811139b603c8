#include "apps/runs/runner.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/stall.h"

namespace shoal {
namespace {

using namespace std::chrono_literals;

// An item on its way from thread to thread.
struct Ticket {
  BatchItem item;
  bool is_prepared = false;
  std::vector<PreparedRequest> requests;
  int64_t images = 0;
  Outcome outcome;
  size_t unanswered = 0;
  Stopwatch clock;
};
using TicketPointer = std::shared_ptr<Ticket>;

class Runner {
 public:
  Runner(Batch& batch, const Plan& plan, Coordinator& coordinator, Progress& progress)
      : batch_(batch),
        coordinator_(coordinator),
        progress_(progress),
        preparer_count_(plan.preparer_count()),
        max_ahead_(std::max<int64_t>(plan.limits.max_sequences * plan.layout.dp, preparer_count_)) {}

  BatchTotals run(const Job& job) {
    std::stop_source stop;
    std::vector<std::jthread> threads;
    guarded([&] {
      threads.emplace_back([&] { guarded([&] { finish_items(stop.get_token()); }); });
      while (std::ssize(threads) <= preparer_count_) {
        threads.emplace_back([&] { guarded([&] { prepare_items(stop.get_token()); }); });
      }
      totals_.is_complete = feed_coordinator(job);
    });
    stop.request_stop();
    threads.clear();
    if (failure_) std::rethrow_exception(failure_);
    return totals_;
  }

 private:
  void guarded(const std::function<void()>& action) {
    try {
      action();
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
  }

  // Null if there is none yet. Tickets line up in the batch's order, whichever is prepared first.
  TicketPointer draw_ticket(const std::stop_token& stop) {
    const std::lock_guard turn(batch_mutex_);
    std::unique_lock lock(mutex_);
    // A preprocessed image takes tens of megabytes.
    const auto has_room = [&] {
      return !has_read_all_ && std::ssize(ahead_) < max_ahead_ && images_ahead_ < preparer_count_;
    };
    if (!room_made_.wait(lock, stop, has_room) || stop.stop_requested()) return nullptr;
    lock.unlock();
    std::optional<BatchItem> item = batch_.next(100ms);
    lock.lock();
    has_read_all_ = batch_.is_at_end();
    if (has_read_all_) item_prepared_.notify_one();
    return item ? ahead_.emplace_back(std::make_shared<Ticket>(Ticket{*std::move(item)})) : nullptr;
  }

  void prepare_items(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const TicketPointer ticket = draw_ticket(stop);
      if (ticket == nullptr) continue;
      try {
        ticket->requests = ticket->item.prepare();
      } catch (const InputError& error) {
        ticket->outcome.error = error.what();
      } catch (const std::bad_alloc&) {
        ticket->outcome.error = "the request is too large for the memory that is left";
      }
      if (!ticket->requests.empty()) {
        ticket->images = std::ssize(ticket->requests[0].sequence.prompt.images);
      }
      const std::lock_guard lock(mutex_);
      ticket->is_prepared = true;
      images_ahead_ += ticket->images;
      item_prepared_.notify_one();
    }
  }

  // Returns whether all items have ended.
  bool feed_coordinator(const Job& job) {
    const ExpectProgress scheduling("scheduling");
    while (true) {
      std::unique_lock lock(mutex_);
      const auto has_started_all = [&] { return has_read_all_ && ahead_.empty(); };
      if (coordinator_.is_idle() && has_started_all()) return true;
      if (failure_ || job.is_drain_overdue() || (coordinator_.is_idle() && job.is_draining())) return false;

      constexpr size_t kMaxUnfinished = 1024;
      const bool wants_item = !job.is_draining() && !has_started_all() && coordinator_.wants_requests();
      const auto has_item = [&] {
        return !ahead_.empty() && ahead_.front()->is_prepared && ended_.size() < kMaxUnfinished;
      };
      if (wants_item && has_item()) {
        const TicketPointer ticket = std::move(ahead_.front());
        ahead_.pop_front();
        images_ahead_ -= ticket->images;
        lock.unlock();
        room_made_.notify_one();
        submit(ticket);
      } else if (coordinator_.is_idle()) {
        item_prepared_.wait_for(lock, 100ms, [&] { return has_item() || has_started_all(); });
      } else {
        lock.unlock();
        // A replica or stage may be idle, which the next item would cure.
        coordinator_.advance(wants_item ? 2ms : 100ms);
      }
    }
  }

  void submit(const TicketPointer& ticket) {
    ticket->clock = {};
    ticket->unanswered = ticket->requests.size();
    ticket->outcome.results.resize(ticket->unanswered);
    if (ticket->unanswered == 0) end(ticket);
    const auto on_token = [ticket](std::string_view /*text*/, const Result& /*so_far*/) {
      if (ticket->outcome.first_token_seconds == 0) {
        ticket->outcome.first_token_seconds = ticket->clock.seconds();
      }
    };
    size_t count = 0;
    for (PreparedRequest& request : std::exchange(ticket->requests, {})) {
      const auto on_result = [this, ticket, index = count++](Result result) {
        if (result.error) ticket->outcome.error = result.error;
        ticket->outcome.results[index] = std::move(result);
        if (--ticket->unanswered == 0) end(ticket);
      };
      coordinator_.submit(std::move(request), {on_token, on_result});
    }
  }

  void end(const TicketPointer& ticket) {
    Outcome& outcome = ticket->outcome;
    outcome.seconds = ticket->clock.seconds();
    if (outcome.first_token_seconds == 0) outcome.first_token_seconds = outcome.seconds;
    const std::lock_guard lock(mutex_);
    ended_.push_back(ticket);
    item_ended_.notify_one();
  }

  // Told to stop, it first finishes all that has ended.
  void finish_items(const std::stop_token& stop) {
    for (Stopwatch since_save;; progress_.update(totals_)) {
      if (since_save.seconds() > 1) {
        batch_.save();
        since_save = {};
      }
      std::unique_lock lock(mutex_);
      if (!item_ended_.wait_for(lock, stop, 100ms, [&] { return !ended_.empty(); })) {
        if (stop.stop_requested()) break;
        continue;
      }
      const TicketPointer ticket = std::move(ended_.front());
      ended_.pop_front();
      lock.unlock();
      item_prepared_.notify_one();
      for (const Result& result : ticket->outcome.results) {
        totals_.prompt_tokens += result.prompt_tokens;
        totals_.cached_tokens += result.cached_tokens;
        totals_.generated_tokens += std::ssize(result.token_ids);
      }
      if (!ticket->item.finish(std::move(ticket->outcome))) ++totals_.failed;
      ++totals_.items;
    }
    batch_.save();
  }

  Batch& batch_;
  Coordinator& coordinator_;
  Progress& progress_;
  int preparer_count_;
  int64_t max_ahead_;
  BatchTotals totals_;

  std::mutex batch_mutex_;
  std::mutex mutex_;  // for all below
  std::condition_variable_any room_made_;
  std::condition_variable_any item_prepared_;
  std::condition_variable_any item_ended_;
  std::deque<TicketPointer> ahead_;
  std::deque<TicketPointer> ended_;
  int64_t images_ahead_ = 0;
  bool has_read_all_ = false;
  std::exception_ptr failure_;
};

}  // namespace

BatchTotals run_batch(Batch& batch, Job& job, const Plan& plan, Coordinator& coordinator,
                      Progress& progress) {
  job.wait_for_drains();
  const Stopwatch clock;
  const BatchTotals totals = Runner(batch, plan, coordinator, progress).run(job);
  log_info("{} in {:.2f} s, {} failed; {} prompt and {} generated tokens; {} prompt tokens were cached",
           counted(totals.items, "request"), clock.seconds(), totals.failed, totals.prompt_tokens,
           totals.generated_tokens, totals.cached_tokens);
  if (const int64_t preemptions = coordinator.load().preemptions; preemptions > 0) {
    log_info("the KV cache ran short, which cost {}; more memory or a lower --max-num-seqs avoids that",
             counted(preemptions, "preemption"));
  }
  return totals;
}

void throw_drained() {
  throw Interruption("stopped by SIGUSR1, keeping what was finished; run the same command again");
}

}  // namespace shoal
