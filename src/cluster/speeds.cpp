#include "cluster/speeds.h"

#include <algorithm>

#include "base/statistics.h"
#include "base/units.h"
#include "cluster/bandwidth.h"
#include "weights/storage.h"

namespace shoal {
namespace {

constexpr int64_t kProbeScratchBytes = int64_t{288} << 20;  // as in a run with long steps
constexpr double kRoundSeconds = 0.06;
constexpr int64_t kInputs = 8192;

// More than any cache holds, unless memory is short.
int64_t probe_bytes(const Job& job, const Hardware& hardware) {
  constexpr int64_t kMebibyte = 1 << 20;
  const int64_t sharers = hardware.gpu != nullptr
                              ? 1
                              : std::ranges::count(hardware.resources, hardware.resources[job.rank()].machine,
                                                   &RankResources::machine);
  const int64_t wanted = std::max<int64_t>(1024 / std::max<int64_t>(sharers, 1), 32);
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
  std::vector<double> rates(5);
  job.together(call);
  job.together([&] {
    for (double& rate : rates) {
      const Stopwatch clock;
      for (; clock.seconds() < kRoundSeconds; ++rate) call();
      rate /= clock.seconds();
    }
  });
  return quantile(rates, 0.5);
}

// Untouched pages would all be the same page of zeros.
Memory touched_memory(int64_t bytes) {
  Memory memory = Memory::allocate(bytes);
  std::ranges::fill(memory.bytes(), std::byte{0x3C});  // as a float, about 0.01
  return memory;
}

// With nested scales, as most checkpoints have; they take longer to decode.
Matrix probe_matrix(int64_t outputs) {
  const int64_t count = outputs * kInputs / kBlockValues;
  NestedScales nested;
  nested.codebook = touched_memory(kScaleCodebookSize * size_of(DType::f32));
  nested.group_scales = touched_memory(ceil_div(count, kNestedGroupSize) * size_of(DType::f32));
  nested.group_size = kNestedGroupSize;
  nested.row_step = kInputs / kBlockValues;
  BlockScales blocks = {.scales = touched_memory(count), .nested = nested};
  blocks.codebook.fill(1);
  return {outputs,
          kInputs,
          {{.rows = outputs,
            .width = kInputs,
            .values = touched_memory(outputs * kInputs / 2),
            .quantized = blocks}}};
}

// Products of 4-bit matrices, as large as a rank's memory and speed allow.
class MatmulProbe {
 public:
  MatmulProbe(const Hardware& hardware, int64_t bytes) : long_rows_(long_step_rows(hardware.gpu != nullptr)) {
    const int64_t most_outputs =
        std::clamp<int64_t>(bytes / kInputs, 1, hardware.gpu != nullptr ? 4 * kInputs : kInputs / 4);
    const int64_t buffer_bytes = long_rows_ * (kInputs + most_outputs) * size_of(DType::f32);
    device_ = make_probe_device(hardware, (2 * bytes) + buffer_bytes);
    buffer_ = device_->allocate(buffer_bytes);
    device_->upload(touched_memory(buffer_bytes).bytes(), buffer_.data());
    do {
      outputs_ = std::min(4 * outputs_, most_outputs);
      weights_.clear();
      add_matrix();
    } while (outputs_ < most_outputs && is_quick());
    while (matrix_bytes_ * std::ssize(weights_) < bytes / most_outputs * outputs_) add_matrix();
  }

  // Collective.
  void measure(Job& job, Processor& processor) {
    constexpr int kTurns = 4;  // since a shared machine's speed drifts within seconds
    const std::array<int64_t, 3> rows = {1, kBatchRows, long_rows_};
    std::array<double, 3> seconds = {};
    for (int turn = 0; turn < kTurns; ++turn) {
      for (size_t i = 0; i < rows.size(); ++i) {
        seconds[i] += 1 / calls_per_second(job, [&] { multiply(rows[i]); }) / kTurns;
      }
    }
    const auto row_operations = static_cast<double>(2 * outputs_ * kInputs);
    processor.bytes_per_second = static_cast<double>(matrix_bytes_) / seconds[0];
    processor.batch_operations_per_second = row_operations * kBatchRows / seconds[1];
    processor.operations_per_second = row_operations * static_cast<double>(long_rows_) / seconds[2];
  }

 private:
  void add_matrix() {
    Matrix matrix = probe_matrix(outputs_);
    matrix_bytes_ = matrix.bytes();
    weights_.push_back(device_->place(std::move(matrix)));
  }

  // The matrices take turns, so that none stays in a cache.
  void multiply(int64_t rows) {
    const Tensor input = {buffer_.data(), rows, kInputs, kInputs, device_->activation_dtype()};
    const Tensor output = Tensor::of(buffer_.data<float>() + (long_rows_ * kInputs), rows, outputs_);
    device_->linear(*weights_[turn_++ % weights_.size()], nullptr, input, output);
    device_->finish();
  }

  bool is_quick() {
    multiply(long_rows_);  // a first call may load kernels
    const Stopwatch clock;
    multiply(long_rows_);
    return clock.seconds() < kRoundSeconds;
  }

  int64_t long_rows_;
  int64_t outputs_ = 2;
  int64_t matrix_bytes_ = 0;
  size_t turn_ = 0;
  std::unique_ptr<Device> device_;
  Memory buffer_;
  std::vector<std::unique_ptr<Weight>> weights_;
};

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
  std::unique_ptr<MatmulProbe> probe;
  job.together([&] { probe = std::make_unique<MatmulProbe>(hardware, probe_bytes(job, hardware)); });
  Processor mine = hardware.cluster.ranks[job.rank()];
  probe->measure(job, mine);
  return job.all_gather(mine);
}

}  // namespace shoal
