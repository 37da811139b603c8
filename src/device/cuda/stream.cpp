#include "device/cuda/stream.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <utility>

#include "base/backoff.h"
#include "base/error.h"
#include "device/link_error.h"

namespace shoal::cuda {

bool WaitClock::is_past(double patience_seconds) {
  seconds_ += std::min(std::exchange(since_last_, {}).seconds(), 1.0);
  return patience_seconds > 0 && seconds_ > patience_seconds;
}

Stream::Stream() {
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
  stream_.reset(made);
}

void Stream::abort_links() {
  forget_graphs();
  for (Link* link : links_) link->abort();
}

void Stream::give_up_waiting() const {
  const std::string stall =
      fmt::format("NCCL: a transfer between GPUs has not ended in {}", format_duration(patience_seconds_));
  if (is_trial_) {
    throw StuckLink(stall +
                    "; within a node, try NCCL_P2P_DISABLE=1, since an IOMMU or ACS can block direct "
                    "transfers; between nodes, check NCCL_SOCKET_IFNAME; NCCL_DEBUG=INFO shows the route");
  }
  throw Interruption(stall);
}

void Stream::wait() const {
  poll_until_done([&] { return cudaStreamQuery(get()); });
}

void Stream::wait(cudaEvent_t event) const {
  poll_until_done([&] { return cudaEventQuery(event); });
}

void Stream::poll_until_done(const std::function<cudaError_t()>& query) const {
  constexpr double kSpinSeconds = 0.05;  // longer than a decode step, which sleeping would delay
  WaitClock waited;
  for (const Backoff backoff(kSpinSeconds);; backoff.pause()) {
    const cudaError_t status = query();
    if (status != cudaErrorNotReady) check(status);
    // Also when the work is done, since a failed transfer can end with garbage.
    for (Link* link : links_) link->poll();
    if (is_interrupted_) throw Interruption("the job is ending");
    if (status == cudaSuccess) return;
    if (!links_.empty() && waited.is_past(patience_seconds_)) give_up_waiting();
  }
}

void Stream::repeat(int64_t key, const std::function<void()>& operations) {
  const auto [entry, is_new] = graphs_.try_emplace(key);
  // cuBLAS and NCCL set themselves up at their first use, which cannot be captured.
  if (is_new) {
    operations();
    return;
  }
  if (entry->second == nullptr) entry->second = capture(operations);
  check(cudaGraphLaunch(entry->second.get(), get()));
}

double Stream::time_as_graph(const std::function<void()>& operations, int launches) const {
  const Graph graph = capture(operations);
  std::vector<Owned<cudaEvent_t, cudaEventDestroy>> marks;
  for (int launch = 0; launch <= launches; ++launch) {
    cudaEvent_t mark = nullptr;
    check(cudaEventCreateWithFlags(&mark, cudaEventDefault));
    marks.emplace_back(mark);
    check(cudaEventRecord(mark, get()));
    if (launch < launches) check(cudaGraphLaunch(graph.get(), get()));
  }
  wait();
  float fastest = std::numeric_limits<float>::infinity();
  for (int launch = 0; launch < launches; ++launch) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, marks[launch].get(), marks[launch + 1].get()));
    fastest = std::min(fastest, milliseconds);
  }
  return fastest / 1e3;
}

Stream::Graph Stream::capture(const std::function<void()>& operations) const {
  // The global mode would forbid what NCCL's threads do meanwhile.
  check(cudaStreamBeginCapture(get(), cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    operations();
  } catch (...) {
    failure = std::current_exception();
  }
  // Also after a failure, since NCCL cannot abort while a capture refers to it.
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(get(), &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (failure) std::rethrow_exception(failure);
  check(status);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0));
  return Graph(executable);
}

}  // namespace shoal::cuda
