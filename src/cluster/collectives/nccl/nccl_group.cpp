#include "cluster/collectives/nccl/nccl_group.h"

#include <stdexcept>
#include <utility>

#include "base/backoff.h"
#include "base/error.h"
#include "base/exit_deadline.h"

namespace shoal::cuda {
namespace {

constexpr std::chrono::seconds kCallPatience{600};  // for a call that does not even return
constexpr std::chrono::seconds kClosePatience{30};
constexpr std::chrono::milliseconds kWatchPeriod{250};

bool is_failure(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

std::string describe(ncclResult_t result) {
  if (result == ncclInProgress) {
    return fmt::format("NCCL: a call has not returned in {} s", kCallPatience.count());
  }
  const std::string_view detail = ncclGetLastError(nullptr);
  return fmt::format("NCCL: {}{}{}", ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
}

}  // namespace

NcclGroup::NcclGroup(Communicator& host_group, Stream& stream) : stream_(stream) {
  struct {
    ncclUniqueId id = {};
    ncclResult_t result = ncclSuccess;
  } invitation;
  if (host_group.rank() == 0) invitation.result = ncclGetUniqueId(&invitation.id);
  host_group.broadcast(&invitation, sizeof(invitation), 0);
  require(invitation.result);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const ncclResult_t started =
      ncclCommInitRankConfig(&handle_, host_group.size(), invitation.id, host_group.rank(), &config);
  // A half-made communicator is left to the end of the process, which follows.
  require(settle(started, stream_.patience_seconds()));
  stream_.attach(*this);
  watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

NcclGroup::~NcclGroup() {
  watchdog_ = {};
  stream_.detach(*this);
  stream_.forget_graphs();
  if (handle_ == nullptr) return;
  const ExitDeadline deadline(2 * kClosePatience, kExitStoppedEarly, "NCCL does not shut down");
  if (state() == ncclSuccess && settle(ncclCommFinalize(handle_), kClosePatience.count()) == ncclSuccess) {
    ncclCommDestroy(handle_);
  } else {
    abort();
  }
}

void NcclGroup::enqueue(const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& operation) {
  const std::lock_guard lock(mutex_);
  require(state());
  require(settle(operation(handle_, stream_.get()), stream_.patience_seconds()));
}

void NcclGroup::poll() {
  const std::lock_guard lock(mutex_);
  require(state());
}

void NcclGroup::abort() {
  const std::lock_guard lock(mutex_);
  if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
}

void NcclGroup::require(ncclResult_t result) const {
  if (result == ncclSuccess) return;
  if (result == ncclInProgress) stream_.give_up_waiting();
  if (result == ncclInvalidArgument || result == ncclInternalError) throw std::logic_error(describe(result));
  // Such as a bad NCCL variable, which would fail again.
  if (result == ncclInvalidUsage) throw InputError(describe(result));
  if (stream_.is_trial() && (result == ncclSystemError || result == ncclUnhandledCudaError)) {
    fail(
        "{}; NCCL needs free GPU memory (lower --gpu-memory-utilization), room in /dev/shm and locked memory "
        "(`ulimit -l`), and NCCL_DEBUG=WARN shows what it lacks",
        describe(result));
  }
  throw Interruption(describe(result));
}

ncclResult_t NcclGroup::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(handle_, &state);
  return asked == ncclSuccess ? state : asked;
}

ncclResult_t NcclGroup::settle(ncclResult_t result, double patience_seconds) const {
  if (is_failure(result)) return result;
  WaitClock waited;
  wait_until([&] {
    result = state();
    return result != ncclInProgress || waited.is_past(patience_seconds);
  });
  return result;
}

// Behind a stuck transfer the launch queue fills, and a launch then blocks the thread that would poll.
void NcclGroup::watch(const std::stop_token& stop) {
  while (sleep_unless_stopped(stop, kWatchPeriod)) {
    if (stream_.is_trial()) continue;  // which queues too little, and judges failures itself
    ncclResult_t result = ncclInProgress;
    if (const std::unique_lock lock(mutex_, kCallPatience); lock.owns_lock()) {
      result = handle_ == nullptr ? ncclSuccess : state();
      if (!is_failure(result)) continue;
    }
    // The rank's own thread gets time to abort in order.
    const ExitDeadline deadline(2 * kAbortPatience, kExitStoppedEarly, describe(result));
    sleep_unless_stopped(stop, 4 * kAbortPatience);
  }
}

void abort_groups(Stream& stream) {
  ncclGroupStart();
  stream.abort_links();
  ncclGroupEnd();
}

}  // namespace shoal::cuda
