#include "engine/gpu_proof.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "base/environment.h"
#include "base/log.h"
#include "base/stall.h"
#include "base/units.h"
#include "cluster/link_trial.h"
#include "device/check/sampling_probes.h"

namespace shoal {
namespace {

constexpr double kMaxTuningSeconds = 10;
constexpr int64_t kStepsPerSample = 4096;

// cuBLAS and NCCL may add in another order in a graph, and the layers amplify that. A kernel that runs out of
// turn does far more.
bool are_close(const std::vector<float>& outputs, const std::vector<float>& reference) {
  constexpr double kMaxRelativeError = 0.1;
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!std::isfinite(reference[i])) continue;
    errors += std::pow(double{outputs[i]} - reference[i], 2);
    squares += std::pow(reference[i], 2);
  }
  return std::sqrt(errors) <= kMaxRelativeError * std::sqrt(squares);
}

}  // namespace

GpuProof::GpuProof(Job& job, const Hardware& hardware, GpuDevice& gpu, const RankGroups& groups,
                   int64_t hidden_size)
    : job_(job),
      hardware_(hardware),
      gpu_(gpu),
      catalog_(hardware.threads),
      has_links_(groups.tensor->size() * groups.pipeline->size() > 1) {
  check_groups(job, hardware, gpu, *groups.tensor, *groups.pipeline, hidden_size);
}

void GpuProof::note(const Matrix& matrix, const Weight& weight) {
  const Stopwatch clock;
  catalog_.note(matrix, weight);
  seconds_ += clock.seconds();
}

void GpuProof::check_kernels(const RankWorkers& workers) {
  job_.together([&] {
    const ExpectProgress checking("checking the GPU's kernels");
    const Stopwatch clock;
    check::Survey survey(gpu_, catalog_);
    for (Worker* worker : workers.all()) {
      worker->rehearse_on(survey);
      const Sampler* sampler = worker->sampler();
      if (sampler == nullptr || sampler->logits(1).empty()) continue;
      for (check::Probe& probe : check::sampling_probes(sampler->logits(1).cols, sampler->segment())) {
        survey.add(std::move(probe));
      }
    }
    check_ = std::make_unique<check::SelfCheck>(gpu_, survey.probes());
    check::Tuner tuner(gpu_, gpu_.is_reproducible() ? std::vector<check::Knob>() : knobs_of(survey, gpu_),
                       user_cache_folder() / "shoal/tuning");
    check_->run();
    seconds_ += clock.seconds();

    // Otherwise the times would be those of a fallback, or of another rank's work.
    const bool can_time = gpu_.captures_graphs() && gpu_.choices().banned.empty() &&
                          count_users(hardware_.gpus, hardware_.gpus[job_.rank()]) == 1;
    const Stopwatch tuning;
    if (const int64_t count = can_time ? tuner.tune(*check_, kMaxTuningSeconds) : 0; count > 0) {
      check_->run();
      if (job_.rank() == 0) {
        log_info("tuned {} in {:.1f} s; the results are kept in {}", counted(count, "kernel choice"),
                 tuning.seconds(), tuner.file().string());
      }
    }
    report_ = {check_->fallbacks(), tuner.table()};
    // One broken kernel fails at every size.
    if (!tuner.faults().empty()) {
      report_.fallbacks.push_back(
          tuner.faults().front() +
          (tuner.faults().size() > 1 ? fmt::format(", nor are {} more", tuner.faults().size() - 1) : ""));
    }
  });
}

bool GpuProof::any_rank(bool holds) { return std::ranges::max(job_.all_gather(holds ? 1 : 0)) == 1; }

bool GpuProof::do_steps_agree(Worker& worker) {
  const bool launches_early = std::exchange(gpu_.choices().launches_early, false);
  const std::vector<float> reference = worker.run_trial_steps(/*may_use_graphs=*/false);
  gpu_.choices().launches_early = launches_early;
  // A graph is captured at its second use.
  const bool is_eager_right = are_close(worker.run_trial_steps(/*may_use_graphs=*/true), reference);
  const bool is_captured_right = are_close(worker.run_trial_steps(/*may_use_graphs=*/true), reference);
  return is_eager_right && is_captured_right;
}

bool GpuProof::do_all_steps_agree(const RankWorkers& workers) {
  bool agree = true;
  for (Worker* worker : workers.all()) agree = do_steps_agree(*worker) && agree;
  job_.wait_for_all();
  return !any_rank(!agree);
}

void GpuProof::give_up(FastPath path) {
  gpu_.choices().banned.set(path);
  gpu_.reset();
  if (job_.rank() == 0) {
    report_.fallbacks.push_back(
        check::describe_fallback(path, "a whole step (its outputs differ from an eager one's)"));
  }
}

void GpuProof::check_steps(const RankWorkers& workers) {
  const Stopwatch clock;
  KernelChoices& choices = gpu_.choices();
  // A graph pads its step, so all ranks must agree on it.
  choices.banned.set(FastPath::cuda_graphs, any_rank(choices.banned.has(FastPath::cuda_graphs)));
  while (!do_all_steps_agree(workers)) {
    if (any_rank(choices.launches_early && !choices.banned.has(FastPath::dependent_launch))) {
      give_up(FastPath::dependent_launch);
    } else if (gpu_.captures_graphs()) {
      give_up(FastPath::cuda_graphs);
    } else {
      job_.together_or_abort(
          [] {
            fail(
                "self-check failed: a whole step gives other outputs each time it runs; --device cpu needs "
                "no GPU");
          },
          [&] { hardware_.gpu->abort(); });
    }
  }
  seconds_ += clock.seconds();
}

KernelReport GpuProof::conclude() {
  const std::vector<std::string> by_rank =
      job_.all_gather_text(fmt::to_string(fmt::join(report_.fallbacks, "\n")));
  report_.fallbacks.clear();
  for (int rank = 0; rank < job_.size(); ++rank) {
    std::istringstream lines(by_rank[rank]);
    for (std::string line; std::getline(lines, line);) {
      report_.fallbacks.push_back(
          fmt::format("self-check: {}{}", job_.size() > 1 ? job_.name_of(rank) + ": " : "", line));
    }
  }
  if (job_.rank() != 0) return report_;
  for (const std::string& line : report_.fallbacks) log_warning("{}", line);
  log_info("self-check passed{} in {:.1f} s: {}{} and a whole step",
           report_.fallbacks.empty() ? "" : " with " + counted(std::ssize(report_.fallbacks), "fallback"),
           seconds_, counted(check_->probe_count(), "kernel case"), has_links_ ? ", the links" : "");
  return report_;
}

void GpuProof::after_step() {
  if (++steps_ % kStepsPerSample == 0) check_->sample();
}

}  // namespace shoal
