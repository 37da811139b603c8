#include "device/cuda/staging.h"

#include <algorithm>

#include "base/error.h"

namespace shoal::cuda {
namespace {

constexpr int64_t kBufferBytes = int64_t{16} << 20;

}  // namespace

Staging::Staging(const Stream& stream) : stream_(stream) {
  for (Buffer& buffer : buffers_) {
    buffer.memory = allocate_pinned(kBufferBytes);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    buffer.drained.reset(event);
  }
}

std::byte* Staging::take(int64_t bytes) {
  if (used_ + bytes > kBufferBytes) {
    check(cudaEventRecord(buffers_.front().drained.get(), stream_.get()));
    std::swap(buffers_.front(), buffers_.back());
    stream_.wait(buffers_.front().drained.get());
    used_ = 0;
  }
  std::byte* start = buffers_.front().memory.data() + used_;
  used_ = round_up(used_ + bytes, kAlignment);
  return start;
}

void Staging::upload(int64_t count, int64_t record_bytes, void* destination,
                     const std::function<void(Range, std::byte*)>& fill) {
  expect(record_bytes <= kBufferBytes, "a record that fits a pinned buffer");
  const int64_t run_length = kBufferBytes / record_bytes;
  for (int64_t index = 0; index < ceil_div(count, run_length); ++index) {
    const Range run = nth_run(index, run_length, count);
    std::byte* buffer = take(run.size() * record_bytes);
    fill(run, buffer);
    check(cudaMemcpyAsync(static_cast<std::byte*>(destination) + (run.begin * record_bytes), buffer,
                          run.size() * record_bytes, cudaMemcpyHostToDevice, stream_.get()));
  }
}

void Staging::upload(std::span<const std::byte> source, void* destination) {
  upload(std::ssize(source), 1, destination, [&](Range run, std::byte* buffer) {
    std::ranges::copy(source.subspan(run.begin, run.size()), buffer);
  });
}

// A copy to pageable memory would block where no failed link could end the wait.
void Staging::download(const void* source, std::span<std::byte> destination) {
  for (int64_t index = 0; index < ceil_div(std::ssize(destination), kBufferBytes); ++index) {
    const Range run = nth_run(index, kBufferBytes, std::ssize(destination));
    std::byte* buffer = take(run.size());
    check(cudaMemcpyAsync(buffer, static_cast<const std::byte*>(source) + run.begin, run.size(),
                          cudaMemcpyDeviceToHost, stream_.get()));
    stream_.wait();
    std::copy_n(buffer, run.size(), destination.begin() + run.begin);
  }
}

}  // namespace shoal::cuda
