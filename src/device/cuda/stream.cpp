#include "device/cuda/stream.h"

#include <exception>

#include "base/backoff.h"
#include "base/error.h"

namespace shoal::cuda {

Stream::Stream() {
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
  stream_.reset(made);
}

void Stream::abort_links() {
  forget_graphs();
  for (Link* link : links_) link->abort();
}

void Stream::wait() const {
  poll_until_done([&] { return cudaStreamQuery(get()); });
}

void Stream::wait(cudaEvent_t event) const {
  poll_until_done([&] { return cudaEventQuery(event); });
}

void Stream::poll_until_done(const std::function<cudaError_t()>& query) const {
  constexpr double kSpinSeconds = 0.05;  // longer than a decode step, which sleeping would delay
  for (const Backoff backoff(kSpinSeconds);; backoff.pause()) {
    const cudaError_t status = query();
    if (status != cudaErrorNotReady) check(status);
    // Also when the work is done, since a failed transfer can end with garbage.
    for (Link* link : links_) link->poll();
    if (is_interrupted_) throw Interruption("the job is ending");
    if (status == cudaSuccess) return;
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
