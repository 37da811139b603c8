#include "cluster/collectives/nccl/nccl_group.h"

#include <stdexcept>
#include <utility>

#include "base/backoff.h"
#include "base/error.h"
#include "base/exit_deadline.h"

namespace shoal::cuda {
namespace {

// Start-up and a first operation wait for the peers to connect. The first transfer between two stages also
// waits for all that the earlier stages compute before it.
constexpr std::chrono::seconds kCallPatience{600};
constexpr std::chrono::seconds kClosePatience{30};
constexpr std::chrono::milliseconds kWatchPeriod{250};

bool is_failure(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

std::string describe(ncclResult_t result) {
  if (result == ncclInProgress) {
    return fmt::format(
        "NCCL: no answer from the other ranks in {} s; check NCCL_SOCKET_IFNAME, and run with "
        "NCCL_DEBUG=INFO",
        kCallPatience.count());
  }
  const std::string_view detail = ncclGetLastError(nullptr);
  return fmt::format("NCCL: {}{}{}", ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
}

void check_nccl(ncclResult_t result) {
  if (result == ncclSuccess) return;
  if (result == ncclInvalidArgument || result == ncclInternalError) throw std::logic_error(describe(result));
  // Such as a bad NCCL variable, which would fail again.
  if (result == ncclInvalidUsage) throw InputError(describe(result));
  throw Interruption(describe(result));
}

}  // namespace

NcclGroup::NcclGroup(Communicator& host_group, Stream& stream) : stream_(stream) {
  ncclUniqueId id = {};
  if (host_group.rank() == 0) check_nccl(ncclGetUniqueId(&id));
  host_group.broadcast(&id, sizeof(id), 0);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const ncclResult_t started =
      ncclCommInitRankConfig(&handle_, host_group.size(), id, host_group.rank(), &config);
  // A half-made communicator is left to the end of the process, which follows.
  check_nccl(settle(started, kCallPatience));
  stream_.attach(*this);
  watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

NcclGroup::~NcclGroup() {
  watchdog_ = {};
  stream_.detach(*this);
  stream_.forget_graphs();
  if (handle_ == nullptr) return;
  const ExitDeadline deadline(2 * kClosePatience, kExitStoppedEarly, "NCCL does not shut down");
  if (state() == ncclSuccess && settle(ncclCommFinalize(handle_), kClosePatience) == ncclSuccess) {
    ncclCommDestroy(handle_);
  } else {
    abort();
  }
}

void NcclGroup::enqueue(const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& operation) {
  const std::lock_guard lock(mutex_);
  check_nccl(state());
  check_nccl(settle(operation(handle_, stream_.get()), kCallPatience));
}

void NcclGroup::poll() {
  const std::lock_guard lock(mutex_);
  check_nccl(state());
}

void NcclGroup::abort() {
  const std::lock_guard lock(mutex_);
  if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
}

ncclResult_t NcclGroup::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(handle_, &state);
  return asked == ncclSuccess ? state : asked;
}

ncclResult_t NcclGroup::settle(ncclResult_t result, std::chrono::seconds patience) const {
  if (is_failure(result)) return result;
  const Stopwatch waited;
  wait_until([&] {
    result = state();
    return result != ncclInProgress || waited.seconds() > static_cast<double>(patience.count());
  });
  return result;
}

// Behind a stuck transfer the launch queue fills, and a launch then blocks the thread that would poll.
void NcclGroup::watch(const std::stop_token& stop) {
  while (sleep_unless_stopped(stop, kWatchPeriod)) {
    ncclResult_t result = ncclInProgress;  // if a call into NCCL never returns
    if (const std::unique_lock lock(mutex_, kCallPatience); lock.owns_lock()) {
      result = handle_ == nullptr ? ncclSuccess : state();
      if (!is_failure(result)) continue;
    }
    // The rank's own thread gets time to abort in order.
    const ExitDeadline deadline(2 * kAbortPatience, kExitStoppedEarly, describe(result));
    sleep_unless_stopped(stop, 4 * kAbortPatience);
  }
}

}  // namespace shoal::cuda
