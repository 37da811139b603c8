// gpu-kernel-bench: the GPU's kernels at Molmo-72B's shapes, beside cuBLAS on bfloat16 weights and a plain
// copy. Under a launcher every rank measures its own GPU, the slowest counts, and NCCL is measured too.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/units.h"
#include "cluster/collectives/solo.h"
#include "cluster/hardware.h"
#include "cluster/placement/model_description.h"
#include "figures.h"
#include "support/random_data.h"

namespace shoal::bench {
namespace {

constexpr int64_t kHidden = 8192;
constexpr int64_t kInner = 29568;
constexpr Heads kHeads = {.query_count = 64, .kv_count = 8, .size = 128, .group = 8, .score_scale = 0.09F};
// Operands take turns until they are this large together, so that none stays in the L2 cache.
constexpr int64_t kColdBytes = int64_t{512} << 20;

int64_t shrunk(int64_t size) { return is_rehearsal() ? ceil_div(size, 64) : size; }

class Bench {
 public:
  explicit Bench(Job& job)
      : job_(job),
        hardware_(Hardware::choose(job, {.device = DeviceChoice::cuda})),
        device_(hardware_.backend->make_device(
            {.threads = hardware_.threads, .scratch_bytes = int64_t{288} << 20})) {}

  void run() {
    print("{}; times are in microseconds, inside a CUDA graph\n", device_->description());
    copy();
    print("\n{:<24}{:>7}{:>10}{:>8}{:>9}{:>9}{:>10}{:>10}\n", "nf4 matrix", "tokens", "time", "GB/s",
          "of copy", "TFLOP/s", "cuBLAS", "speed-up");
    linear("q, k and v", 10240, kHidden);
    linear("output", kHidden, kHidden);
    linear("up and gate", 2 * kInner, kHidden);
    linear("down", kHidden, kInner);
    linear("down, AWQ", kHidden, kInner,
           testing::grouped(CodeType::int4, 128, DType::f16, /*has_zero_points=*/true));
    linear("down, FP8", kHidden, kInner, testing::grouped(CodeType::e4m3, 128, DType::f32));
    print("\n{:<48}{:>10}{:>8}{:>9}\n", "other operations", "time", "GB/s", "TFLOP/s");
    experts("nf4", {.quantization = Quantization{.nested = true}});
    experts("BF16", {DType::bf16});
    for (const auto& [sequences, tokens, context] :
         {std::array<int64_t, 3>{1, 1, 256}, {1, 1, 4096}, {16, 1, 1024}, {1, 2048, 2048}}) {
      attention(sequences, shrunk(tokens), shrunk(context));
    }
    vision_attention();
    for (const int64_t tokens : {1, 2048}) rows(shrunk(tokens));
    for (const int64_t candidates : {1, 50}) logits(candidates);
    if (job_.size() > 1) all_reduce();
  }

 private:
  template <typename... Args>
  void print(fmt::format_string<Args...> text, Args&&... args) const {
    if (job_.rank() != 0) return;
    fmt::print(text, std::forward<Args>(args)...);
    std::fflush(stdout);
  }

  void print_operation(const std::string& name, double seconds, int64_t bytes, int64_t operations = 0) const {
    print("{:<48}{:>10}{:>8}{:>9}\n", name, figure(seconds * 1e6, 1),
          figure(static_cast<double>(bytes) / seconds / 1e9, 0),
          operations == 0 ? "" : figure(static_cast<double>(operations) / seconds / 1e12, 1));
  }

  // Seconds per call of `operation`, which is told its turn. It then frees what `upload` made.
  double time(const std::function<void(int64_t)>& operation) {
    const int64_t turns = is_rehearsal() ? 1 : 32;
    constexpr int kWarmUps = 2;  // the second captures the graph
    ++key_;
    std::vector<double> rounds;
    for (int round = 0; round < kWarmUps + (is_rehearsal() ? 1 : 7); ++round) {
      device_->finish();
      const Stopwatch clock;
      device_->repeat(key_, [&] {
        for (int64_t turn = 0; turn < turns; ++turn) operation(turn);
      });
      device_->finish();
      if (round >= kWarmUps) rounds.push_back(clock.seconds() / static_cast<double>(turns));
    }
    held_.clear();
    return std::ranges::max(job_.all_gather(median(rounds)));
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    const Memory& memory = held_.emplace_back(device_->allocate(std::ssize(values) * int64_t{sizeof(T)}));
    device_->upload(std::as_bytes(std::span(values)), memory.data());
    return memory.data<T>();
  }

  // Not zeros, on which a GPU draws less power and runs faster.
  Tensor random(int64_t rows, int64_t cols, DType dtype = DType::bf16) {
    std::vector<std::byte> stored(rows * cols * size_of(dtype));
    narrow(testing::Floats::random(rows, cols, 1).values, dtype, stored.data());
    return {upload(stored), rows, cols, cols, dtype};
  }

  void copy() {
    const int64_t bytes = shrunk(kColdBytes);
    const Memory source = device_->allocate(bytes);
    const Memory destination = device_->allocate(bytes);
    const std::unique_ptr<Communicator> alone =
        hardware_.backend->connect(std::make_unique<SoloCommunicator>());
    copy_rate_ = 2.0 * static_cast<double>(bytes) /
                 time([&](int64_t) { alone->all_gather(source.data(), bytes, destination.data()); });
    print("a copy reads and writes {} GB/s\n", figure(copy_rate_ / 1e9, 0));
  }

  using Copies = std::vector<std::unique_ptr<Weight>>;

  Copies place(const Matrix& matrix) {
    Copies copies(is_rehearsal() ? 1 : ceil_div(kColdBytes, matrix.bytes()));
    for (std::unique_ptr<Weight>& copy : copies) copy = device_->place(matrix);
    return copies;
  }

  void linear(std::string_view name, int64_t full_outputs, int64_t full_inputs,
              const Storage& storage = {.quantization = Quantization{.nested = true}}) {
    const int64_t outputs = shrunk(full_outputs);
    const int64_t inputs = shrunk(full_inputs);
    const Matrix matrix = testing::random_matrix(outputs, inputs, storage, 1);
    const Copies quantized = place(matrix);
    const Copies dense = place(testing::random_matrix(outputs, inputs, {DType::bf16}, 1));
    for (const int64_t tokens : std::vector<int64_t>{1, 2, 16, 32, 64, 65, shrunk(256), shrunk(2048)}) {
      const auto time_with = [&](const Copies& copies) {
        const Tensor input = random(tokens, inputs);
        const Tensor output = random(tokens, outputs);
        return time(
            [&](int64_t turn) { device_->linear(*copies[turn % copies.size()], nullptr, input, output); });
      };
      const double ours = time_with(quantized);
      const double theirs = time_with(dense);
      const double rate = static_cast<double>(matrix.bytes()) / ours;
      print("{:<24}{:>7}{:>10}{:>8}{:>9}{:>9}{:>10}{:>10}\n", name, tokens, figure(ours * 1e6, 1),
            figure(rate / 1e9, 0), figure(rate / copy_rate_, 2),
            figure(static_cast<double>(2 * tokens * outputs * inputs) / ours / 1e12, 1),
            figure(theirs * 1e6, 1), figure(theirs / ours, 2));
    }
  }

  // A layer of Qwen3-30B-A3B's, from the router's logits to the sum. Each turn has other routes.
  void experts(std::string_view form, const Storage& storage) {
    constexpr int64_t kTopK = 8;
    constexpr int64_t kTurns = 16;
    const int64_t count = is_rehearsal() ? kTopK : 128;
    const int64_t hidden = is_rehearsal() ? 64 : 2048;
    const int64_t width = is_rehearsal() ? 64 : 768;
    const Matrix up = testing::random_matrix(2 * width, hidden, storage, 1);
    const Matrix down = testing::random_matrix(hidden, width, storage, 2);
    Copies weights;
    const auto stack_of = [&](const Matrix& matrix) {
      std::vector<ExpertMatrix> matrices(count);
      for (ExpertMatrix& expert : matrices) {
        expert.weight = weights.emplace_back(device_->place(matrix)).get();
      }
      return device_->stack(std::move(matrices));
    };
    const std::unique_ptr<ExpertStack> ups = stack_of(up);
    const std::unique_ptr<ExpertStack> downs = stack_of(down);
    for (const int64_t tokens : std::vector<int64_t>{1, 16, shrunk(256), shrunk(2048)}) {
      const Tensor logits = random(kTurns * tokens, count, DType::f32);
      const Routes shape = {tokens, kTopK, count, {0, count}};
      const Routes routes = shape.in(upload(std::vector<int32_t>(shape.word_count())));
      auto* load = upload<ExpertLoad>({{}});
      const Tensor input = random(tokens, hidden);
      const Tensor output = random(tokens, hidden);
      const Tensor inner = random(routes.max_rows(), 2 * width);
      const Tensor rows = random(routes.max_rows(), hidden);
      const double seconds = time([&](int64_t turn) {
        device_->route({.top_k = kTopK}, logits.row_range(nth_run(turn % kTurns, tokens, logits.rows)),
                       routes, load);
        device_->expert_linear({*ups, /*reads_tokens=*/true, Gating()}, routes, input, inner);
        device_->expert_linear({*downs}, routes, inner.column_range({0, width}), rows);
        device_->combine_experts(routes, rows, /*accumulates=*/false, output);
      });
      const double read =
          static_cast<double>(count) * ExpertCounts{count, kTopK}.part_chosen_by(static_cast<double>(tokens));
      print_operation(fmt::format("{} of {} {} experts, {}", kTopK, count, form, counted(tokens, "token")),
                      seconds, std::llround(read) * (up.bytes() + down.bytes()),
                      6 * routes.choices() * width * hidden);
    }
  }

  void attention(int64_t count, int64_t tokens, int64_t context) {
    const int64_t pages_each = ceil_div(context, kPageTokens);
    std::vector<StepSequence> sequences;
    sequences.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      sequences.push_back({static_cast<int32_t>(i * tokens), static_cast<int32_t>(tokens),
                           static_cast<int32_t>(context), static_cast<int32_t>(i * pages_each)});
    }
    std::vector<int32_t> pages(count * pages_each);
    std::iota(pages.begin(), pages.end(), 0);
    const PagedBatch batch = {upload(sequences), count, upload(pages)};
    const int64_t cache_values = count * pages_each * kPageTokens * 2 * kHeads.kv_count * kHeads.size;
    const int64_t cache_bytes = cache_values * size_of(DType::bf16);
    const Tensor caches = random(ceil_div(shrunk(kColdBytes), cache_bytes), cache_values);
    const Tensor queries = random(count * tokens, kHidden);
    const Tensor output = random(count * tokens, kHidden);
    const double seconds = time([&](int64_t turn) {
      device_->attend_cached(kHeads, 0, batch, {caches.address(turn % caches.rows, 0), caches.dtype}, queries,
                             output);
    });
    print_operation(fmt::format("attention, {} x {} of {} tokens", count, tokens, context), seconds,
                    cache_bytes, 4 * queries.rows * kHidden * (context - ((tokens - 1) / 2)));
  }

  void vision_attention() {
    constexpr Heads kEncoder = {.query_count = 16, .kv_count = 16, .size = 64, .score_scale = 0.125F};
    const Tensor input = random(shrunk(577), kEncoder.query_count * kEncoder.size);
    const Tensor output = random(input.rows, input.cols);
    const double seconds = time([&](int64_t) { device_->attend(kEncoder, 1, input, input, input, output); });
    print_operation("attention, a crop in the vision encoder", seconds,
                    4 * input.rows * input.cols * size_of(input.dtype),
                    4 * input.rows * input.rows * input.cols);
  }

  void rows(int64_t tokens) {
    const Tensor update = random(tokens, kHidden, DType::f32);
    const Tensor hidden = random(tokens, kHidden, DType::f32);
    const Tensor normed = random(tokens, kHidden);
    const Normalization norm = {Normalization::rms, kHidden, 1e-5F, random(1, kHidden, DType::f32).row(0)};
    print_operation(fmt::format("residual and norm, {}", counted(tokens, "token")),
                    time([&](int64_t) { device_->add_and_normalize(update, hidden, norm, normed); }),
                    tokens * kHidden * ((3 * size_of(DType::f32)) + size_of(DType::bf16)));
    const Tensor gate = random(tokens, kInner);
    const Tensor values = random(tokens, kInner);
    print_operation(fmt::format("gate, {}", counted(tokens, "token")),
                    time([&](int64_t) { device_->gate({Activation::silu}, gate, values); }),
                    3 * tokens * kInner * size_of(DType::bf16));
  }

  void logits(int64_t count) {
    const Tensor row = random(1, shrunk(152064), DType::f32);
    const int32_t* known = upload(std::vector<int32_t>(1));
    LogitSummary* summary = upload(std::vector<LogitSummary>(1));
    Candidate* best = upload(std::vector<Candidate>(count));
    print_operation(fmt::format("the best {} of a row of logits", count),
                    time([&](int64_t) { device_->summarize_logits(row, 0, known, summary, count, best); }),
                    row.cols * size_of(row.dtype));
  }

  void all_reduce() {
    const std::unique_ptr<Communicator> group = hardware_.backend->connect(job_.split(0));
    for (const int64_t tokens : std::vector<int64_t>{1, 16, shrunk(512)}) {
      const Tensor values = {upload(std::vector<uint16_t>(tokens * kHidden)), tokens, kHidden, kHidden,
                             DType::bf16};
      print_operation(fmt::format("all-reduce on {} ranks, {}", job_.size(), counted(tokens, "token")),
                      time([&](int64_t) { group->all_reduce(values); }),
                      tokens * kHidden * size_of(values.dtype));
    }
  }

  Job& job_;
  Hardware hardware_;
  std::unique_ptr<Device> device_;
  std::vector<Memory> held_;
  int64_t key_ = 0;
  double copy_rate_ = 0;  // bytes per second
};

}  // namespace
}  // namespace shoal::bench

int main() {
  return shoal::Job::run([](shoal::Job& job) {
    shoal::bench::Bench(job).run();
    return 0;
  });
}
