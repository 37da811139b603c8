// The CPU's kernels through the device interface, in GB/s and GOP/s, on all CPUs of the affinity mask.

#include <fmt/format.h>

#include <numeric>

#include "cluster/bandwidth.h"
#include "device/cpu/cpu_device.h"
#include "micro_bench.h"
#include "support/random_data.h"

namespace shoal::bench {
namespace {

using testing::Floats;

// Per iteration. A multiplication and an addition are two operations.
void report(benchmark::State& state, int64_t bytes, int64_t operations) {
  report_rate(state, "GB", static_cast<double>(bytes) / 1e9);
  report_rate(state, "GOP", static_cast<double>(operations) / 1e9);
}

void read_memory(benchmark::State& state) {
  const Memory memory = Memory::allocate(int64_t{1} << 30);
  std::ranges::fill(memory.bytes(), std::byte{1});
  const int threads = thread_count();
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(read_plainly(memory, threads));
  report(state, memory.size(), 0);
}

struct LinearCase {
  std::string name;
  Storage storage;
  Precision precision;
  int64_t outputs;
  int64_t inputs;
  std::vector<int64_t> token_counts;
  int64_t segment = 0;  // of an exact matmul
};

void linear(benchmark::State& state, const cpu::Kernels& kernels, const LinearCase& shape) {
  const std::unique_ptr<Device> device =
      make_cpu_device({shape.precision, thread_count(), /*is_reproducible=*/shape.segment > 0}, kernels);
  // Copies, so that weights come from memory rather than from a cache, as in a real model.
  constexpr int64_t kLeastTotalBytes = int64_t{256} << 20;
  std::vector<std::unique_ptr<Weight>> copies;
  int64_t bytes = 0;
  while (bytes * std::ssize(copies) < kLeastTotalBytes) {
    Matrix matrix = testing::random_matrix(shape.outputs, shape.inputs, shape.storage, copies.size());
    bytes = matrix.bytes();
    copies.push_back(device->place(std::move(matrix)));
  }
  Floats input = Floats::random(state.range(0), shape.inputs, 1);
  const DType dtype = shape.segment > 0 ? DType::f64 : DType::f32;
  const Memory sums = Memory::allocate(input.rows * shape.outputs * size_of(dtype));
  const Tensor output = {sums.data(), input.rows, shape.outputs, shape.outputs, dtype};
  size_t turn = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const Weight& weight = *copies[turn++ % copies.size()];
    if (shape.segment > 0) {
      device->linear_exactly(weight, nullptr, shape.segment, input.view(), output);
    } else {
      device->linear(weight, nullptr, input.view(), output);
    }
  }
  report(state, bytes, 2 * input.rows * shape.outputs * shape.inputs);
}

// The last tokens of a context, with Molmo-72B's heads.
void cached_attention(benchmark::State& state, const cpu::Kernels& kernels) {
  const std::unique_ptr<Device> device = make_cpu_device({.threads = thread_count()}, kernels);
  const Heads heads = {.query_count = 64, .kv_count = 8, .size = 128, .group = 8, .score_scale = 0.09F};
  const StepSequence sequence = {.token_count = static_cast<int32_t>(state.range(0)),
                                 .context_length = static_cast<int32_t>(state.range(1))};
  Floats keys = Floats::random(sequence.context_length, heads.kv_count * heads.size, 1);
  const Memory pages = device->allocate(2 * keys.rows * keys.cols * size_of(device->cache_dtype()));
  const KvCache cache = {pages.data(), device->cache_dtype()};
  std::vector<int32_t> in_order(keys.rows);
  std::iota(in_order.begin(), in_order.end(), 0);
  Floats angles = Floats::random(keys.rows, heads.size, 3);
  device->rotate_and_cache(heads, angles.view(), {keys.view().column_range({}), keys.view(), keys.view()},
                           in_order.data(), cache);
  Floats queries = Floats::random(sequence.token_count, heads.query_count * heads.size, 2);
  Floats output(queries.rows, queries.cols);
  for ([[maybe_unused]] auto iteration : state) {
    device->attend_cached(heads, 0, {&sequence, 1, in_order.data()}, cache, queries.view(), output.view());
  }
  report(state, pages.size(), 4 * queries.rows * queries.cols * (keys.rows - ((queries.rows - 1) / 2)));
}

// A vision encoder's 16 heads.
void vision_attention(benchmark::State& state, const cpu::Kernels& kernels) {
  const std::unique_ptr<Device> device = make_cpu_device({.threads = thread_count()}, kernels);
  const Heads heads = {.query_count = 16, .kv_count = 16, .size = state.range(1), .score_scale = 0.125F};
  Floats input = Floats::random(state.range(0), heads.query_count * heads.size, 1);
  Floats output(input.rows, input.cols);
  for ([[maybe_unused]] auto iteration : state) {
    device->attend(heads, 1, input.view(), input.view(), input.view(), output.view());
  }
  report(state, 4 * input.rows * input.cols * int64_t{sizeof(float)},
         4 * input.rows * input.rows * input.cols);
}

void run(Job& job, const std::vector<std::string>& words) {
  if (!words.empty()) fail("kernel-bench takes only Google Benchmark's flags, not {}", words.front());
  const Storage nested = {.quantization = Quantization{.nested = true}};
  const std::vector<LinearCase> cases = {
      {"nf4_nested", nested, Precision::fast, 8192, 8192, {1, 2, 4, 5, 8, 12, 16, 32, 128, 256}},
      {"nf4_nested", nested, Precision::fast, 8192, 29568, {1, 8, 16, 64, 128}},
      {"nf4_nested", nested, Precision::fast, 1536, 2048, {1, 2, 3, 4, 16}},
      {"nf4_nested", nested, Precision::fast, 2048, 768, {1, 2, 16}},
      {"nf4_nested_exact", nested, Precision::fast, 8192, 29568, {1, 16, 128}, 256},
      {"nf4", {.quantization = Quantization()}, Precision::fast, 8192, 8192, {1}},
      {"nf4", {.quantization = Quantization()}, Precision::fast, 3072, 576, {1, 128}},
      {"int4_g128",
       testing::grouped(CodeType::int4, 128, DType::f16, /*has_zero_points=*/true),
       Precision::fast,
       8192,
       8192,
       {1, 2, 4, 16, 256}},
      {"int4_g32", testing::grouped(CodeType::int4, 32, DType::f16), Precision::fast, 8192, 8192, {1, 256}},
      {"int8_g128",
       testing::grouped(CodeType::int8, 128, DType::f16, /*has_zero_points=*/true),
       Precision::fast,
       8192,
       8192,
       {1, 4, 8, 12, 16, 256}},
      {"fp8_channel",
       testing::grouped(CodeType::e4m3, kWholeRow, DType::f32),
       Precision::fast,
       8192,
       8192,
       {1, 4, 256}},
      {"fp8_block", testing::grouped(CodeType::e4m3, 128, DType::f32), Precision::fast, 8192, 8192, {1}},
      {"nf4_in_f32", nested, Precision::f32, 8192, 8192, {1, 128}},
      {"bf16", {DType::bf16}, Precision::fast, 4096, 4096, {1, 4, 6, 8, 16, 128}},
      {"f16", {DType::f16}, Precision::fast, 4096, 1024, {1, 577}},
      {"f16_in_f32", {DType::f16}, Precision::f32, 4096, 1024, {577}}};
  add("read_memory", read_memory);
  for (const cpu::Kernels& kernels : cpu::all_vector_kernels()) {
    for (const LinearCase& shape : cases) {
      auto* added =
          add(fmt::format("{}/{}/{}x{}", kernels.instruction_set, shape.name, shape.outputs, shape.inputs),
              linear, kernels, shape);
      for (const int64_t tokens : shape.token_counts) added->ArgName("tokens")->Arg(tokens);
    }
    add(kernels.instruction_set + "/attention", cached_attention, kernels)
        ->ArgNames({"tokens", "context"})
        ->Args({1, 4096})
        ->Args({256, 2048});
    add(kernels.instruction_set + "/vision_attention", vision_attention, kernels)
        ->ArgNames({"patches", "head"})
        ->Args({577, 64})    // a crop of Molmo's
        ->Args({4900, 72});  // a page of PaddleOCR-VL's
  }
  run_benchmarks(job);
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) { return shoal::bench::run_program(argc, argv, shoal::bench::run); }
