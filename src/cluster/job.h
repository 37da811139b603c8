#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "comm/communicator.h"
#include "core/error.h"

namespace shoal {

class MpiWorld;

// This process's place among those that mpirun or srun started. Without a launcher it is the only rank, and
// MPI is never started. Methods marked collective are called by all ranks, in the same order.
class Job {
 public:
  // The body of a program's `main`: runs `action` in a job, and turns an exception into a message and an exit
  // code.
  static int run(const std::function<int(Job&)>& action) noexcept;

  Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  int rank() const { return everyone_->rank(); }
  int size() const { return everyone_->size(); }

  // Collective. Runs `action`. If it throws on any rank, every rank throws the error of the lowest of those,
  // so that none is left waiting for another.
  void together(const std::function<void()>& action);
  // Collective. The same, with only rank 0 running `action`.
  void on_rank_zero(const std::function<void()>& action);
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
  // Collective. The ranks that pass the same `color`, in their order.
  std::unique_ptr<Communicator> split(int color);
  // Collective. Null if there is no other rank.
  std::unique_ptr<Mailbox> open_mailbox();

  // Ends every rank at once. For failures in the middle of a step, which the others cannot be told of.
  // `clean_up` runs first, and may hang.
  [[noreturn]] void abort(const std::exception& error, const std::function<void()>& clean_up = [] {});

 private:
  struct Failure;

  // Logs the error once for the whole job and returns the exit code. If the other ranks do not know of it,
  // this aborts.
  int give_up(const std::exception& error);
  // Collective. The exit code is 0 if no rank failed.
  Failure first_failure(const std::function<void()>& action);

  std::unique_ptr<MpiWorld> mpi_;
  std::unique_ptr<Communicator> everyone_;
  bool has_failed_together_ = false;
};

}  // namespace shoal
