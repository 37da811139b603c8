#include "cluster/job.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <new>
#include <string>

#include "base/error.h"
#include "base/exit_deadline.h"
#include "base/log.h"
#include "base/version.h"
#include "cluster/collectives/mpi/world.h"
#include "cluster/collectives/solo.h"
#include "cluster/drain.h"
#include "cluster/launch_environment.h"
#include "cluster/monitor.h"
#include "cluster/resources.h"
#include "cluster/start_deadline.h"

namespace shoal {
namespace {

[[noreturn]] void leave(int exit_code, const std::function<void()>& clean_up) {
  const ExitDeadline deadline(kAbortPatience, exit_code, "aborting takes too long; leaving at once");
  clean_up();
  // The launcher or the heartbeats end the others. MPI_Abort can hang on a cut link, and srun drops its code.
  std::_Exit(exit_code);
}

}  // namespace

struct Job::Failure {
  static Failure of(const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
      return {kExitBadInput, "out of memory; use more nodes, --quantize or a lower --max-model-len"};
    }
    if (dynamic_cast<const Interruption*>(&error) != nullptr) return {kExitStoppedEarly, error.what()};
    const bool is_input = dynamic_cast<const InputError*>(&error) != nullptr ||
                          dynamic_cast<const std::system_error*>(&error) != nullptr;
    return {is_input ? kExitBadInput : kExitInternalError, error.what()};
  }

  int report() const {
    log_line(LogLevel::error, (exit_code == kExitInternalError ? "a fault in Shoal: " : "") + message);
    return exit_code;
  }

  int exit_code = 0;
  std::string message;
};

int Job::run(const std::function<int(Job&)>& action, const JobOptions& options) noexcept try {
  listen_for_drain();
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write beyond `ulimit -f` fails with a message
  Job job(options);
  try {
    job.require_one_version();
    job.start_heartbeats();
    return action(job);
  } catch (const std::exception& error) {
    return job.give_up(error);
  }
} catch (const std::exception& error) {
  return Failure::of(error).report();
}

Job::Job(const JobOptions& options)
    : options_(options), monitor_(std::make_unique<Monitor>(options, clock_)) {
  if (MpiWorld::is_launched()) {
    start_deadline_ = std::make_unique<StartDeadline>(options.start_timeout);
    pass_interface_to_libraries(options.interface);
    mpi_ = std::make_unique<MpiWorld>();
  } else {
    warn_of_unconnected_tasks();
  }
  everyone_ = split(0);
  hosts_ = all_gather_text(host_name());
}

// The launcher kills all ranks when one exits with an error, so none may leave before rank 0 has spoken.
Job::~Job() { wait_for_all(); }

std::string Job::name_of(int rank) const { return fmt::format("rank {} on {}", rank, host_of(rank)); }

// Up to here, every release must make the same MPI calls.
void Job::require_one_version() {
  const std::vector<std::string> versions = all_gather_text(version());
  for (int other = 1; other < size(); ++other) {
    if (versions[other] == versions[0]) continue;
    has_failed_together_ = true;
    fail("{} runs Shoal {}, but {} runs {}; install one version everywhere", name_of(other), versions[other],
         name_of(0), versions[0]);
  }
}

void Job::start_heartbeats() {
  struct Address {
    Interface interface;
    uint16_t port = 0;
  };
  Address mine;
  if (size() > 1) {
    const std::vector<NetworkView> views = all_gather(NetworkView::of_this_process(options_.interface));
    together([&] {
      mine.interface = blaming(host_of(rank()), [&] {
        return choose_interface(views, rank(), options_.interface, interfaces_of_mpi());
      });
      mine.port = monitor_->bind(mine.interface);
    });
    interface_ = mine.interface.describe();
  }
  Secret secret = Secret::fresh();
  everyone_->broadcast(&secret, sizeof(secret), 0);
  std::vector<Monitor::Peer> peers;
  for (const Address& address : all_gather(mine)) {
    peers.push_back({hosts_[peers.size()], address.interface, address.port});
  }
  monitor_->start(rank(), std::move(peers), secret);
  start_deadline_ = nullptr;
}

std::vector<std::string> Job::all_gather_text(const std::string& mine) {
  const std::vector<size_t> lengths = all_gather(mine.size());
  std::string padded = mine;
  padded.resize(std::ranges::max(lengths));
  std::string all(padded.size() * size(), '\0');
  everyone_->all_gather(padded.data(), std::ssize(padded), all.data());
  std::vector<std::string> texts(size());
  for (int other = 0; other < size(); ++other) {
    texts[other] = all.substr(other * padded.size(), lengths[other]);
  }
  return texts;
}

void Job::wait_for_all() {
  if (mpi_ != nullptr) mpi_->wait_for_all();
}

Job::Failure Job::first_failure(const std::function<void()>& action) {
  Failure failure;
  try {
    action();
  } catch (const std::exception& error) {
    failure = Failure::of(error);
  }
  wait_for_all();

  struct Outcome {
    int exit_code;
    size_t message_length;
  };
  const std::vector<Outcome> outcomes = all_gather(Outcome{failure.exit_code, failure.message.size()});
  const auto first =
      std::ranges::find_if(outcomes, [](const Outcome& outcome) { return outcome.exit_code != 0; });
  if (first == outcomes.end()) return {};
  const auto failed_rank = static_cast<int>(first - outcomes.begin());
  failure.message.resize(first->message_length);
  everyone_->broadcast(failure.message.data(), std::ssize(failure.message), failed_rank);
  if (failed_rank != 0) failure.message = fmt::format("{}: {}", name_of(failed_rank), failure.message);
  return {first->exit_code, failure.message};
}

void Job::together(const std::function<void()>& action) {
  const Failure failure = first_failure(action);
  if (failure.exit_code == 0) return;
  has_failed_together_ = true;
  if (failure.exit_code == kExitBadInput) throw InputError(failure.message);
  if (failure.exit_code == kExitStoppedEarly) throw Interruption(failure.message);
  throw std::logic_error(failure.message);
}

void Job::together_or_abort(const std::function<void()>& action, const std::function<void()>& clean_up) {
  const Failure failure = first_failure(action);
  if (failure.exit_code == 0) return;
  if (rank() == 0) failure.report();
  wait_for_all();
  leave(failure.exit_code, clean_up);
}

std::optional<std::string> Job::attempt(const std::function<void()>& action) {
  Failure failure = first_failure(action);
  if (failure.exit_code == 0) return std::nullopt;
  return std::move(failure.message);
}

void Job::on_rank_zero(const std::function<void()>& action) {
  together([&] {
    if (rank() == 0) action();
  });
}

std::unique_ptr<Communicator> Job::split(int color, int key) {
  if (mpi_ == nullptr) return std::make_unique<SoloCommunicator>();
  return mpi_->split(color, key);
}

std::unique_ptr<Mailbox> Job::open_mailbox() { return size() > 1 ? mpi_->open_mailbox() : nullptr; }

std::vector<Pulse> Job::pulses() const { return monitor_->pulses(); }

void Job::wait_for_drains() { monitor_->wait_for_drains(); }
bool Job::is_draining() const { return seconds_since_drain().has_value(); }
bool Job::is_drain_overdue() const { return seconds_since_drain().value_or(-1) >= options_.drain_timeout; }
bool Job::is_ending() const { return monitor_->is_ending(); }

void Job::before_ending(std::function<void()> warn) { monitor_->before_ending(std::move(warn)); }

int Job::give_up(const std::exception& error) {
  if (size() > 1 && !has_failed_together_) abort(error);
  return rank() == 0 ? Failure::of(error).report() : Failure::of(error).exit_code;
}

void Job::abort(const std::exception& error, const std::function<void()>& clean_up) {
  if (monitor_->is_ending()) {
    // The cause has been logged, and the monitor ends the process.
    clean_up();
    while (true) pause();
  }
  Failure failure = Failure::of(error);
  failure.message = fmt::format("{}: {}", name_of(rank()), failure.message);
  leave(failure.report(), clean_up);
}

}  // namespace shoal
