#include "emulation/stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/backoff.h"
#include "emulation/corruption.h"
#include "emulation/machine.h"
#include "emulation/memory.h"

namespace shoal::emulation {
namespace {

constexpr int64_t kMaxQueued = 1024;

std::set<Stream*> streams;

}  // namespace

struct Event {
  Stream* stream = nullptr;
  int64_t count = 0;  // of the operations before it
  std::shared_ptr<int64_t> microseconds = std::make_shared<int64_t>();
  bool is_timed = false;
};

Stream::Stream() { streams.insert(this); }

Stream::~Stream() {
  wait_for(enqueued());
  streams.erase(this);
}

void Stream::finish_all() {
  for (Stream* stream : streams) stream->wait_for(stream->enqueued());
}

void Stream::forbid_in_capture(std::string_view what) {
  for (const Stream* stream : streams) {
    if (stream->capture_ != nullptr) fault(fmt::format("{} while a graph is being captured", what));
  }
}

void Stream::enqueue(Operation operation) {
  if (capture_ != nullptr) {
    capture_->operations.push_back(std::move(operation));
    return;
  }
  // NCCL launches from a thread of its own.
  if (operation.communicator == nullptr && std::ssize(queue_) >= kMaxQueued) {
    wait_for(enqueued() - (kMaxQueued / 2));
  }
  queue_.push_back(std::move(operation.advance));
}

void Stream::enqueue_work(std::function<void()> work) {
  enqueue({[work = std::move(work)] {
    open_gpu_memory();
    work();
    return true;
  }});
}

void Stream::enqueue_kernel(const std::string& name, std::function<void()> work) {
  if (!is_capturing()) trace_detail("kernel " + name);
  const int64_t time = is_named_by("FAST", name) ? 1 : 4;
  const bool crashes = is_named_by("CRASH", name);
  const bool is_corrupt = is_named_by("CORRUPT", name);
  enqueue({.advance =
               [=, this, work = std::move(work)] {
                 open_gpu_memory();
                 if (is_corrupt) {
                   run_and_corrupt(work);
                 } else {
                   work();
                 }
                 microseconds_ += time;
                 has_crashed_ = has_crashed_ || crashes;
                 return true;
               },
           .is_kernel = true});
}

bool Stream::advance_to(int64_t count) {
  forbid_in_capture("waiting");
  if (count > awaited_) trace("wait");
  awaited_ = std::max(awaited_, count);
  for (; finished_ < count && queue_.front()(); ++finished_) queue_.pop_front();
  close_gpu_memory();
  return finished_ >= count;
}

void Stream::wait_for(int64_t count) {
  wait_until([&] { return advance_to(count); });
}

void Stream::begin_capture() {
  forbid_in_capture("another capture");
  capture_ = std::make_unique<Graph>();
}

std::unique_ptr<Graph> Stream::end_capture() {
  require(capture_ != nullptr, "no graph is being captured");
  return std::move(capture_);
}

}  // namespace shoal::emulation

using namespace shoal::emulation;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new Stream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (!stream->advance_to(stream->enqueued())) return cudaErrorNotReady;
  return stream->has_crashed() ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new Event{.is_timed = flags != cudaEventDisableTiming};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->is_timed) {
    stream->enqueue_work([stream, time = event->microseconds] { *time = stream->microseconds(); });
  }
  event->stream = stream;
  event->count = stream->enqueued();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->stream == nullptr || event->stream->advance_to(event->count) ? cudaSuccess
                                                                             : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  require(start->is_timed && end->is_timed, "timing with an event that has no time");
  *milliseconds = static_cast<float>(*end->microseconds - *start->microseconds) / 1000;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->begin_capture();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->end_capture().release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned /*flags*/) {
  trace("capture");
  *executable = new Graph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto is_transfer = [](const Operation& operation) { return operation.communicator != nullptr; };
  trace(fmt::format("graph with {} transfers", std::ranges::count_if(executable->operations, is_transfer)));
  // It takes one place in the queue, however long it is.
  std::deque<std::function<bool()>> all;
  for (const Operation& operation : executable->operations) all.push_back(operation.advance);
  const std::string name = fmt::format("graph of {} kernels",
                                       std::ranges::count_if(executable->operations, &Operation::is_kernel));
  trace_detail(name);
  // As if it had missed a dependency.
  if (is_named_by("CORRUPT", name) && !all.empty() && executable->operations.back().is_kernel) all.pop_back();
  stream->enqueue({[rest = std::move(all)]() mutable {
    while (!rest.empty() && rest.front()()) rest.pop_front();
    return rest.empty();
  }});
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return cudaGraphDestroy(executable); }
