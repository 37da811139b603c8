#include "device/check/self_check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "device/cpu/cpu_device.h"

namespace shoal::check {
namespace {

struct PathWords {
  const char* name;
  const char* instead;
};

// In the order of FastPath.
constexpr std::array<PathWords, kFastPathCount> kPathWords = {{
    {"dependent launch", "kernels start in turn"},
    {"the pipelined multiply_few", "the plain one takes its place"},
    {"a tuned variant", "the default ones take their place"},
    {"the fused gate", "gates get a kernel of their own"},
    {"the fused rotation", "rotations get a kernel of their own"},
    {"cuBLASLt", "biases get a kernel of their own"},
    {"multiply_experts", "plain_experts takes its place"},
    {"multiply_many", "the other matrix multiplications take its place"},
    {"multiply_vector", "multiply_few takes its place"},
    {"multiply_few", "weights are dequantized first"},
    {"flash_attention", "plain_attention takes its place"},
    {"a kernel with 16-byte accesses", "values move singly"},
    {"cuBLAS", "Shoal's own kernels take its place"},
    {"a CUDA graph", "steps run eagerly"},
}};

std::optional<std::string> compare(const Readings& actual, const Readings& expected) {
  if (actual.has_overrun) return "it wrote outside its output";
  expect(actual.values.size() == expected.values.size(), "as many values as are expected");
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const float ours = actual.values[i];
    const float theirs = expected.values[i];
    // A checkpoint's own NaNs and infinities are not the GPU's fault.
    if (std::abs(ours - theirs) <= expected.tolerances[i] || ours == theirs || std::isnan(theirs) ||
        !std::isfinite(expected.tolerances[i])) {
      continue;
    }
    return fmt::format("value {} is {:.6g} for {:.6g}", i, ours, theirs);
  }
  return std::nullopt;
}

bool have_same_bits(const Readings& a, const Readings& b) {
  return a.has_overrun == b.has_overrun &&
         (a.values.empty() ||
          std::memcmp(a.values.data(), b.values.data(), a.values.size() * sizeof(float)) == 0);
}

std::optional<FastPath> most_special_of(const FastPaths& paths) {
  for (size_t i = 0; i < kFastPathCount; ++i) {
    if (paths.has(static_cast<FastPath>(i))) return static_cast<FastPath>(i);
  }
  return std::nullopt;
}

// Bans more paths while it lives.
class Avoidance {
 public:
  Avoidance(FastPaths& banned, const FastPaths& more) : banned_(banned), before_(banned) { banned.add(more); }
  Avoidance(const Avoidance&) = delete;
  Avoidance& operator=(const Avoidance&) = delete;
  ~Avoidance() { banned_ = before_; }

 private:
  FastPaths& banned_;
  FastPaths before_;
};

}  // namespace

std::string describe_fallback(FastPath path, const std::string& where) {
  const PathWords& words = kPathWords.at(static_cast<size_t>(path));
  return fmt::format("{} failed in {}, so {}", words.name, where, words.instead);
}

SelfCheck::SelfCheck(GpuDevice& gpu, std::vector<Probe> probes)
    : gpu_(gpu),
      probes_(std::move(probes)),
      oracle_(make_cpu_device({Precision::f32})),
      on_oracle_(Harness::of_oracle(*oracle_)) {}

Readings SelfCheck::run_on_gpu(const Probe& probe, Harness::Mode mode) {
  if (harness_ == nullptr) harness_ = std::make_unique<Harness>(gpu_);
  const Avoidance avoidance(gpu_.choices().banned, probe.avoided);
  harness_->begin(mode);
  probe.run(*harness_);
  return std::move(harness_->readings());
}

Readings SelfCheck::expect_of(const Probe& probe) {
  if (probe.expected) return probe.expected();
  on_oracle_.begin(Harness::Mode::eager);
  probe.run(on_oracle_);
  return std::move(on_oracle_.readings());
}

std::optional<std::string> SelfCheck::find_fault(const Probe& probe) {
  const Readings expected = expect_of(probe);
  gpu_.take_used_paths();
  std::optional<std::string> fault;
  used_paths_ = {};
  try {
    const Readings first = run_on_gpu(probe, Harness::Mode::eager);
    used_paths_ = gpu_.take_used_paths();
    fault = compare(first, expected);
    for (const Harness::Mode mode : {Harness::Mode::eager, Harness::Mode::graph}) {
      if (fault || (mode == Harness::Mode::graph && !gpu_.captures_graphs())) break;
      const Readings again = run_on_gpu(probe, mode);
      if (have_same_bits(again, first)) continue;
      // cuBLAS may pick another algorithm in a graph.
      fault =
          used_paths_.has(FastPath::cublas) ? compare(again, expected) : "its results change from run to run";
    }
  } catch (const std::logic_error& refused_launch) {
    fault = refused_launch.what();
  }
  used_paths_.add(gpu_.take_used_paths());
  if (!fault) return fault;
  std::string where = fmt::format("the {} ({})", probe.name, *fault);
  try {
    gpu_.reset();
  } catch (const std::logic_error&) {
    throw GpuCrash(fmt::format("self-check failed in {}, and the GPU cannot go on", where));
  }
  return where;
}

double SelfCheck::time(const Probe& probe) {
  run_on_gpu(probe, Harness::Mode::timed);
  return harness_->seconds();
}

bool SelfCheck::mend(const Probe& probe) {
  const std::optional<std::string> first_fault = find_fault(probe);
  if (!first_fault) return false;
  FastPaths& banned = gpu_.choices().banned;
  std::vector<FastPath> suspects;
  for (std::optional<std::string> fault = first_fault; fault; fault = find_fault(probe)) {
    const std::optional<FastPath> suspect = most_special_of(used_paths_);
    if (!suspect) {
      fail("self-check failed in {}, and there is no plainer kernel; --device cpu needs none", *fault);
    }
    banned.set(suspects.emplace_back(*suspect));
  }
  // Only the last is known to be needed.
  for (const FastPath suspect : suspects) {
    if (suspect != suspects.back()) {
      banned.set(suspect, false);
      if (!find_fault(probe)) continue;
      banned.set(suspect);
    }
    fallbacks_.push_back(describe_fallback(suspect, *first_fault));
  }
  return true;
}

void SelfCheck::run() {
  // After a ban, the probes that have passed may take other kernels.
  for (size_t next = 0; next < probes_.size();) next = mend(probes_[next]) ? 0 : next + 1;
  release();
}

void SelfCheck::sample() {
  const Probe& probe = probes_[probes_.size() - 1 - (samples_++ % probes_.size())];
  std::optional<std::string> fault;
  try {
    fault = compare(run_on_gpu(probe, Harness::Mode::eager), expect_of(probe));
  } catch (const InputError&) {
    fault.reset();  // NCCL has taken the spare memory, which is no reason to stop
  }
  release();
  if (fault) {
    throw Interruption(fmt::format(
        "self-check failed during the run, in the {} ({}); distrust this GPU's results", probe.name, *fault));
  }
}

}  // namespace shoal::check
