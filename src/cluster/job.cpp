#include "cluster/job.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string>

#include "comm/exit_deadline.h"
#include "comm/mpi/world.h"
#include "comm/solo.h"
#include "core/error.h"
#include "core/log.h"

namespace shoal {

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

int Job::run(const std::function<int(Job&)>& action) noexcept try {
  Job job;
  try {
    return action(job);
  } catch (const std::exception& error) {
    return job.give_up(error);
  }
} catch (const std::exception& error) {
  return Failure::of(error).report();
}

Job::Job() : mpi_(MpiWorld::is_launched() ? std::make_unique<MpiWorld>() : nullptr), everyone_(split(0)) {}

Job::~Job() {
  // The launcher kills all ranks when one exits with an error, so none may leave before rank 0 has spoken.
  if (mpi_ != nullptr) mpi_->wait_for_all();
}

Job::Failure Job::first_failure(const std::function<void()>& action) {
  Failure failure;
  try {
    action();
  } catch (const std::exception& error) {
    failure = Failure::of(error);
  }
  if (mpi_ != nullptr) mpi_->wait_for_all();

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
  if (failed_rank != 0) failure.message = fmt::format("rank {}: {}", failed_rank, failure.message);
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

std::unique_ptr<Communicator> Job::split(int color) {
  if (mpi_ == nullptr) return std::make_unique<SoloCommunicator>();
  return mpi_->split(color);
}

std::unique_ptr<Mailbox> Job::open_mailbox() { return size() > 1 ? mpi_->open_mailbox() : nullptr; }

int Job::give_up(const std::exception& error) {
  if (size() > 1 && !has_failed_together_) abort(error);
  return rank() == 0 ? Failure::of(error).report() : Failure::of(error).exit_code;
}

void Job::abort(const std::exception& error, const std::function<void()>& clean_up) {
  Failure failure = Failure::of(error);
  failure.message = fmt::format("rank {}: {}", rank(), failure.message);
  const int exit_code = failure.report();
  const ExitDeadline deadline(kAbortPatience, exit_code, "aborting takes too long; leaving at once");
  clean_up();
  if (mpi_ != nullptr) mpi_->abort(exit_code);
  std::_Exit(exit_code);
}

}  // namespace shoal
