#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "cluster/beat.h"
#include "cluster/collectives/communicator.h"
#include "cluster/job_options.h"
#include "cluster/work_clock.h"

namespace shoal {

class Monitor;
class MpiWorld;
class StartDeadline;

// This process's place among those that mpirun or srun started. Without a launcher it is the only rank, and
// MPI is never started. Methods marked collective are called by all ranks, in the same order.
class Job {
 public:
  // The body of a program's `main`: runs `action` in a job, and turns an exception into a message and an exit
  // code.
  static int run(const std::function<int(Job&)>& action, const JobOptions& options = {}) noexcept;

  // Only `run` also starts the heartbeats.
  explicit Job(const JobOptions& options = {});
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  const JobOptions& options() const { return options_; }
  int rank() const { return everyone_->rank(); }
  int size() const { return everyone_->size(); }
  const std::string& host_of(int rank) const { return hosts_[rank]; }
  // "rank 3 on node2"
  std::string name_of(int rank) const;
  // The network interface of this rank's heartbeats, if it has peers.
  const std::string& interface() const { return interface_; }

  // Collective. Runs `action`. If it throws on any rank, every rank throws the error of the lowest of those,
  // so that none is left waiting for another.
  void together(const std::function<void()>& action);
  // Collective. The same, with only rank 0 running `action`.
  void on_rank_zero(const std::function<void()>& action);
  // Collective. Like `together`, but a failure ends all ranks as `abort` does, with one message and exit
  // code.
  void together_or_abort(const std::function<void()>& action, const std::function<void()>& clean_up);
  // Collective. Like `together`, but it returns the message.
  std::optional<std::string> attempt(const std::function<void()>& action);

  // Collective.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> all_gather(const T& mine) {
    std::vector<T> all(size());
    everyone_->all_gather(&mine, sizeof(T), all.data());
    return all;
  }
  // Collective.
  std::vector<std::string> all_gather_text(const std::string& mine);
  // Collective. A barrier that sleeps.
  void wait_for_all();
  // Collective. The ranks that pass the same `color`, ordered by `key` and then by rank.
  std::unique_ptr<Communicator> split(int color, int key = 0);
  // Collective. Null if there is no other rank.
  std::unique_ptr<Mailbox> open_mailbox();

  WorkClock& clock() { return clock_; }
  // For rank 0, on any thread. By rank.
  std::vector<Pulse> pulses() const;

  // For rank 0, once it has work to finish. Until then a drain ends the job at once, and from then on shortly
  // after --drain-timeout.
  void wait_for_drains();
  bool is_draining() const;
  bool is_drain_overdue() const;
  // Whether a lost rank or a drain is about to end this process.
  bool is_ending() const;
  // `warn` runs on another thread when that begins.
  void before_ending(std::function<void()> warn);

  // Ends every rank at once. For failures in the middle of a step, which the others cannot be told of.
  // `clean_up` runs first, and may hang.
  [[noreturn]] void abort(const std::exception& error, const std::function<void()>& clean_up = [] {});

 private:
  struct Failure;

  // Collective.
  void require_one_version();
  void start_heartbeats();
  // Logs the error once for the whole job and returns the exit code. If the other ranks do not know of it,
  // this aborts.
  int give_up(const std::exception& error);
  // Collective. The exit code is 0 if no rank failed.
  Failure first_failure(const std::function<void()>& action);

  JobOptions options_;
  WorkClock clock_;
  std::unique_ptr<Monitor> monitor_;  // outlives MPI, whose end also waits for every rank
  std::unique_ptr<StartDeadline> start_deadline_;
  std::unique_ptr<MpiWorld> mpi_;
  std::unique_ptr<Communicator> everyone_;
  std::vector<std::string> hosts_;
  std::string interface_;
  bool has_failed_together_ = false;
};

}  // namespace shoal
