#include "shoal/engine.h"

#include <exception>
#include <optional>

#include "apps/runs/runner.h"
#include "base/error.h"
#include "engine/option_limits.h"
#include "models/cogwam/policy.h"
#include "models/shared/grid_images.h"

namespace shoal {
namespace {

using Prepare = std::function<PreparedRequest(const Request&)>;

// On the command line, the flags' own ranges see to this.
void check_ranges(const EngineOptions& options) {
  const auto check = [](std::string_view name, std::optional<int64_t> value, int64_t least, int64_t most) {
    if (value && (*value < least || *value > most)) {
      fail("{} must be from {} to {}, not {}", name, least, most, *value);
    }
  };
  check("threads", options.threads, 1, kMaxThreads);
  check("speculate", options.speculate, 0, kMaxDraftTokens);
  check("tp", options.tp, 1, kMaxRanks);
  check("pp", options.pp, 1, kMaxRanks);
  check("dp", options.dp, 1, kMaxRanks);
  check("max_model_len", options.max_model_len, 2, kMaxContext);
  check("kv_cache_tokens", options.kv_cache_tokens, 2, kMaxContext);
  check("max_num_seqs", options.max_num_seqs, 1, kMaxBatch);
  check("max_num_batched_tokens", options.max_num_batched_tokens, 1, kMaxBatch);
  check("max_crops", options.max_crops, 1, kMaxBatch);
  check("min_pixels", options.min_pixels, 1, kMaxGridPixels);
  check("max_pixels", options.max_pixels, 1, kMaxGridPixels);
  check("max_request_pixels", options.max_request_pixels, 1, kMaxGridPixels);
  const double part = options.gpu_memory_utilization;
  const bool is_within = part >= kLeastGpuMemoryPart && part <= 1;
  if (!is_within) fail("gpu_memory_utilization must be from {} to 1, not {}", kLeastGpuMemoryPart, part);
}

class RequestList final : public Batch {
 public:
  RequestList(const std::vector<Request>& requests, Prepare prepare)
      : requests_(requests), prepare_(std::move(prepare)), results_(requests.size()) {}

  std::vector<Result> take_results() { return std::move(results_); }

  std::optional<BatchItem> next(std::chrono::milliseconds /*patience*/) override {
    if (is_at_end()) return std::nullopt;
    const size_t index = started_++;
    const auto prepare = [this, index] {
      std::vector<PreparedRequest> one;
      one.push_back(prepare_(requests_[index]));
      return one;
    };
    const auto finish = [this, index](Outcome outcome) {
      results_[index] = outcome.error ? Result{.error = outcome.error} : std::move(outcome.results.front());
      return !outcome.error;
    };
    return BatchItem{prepare, finish};
  }
  bool is_at_end() const override { return started_ == requests_.size(); }
  void save() override {}

 private:
  const std::vector<Request>& requests_;
  Prepare prepare_;
  std::vector<Result> results_;
  size_t started_ = 0;
};

class RunningEngine final : public Engine {
 public:
  RunningEngine(Job& job, const Session& session, Coordinator& coordinator)
      : job_(job), session_(session), coordinator_(coordinator) {
    if (session.model().is_policy) policy_.emplace(session);
  }

  using Engine::generate;
  Result generate(const Request& request, const TextCallback& on_text) override {
    PreparedRequest prepared;
    try {
      prepared = prepare(request);
    } catch (const InputError& error) {
      return {.error = error.what()};
    }
    Result result;
    std::string unshown;
    const int64_t ticket = coordinator_.submit(
        std::move(prepared), {[&](std::string_view text, const Result& /*so_far*/) { unshown += text; },
                              [&](Result finished) { result = std::move(finished); }});
    try {
      while (!coordinator_.is_idle()) {
        coordinator_.advance();
        if (on_text && !unshown.empty()) on_text(std::exchange(unshown, {}));
      }
    } catch (...) {
      // The program may go on after its callback has thrown.
      coordinator_.cancel(ticket);
      coordinator_.finish();
      throw;
    }
    return result;
  }

  std::vector<Result> generate_all(const std::vector<Request>& requests) override {
    RequestList list(requests, [this](const Request& request) { return prepare(request); });
    Progress progress(std::ssize(requests), 0, /*may_draw=*/false);
    if (!run_batch(list, job_, session_.plan(), coordinator_, progress).is_complete) {
      throw Interruption("stopped by SIGUSR1");
    }
    return list.take_results();
  }

 private:
  PreparedRequest prepare(const Request& request) const {
    if (policy_ && !request.observation) fail("a robot's policy needs a request with an observation");
    return policy_ ? policy_->prepare(request) : session_.frontend().prepare(request);
  }

  Job& job_;
  const Session& session_;
  Coordinator& coordinator_;
  std::optional<policy::Policy> policy_;
};

}  // namespace

int Engine::run(const EngineOptions& options, const std::function<void(Engine&)>& program) {
  std::exception_ptr thrown;
  const int exit_code = Job::run([&](Job& job) {
    job.together([&] { check_ranges(options); });
    Session session(job, options);
    session.run([&](Coordinator& coordinator) {
      RunningEngine engine(job, session, coordinator);
      try {
        program(engine);
      } catch (...) {
        thrown = std::current_exception();
      }
    });
    return job.all_gather(thrown ? kExitItemsFailed : 0).front();
  });
  if (thrown) std::rethrow_exception(thrown);
  return exit_code;
}

}  // namespace shoal
