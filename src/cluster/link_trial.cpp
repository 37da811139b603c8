#include "cluster/link_trial.h"

#include <algorithm>
#include <exception>
#include <iterator>

#include "base/units.h"
#include "device/link_error.h"

namespace shoal {
namespace {

// NCCL picks its algorithm, and so its connections, by the size.
constexpr std::array<int64_t, 2> kTriedRows = {1, 512};

// Multiples of --start-timeout and --stall-timeout. Starting NCCL on many nodes is slow, and a stage waits
// for all that those before it compute.
constexpr double kConnectPatience = 5;
constexpr double kTrialPatience = 0.5;
constexpr double kStepPatience = 15;

// One rank's fault makes its peers lose it or wait for it, so a higher one is likelier to be the cause.
enum class Blame : uint8_t { none, waited, lost_peer, own_fault };

void run_trial(Job& job, GpuBackend& gpu, double seconds, const std::function<void()>& transfers) {
  gpu.set_patience(seconds, /*is_trial=*/true);
  Blame blame = Blame::none;
  std::exception_ptr failure;
  const auto note = [&](Blame kind) {
    blame = kind;
    failure = std::current_exception();
  };
  try {
    transfers();
  } catch (const StuckLink&) {
    note(Blame::waited);
  } catch (const Interruption&) {
    note(Blame::lost_peer);
  } catch (const std::exception&) {
    note(Blame::own_fault);
  }
  job.wait_for_all();
  const Blame highest = std::ranges::max(job.all_gather(blame));
  job.together_or_abort(
      [&] {
        if (failure && blame == highest) std::rethrow_exception(failure);
      },
      [&] { gpu.abort(); });
  gpu.set_patience(kStepPatience * job.options().stall_timeout, /*is_trial=*/false);
}

// Whole numbers that are small enough to be exact in any of the types.
std::vector<std::byte> encode(int64_t count, DType dtype, const std::function<int64_t(int64_t)>& value_at) {
  std::vector<std::byte> bytes(count * size_of(dtype));
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(value_at(i));
  if (dtype == DType::f64) {
    std::ranges::copy(values, reinterpret_cast<double*>(bytes.data()));
  } else {
    narrow(values, dtype, bytes.data());
  }
  return bytes;
}

std::vector<std::byte> message_of(int rank, int64_t count) {
  return encode(count, DType::f32, [=](int64_t i) { return (i % 1021) + (int64_t{1024} * rank); });
}

void require_values(Device& device, const void* source, const std::vector<std::byte>& expected,
                    const char* operation) {
  std::vector<std::byte> arrived(expected.size());
  device.download(source, arrived);
  if (arrived == expected) return;
  fail(
      "self-check failed: NCCL's {} of {} gives wrong values; within a node, try NCCL_P2P_DISABLE=1, since "
      "an IOMMU or ACS can spoil direct transfers",
      operation, format_bytes(std::ssize(expected)));
}

void check_sums(Device& device, Communicator& group, Tensor values) {
  constexpr int kMostAddends = 128;
  const int size = group.size();
  device.upload(encode(values.cols, values.dtype,
                       [&](int64_t i) {
                         return (i % size == group.rank() ? i % 61 : 0) +
                                (group.rank() < kMostAddends ? 1 : 0);
                       }),
                values.data);
  group.all_reduce(values);
  require_values(
      device, values.data,
      encode(values.cols, values.dtype, [&](int64_t i) { return (i % 61) + std::min(size, kMostAddends); }),
      "all-reduce");
}

void check_tensor_group(GpuDevice& gpu, Communicator& group, int64_t row_values, const Memory& buffer) {
  if (group.size() == 1) return;
  for (const int64_t rows : kTriedRows) {
    const int64_t count = rows * row_values;
    for (const DType dtype : {DType::f32, gpu.is_reproducible() ? DType::f64 : gpu.activation_dtype()}) {
      check_sums(gpu, group, {buffer.data(), 1, count, count, dtype});
    }
  }
  const std::vector<std::byte> mine = message_of(group.rank(), row_values);
  std::vector<std::byte> all;
  for (int rank = 0; rank < group.size(); ++rank) {
    std::ranges::copy(message_of(rank, row_values), std::back_inserter(all));
  }
  gpu.upload(mine, buffer.data());
  group.all_gather(buffer.data(), std::ssize(mine), buffer.data() + mine.size());
  require_values(gpu, buffer.data() + mine.size(), all, "all-gather");
  group.broadcast(buffer.data(), std::ssize(mine), 0);
  require_values(gpu, buffer.data(), message_of(0, row_values), "broadcast");
}

void check_pipeline(GpuDevice& gpu, Communicator& pipeline, int64_t row_values, const Memory& buffer) {
  const int rank = pipeline.rank();
  for (const int64_t rows : kTriedRows) {
    const int64_t bytes = rows * row_values * size_of(DType::f32);
    if (rank > 0) {
      pipeline.receive(buffer.data(), bytes, rank - 1);
      require_values(gpu, buffer.data(), message_of(rank - 1, rows * row_values), "transfer");
    }
    if (rank + 1 == pipeline.size()) continue;
    gpu.upload(message_of(rank, rows * row_values), buffer.data());
    pipeline.send(buffer.data(), bytes, rank + 1);
    gpu.finish();
  }
}

}  // namespace

void try_links(Job& job, const Hardware& hardware, const std::function<void()>& transfers) {
  if (hardware.gpu == nullptr) {
    transfers();
  } else {
    run_trial(job, *hardware.gpu, kTrialPatience * job.options().start_timeout, transfers);
  }
}

std::unique_ptr<Communicator> connect_devices(Job& job, const Hardware& hardware, int color, int key) {
  std::unique_ptr<Communicator> group = job.split(color, key);
  const auto connect = [&] { group = hardware.backend->connect(std::move(group)); };
  if (hardware.gpu == nullptr) {
    connect();
  } else {
    run_trial(job, *hardware.gpu, kConnectPatience * job.options().start_timeout, connect);
  }
  return group;
}

void check_groups(Job& job, const Hardware& hardware, GpuDevice& gpu, Communicator& tensor_group,
                  Communicator& pipeline, int64_t row_values) {
  if (tensor_group.size() == 1 && pipeline.size() == 1) return;
  // It outlives the trial, because freeing it would wait for a transfer that is stuck.
  Memory buffer;
  try_links(job, hardware, [&] {
    buffer =
        gpu.allocate_briefly((kTriedRows.back() + tensor_group.size()) * row_values * size_of(DType::f64));
    check_tensor_group(gpu, tensor_group, row_values, buffer);
    check_pipeline(gpu, pipeline, row_values, buffer);
  });
}

}  // namespace shoal
