#include "apps/server/dispatcher.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include <algorithm>

#include "base/stall.h"
#include "base/units.h"

namespace shoal::server {
namespace {

using namespace std::chrono_literals;
using Counter = Metrics::Counter;

constexpr int kReaderCount = 2;
constexpr int kCompilerCount = 4;

}  // namespace

struct Dispatcher::Helpers {
  boost::asio::thread_pool readers;
  boost::asio::thread_pool decoders;   // apart, so that large images delay no refusal
  boost::asio::thread_pool compilers;  // likewise for large grammars
};

struct Dispatcher::Ticket {
  void refuse(const Refusal& refusal) const { outbox->finish(call->word(refusal)); }

  void attempt(const std::function<void()>& action) const {
    try {
      if (!outbox->is_closed()) action();
    } catch (const std::exception& error) {
      refuse(Refusal::of(error));
    }
  }

  int64_t unsubmitted() const { return is_prepared ? std::ssize(results) - std::ssize(sequences) : 1; }

  std::unique_ptr<Call> call;
  std::shared_ptr<Outbox> outbox;
  Quota::Share memory;
  Stopwatch clock;

  bool has_images = false;
  bool is_with_decoder = false;
  std::atomic<bool> is_prepared = false;  // until then, a helper may write `results`

  std::vector<int64_t> sequences;  // the coordinator's tickets
  std::vector<Result> results;
  std::vector<Call::Progress> unreported;  // of one step, so at most one for each sequence
  size_t answered = 0;
  bool has_token = false;
};

Dispatcher::Dispatcher(const Job& job, const Plan& plan, int64_t max_queued, Metrics& metrics)
    : job_(job),
      metrics_(metrics),
      decoder_count_(plan.preparer_count()),
      // A stage or replica may be idle, which the next arrival would cure.
      patience_(plan.layout.pp * plan.layout.dp > 1 ? 2ms : 100ms),
      seats_((plan.limits.max_sequences * plan.layout.dp) + max_queued),
      helpers_(new Helpers{boost::asio::thread_pool(kReaderCount), boost::asio::thread_pool(decoder_count_),
                           boost::asio::thread_pool(kCompilerCount)}) {}

Dispatcher::~Dispatcher() = default;

void Dispatcher::stop_helpers() {
  for (boost::asio::thread_pool* pool : {&helpers_->readers, &helpers_->decoders, &helpers_->compilers}) {
    pool->stop();
    pool->join();
  }
}

void Dispatcher::admit(std::unique_ptr<Call> call, std::shared_ptr<Outbox> outbox, Quota::Share memory) {
  const TicketPointer ticket(new Ticket{std::move(call), std::move(outbox), std::move(memory)});
  // The seat comes first, so that a drain cannot end between the two.
  Quota::Share seat(seats_);
  const bool has_seat = seat.grow(1);
  if (job_.is_draining() || job_.is_ending()) {
    ticket->refuse({503, "the server is stopping, and takes no more requests"});
  } else if (!has_seat) {
    ticket->refuse(
        {429,
         fmt::format(
             "the queue is full, with {} open; send this one again later, or raise --max-queued-requests",
             counted(seats_.limit(), "request"))});
  } else {
    ticket->outbox->hold_until_closed(std::move(seat));
    boost::asio::post(helpers_->readers, [this, ticket] { read(ticket); });
  }
}

void Dispatcher::read(const TicketPointer& ticket) {
  Call::Effort effort = Call::Effort::little;
  ticket->attempt([&] { effort = ticket->call->read(); });
  ticket->has_images = effort == Call::Effort::images;
  if (effort == Call::Effort::grammar) {
    boost::asio::post(helpers_->compilers, [this, ticket] { pass_on(ticket); });
  } else {
    pass_on(ticket);
  }
}

void Dispatcher::pass_on(const TicketPointer& ticket) {
  if (!ticket->has_images) prepare(*ticket);
  if (ticket->is_prepared && ticket->results.empty()) {
    // It needs nothing of the model, which may still be loading.
    ticket->attempt([&] { ticket->outbox->finish(ticket->call->conclude({})); });
  }
  if (!ticket->outbox->is_closed() || ticket->outbox->is_abandoned()) notify(ticket);
}

void Dispatcher::prepare(Ticket& ticket) {
  ticket.attempt([&] {
    ticket.results.resize(ticket.call->prepare(*ticket.outbox));
    ticket.is_prepared = true;
  });
}

void Dispatcher::notify(TicketPointer arrival) {
  const std::lock_guard lock(mutex_);
  if (arrival != nullptr) arrivals_.push_back(std::move(arrival));
  has_news_ = true;
  news_.notify_one();
}

void Dispatcher::run(Coordinator& coordinator) {
  const ExpectProgress scheduling("scheduling");
  is_running_ = true;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      const bool is_settled =
          std::ranges::none_of(open_, [](const TicketPointer& it) { return it->is_prepared.load(); });
      if (coordinator.is_idle() && is_settled) news_.wait_for(lock, 100ms, [&] { return has_news_; });
      has_news_ = false;
      open_.splice(open_.end(), arrivals_);
    }
    if (job_.is_ending() || job_.is_drain_overdue() || (job_.is_draining() && seats_.used() == 0)) break;
    drop_closed(coordinator);
    submit(coordinator);
    coordinator.send_steps();
    // The rest overlaps the step. A client that has its answer must find the figures up to date.
    decode_ahead();
    publish_load(coordinator);
    report_progress();
    conclude_answered();
    if (!coordinator.is_idle()) coordinator.advance(patience_);
  }
  is_running_ = false;
  const Refusal refusal = {503, job_.is_drain_overdue()
                                    ? "the server was stopped before this request had finished"
                                    : "the job has lost a rank, and ends"};
  for (const TicketPointer& ticket : open_) ticket->refuse(refusal);
  drop_closed(coordinator);
}

void Dispatcher::drop_closed(Coordinator& coordinator) {
  std::erase_if(open_, [&](const TicketPointer& ticket) {
    if (!ticket->outbox->is_closed()) return false;
    if (ticket->outbox->is_abandoned()) metrics_.add(Counter::abandoned);
    for (const int64_t sequence : ticket->sequences) coordinator.cancel(sequence);
    return true;
  });
}

// A preprocessed image takes tens of megabytes, so only the next few are made.
void Dispatcher::decode_ahead() {
  int ahead = 0;
  for (const TicketPointer& ticket : open_) {
    if (!ticket->has_images || ticket->unsubmitted() == 0) continue;
    if (++ahead > decoder_count_) break;
    if (std::exchange(ticket->is_with_decoder, true)) continue;
    boost::asio::post(helpers_->decoders, [this, ticket] {
      prepare(*ticket);
      notify(nullptr);
    });
  }
}

void Dispatcher::submit(Coordinator& coordinator) {
  for (const TicketPointer& ticket : open_) {
    while (ticket->is_prepared && ticket->unsubmitted() > 0) {
      if (!coordinator.wants_requests()) return;
      const int64_t index = std::ssize(ticket->sequences);
      ticket->sequences.push_back(
          coordinator.submit(ticket->call->take_sequence(index), callbacks_for(*ticket, index)));
    }
  }
}

// A ticket's sequences are cancelled before it goes.
Coordinator::Callbacks Dispatcher::callbacks_for(Ticket& ticket, int64_t index) {
  const auto on_token = [this, &ticket, index](std::string_view text, const Result& so_far) {
    metrics_.add(Counter::generated_tokens);
    if (!std::exchange(ticket.has_token, true)) metrics_.observe_first_token(ticket.clock.seconds());
    ticket.unreported.push_back({index, std::string(text), &so_far});
  };
  const auto on_result = [this, &ticket, index](Result result) {
    if (result.error) ticket.refuse({500, *result.error});
    metrics_.add(Counter::prompt_tokens, result.prompt_tokens);
    metrics_.add(Counter::cached_tokens, result.cached_tokens);
    ticket.results[index] = std::move(result);
    if (ticket.unreported.empty() || ticket.unreported.back().index != index) {
      ticket.unreported.push_back({index});
    }
    ticket.unreported.back().so_far = &ticket.results[index];
    ticket.unreported.back().is_last = true;
    ++ticket.answered;
  };
  return {on_token, on_result};
}

void Dispatcher::publish_load(const Coordinator& coordinator) {
  Coordinator::Load load = coordinator.load();
  for (const TicketPointer& ticket : open_) load.waiting += ticket->unsubmitted();
  metrics_.set_load(load);
}

void Dispatcher::report_progress() {
  for (const TicketPointer& ticket : open_) {
    for (const Call::Progress& progress : ticket->unreported) {
      ticket->attempt([&] { ticket->call->report(progress, *ticket->outbox); });
    }
    ticket->unreported.clear();
  }
}

void Dispatcher::conclude_answered() {
  std::erase_if(open_, [&](const TicketPointer& ticket) {
    if (!ticket->is_prepared || ticket->answered < ticket->results.size() || ticket->outbox->is_closed()) {
      return false;
    }
    if (!ticket->results.empty()) {
      metrics_.add(Counter::answered);
      metrics_.observe_latency(ticket->clock.seconds());
    }
    ticket->attempt([&] { ticket->outbox->finish(ticket->call->conclude(ticket->results)); });
    return true;
  });
}

}  // namespace shoal::server
