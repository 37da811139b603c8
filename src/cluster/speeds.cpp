#include "cluster/speeds.h"

#include <algorithm>

#include "cluster/bandwidth.h"
#include "core/units.h"

namespace shoal {
namespace {

constexpr int64_t kProbeScratchBytes = int64_t{288} << 20;  // as in a run with long steps

// More than any cache holds, unless memory is short.
int64_t probe_bytes(const Job& job, const Hardware& hardware) {
  constexpr int64_t kMebibyte = 1 << 20;
  const int64_t sharers = hardware.gpu != nullptr
                              ? 1
                              : std::ranges::count(hardware.resources, hardware.resources[job.rank()].machine,
                                                   &RankResources::machine);
  const int64_t wanted = std::max<int64_t>(1024 / sharers, 32);
  return std::clamp<int64_t>(hardware.cluster.ranks[job.rank()].memory / 4 / kMebibyte, 1, wanted) *
         kMebibyte;
}

std::unique_ptr<Device> make_probe_device(const Hardware& hardware, int64_t bytes) {
  return hardware.backend->make_device({.threads = hardware.threads,
                                        .scratch_bytes = kProbeScratchBytes,
                                        .planned_bytes = kProbeScratchBytes + bytes});
}

// Collective. The median of a few short rounds.
double calls_per_second(Job& job, const std::function<void()>& call) {
  constexpr double kRoundSeconds = 0.06;
  std::array<double, 5> rates = {};
  job.together(call);
  job.together([&] {
    for (double& rate : rates) {
      const Stopwatch clock;
      for (; clock.seconds() < kRoundSeconds; ++rate) call();
      rate /= clock.seconds();
    }
  });
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

// Untouched pages would all be the same page of zeros.
Memory touched_memory(int64_t bytes) {
  Memory memory = Memory::allocate(bytes);
  std::ranges::fill(memory.bytes(), std::byte{0x3C});  // as a float, about 0.01
  return memory;
}

Matrix probe_matrix(int64_t outputs, int64_t inputs) {
  BlockScales blocks = {.scales = touched_memory(outputs * inputs / kBlockValues * size_of(DType::f32))};
  blocks.levels.fill(1);
  return {outputs,
          inputs,
          {{.rows = outputs,
            .width = inputs,
            .values = touched_memory(outputs * inputs / 2),
            .quantized = blocks}}};
}

}  // namespace

std::vector<double> measure_bandwidth(Job& job, const Hardware& hardware) {
  const int64_t bytes = probe_bytes(job, hardware);
  std::unique_ptr<Device> gpu;
  Memory memory;
  job.together([&] {
    if (hardware.gpu != nullptr) gpu = make_probe_device(hardware, bytes);
    memory = gpu != nullptr ? gpu->allocate(bytes) : touched_memory(bytes);
  });
  const double rate = calls_per_second(job, [&] {
    if (gpu == nullptr) {
      read_plainly(memory, hardware.threads);
      return;
    }
    gpu->copy(memory.data(), bytes / 2, memory.data() + (bytes / 2));
    gpu->finish();
  });
  return job.all_gather(rate * static_cast<double>(bytes));
}

std::vector<Processor> measure_processors(Job& job, const Hardware& hardware) {
  constexpr int64_t kInputs = 8192;
  const int64_t bytes = probe_bytes(job, hardware);
  const int64_t many_tokens = long_step_rows(hardware.gpu != nullptr);
  const int64_t outputs =
      std::clamp<int64_t>(bytes / kInputs, 1, hardware.gpu != nullptr ? 4 * kInputs : kInputs / 4);
  const int64_t buffer_bytes = many_tokens * (kInputs + outputs) * size_of(DType::f32);
  std::unique_ptr<Device> device;
  std::vector<std::unique_ptr<Weight>> weights;
  int64_t weight_bytes = 0;
  Memory buffer;
  job.together([&] {
    device = make_probe_device(hardware, (2 * bytes) + buffer_bytes);
    while (weight_bytes * std::ssize(weights) < bytes) {
      Matrix matrix = probe_matrix(outputs, kInputs);
      weight_bytes = matrix.bytes();
      weights.push_back(device->place(std::move(matrix)));
    }
    buffer = device->allocate(buffer_bytes);
    device->upload(touched_memory(buffer_bytes).bytes(), buffer.data());
  });
  size_t turn = 0;
  const auto products_per_second = [&](int64_t tokens) {
    const Tensor input = {buffer.data(), tokens, kInputs, kInputs, device->activation_dtype()};
    const Tensor output = Tensor::of(buffer.data<float>() + (many_tokens * kInputs), tokens, outputs);
    return calls_per_second(job, [&] {
      device->linear(*weights[turn++ % weights.size()], nullptr, input, output);
      device->finish();
    });
  };
  const auto operations_per_second = [&](int64_t tokens) {
    return products_per_second(tokens) * static_cast<double>(2 * tokens * outputs * kInputs);
  };
  Processor mine = hardware.cluster.ranks[job.rank()];
  mine.bytes_per_second = products_per_second(1) * static_cast<double>(weight_bytes);
  mine.batch_operations_per_second = operations_per_second(kBatchRows);
  mine.operations_per_second = operations_per_second(many_tokens);
  return job.all_gather(mine);
}

}  // namespace shoal
