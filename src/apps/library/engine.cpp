#include "shoal/engine.h"

#include <exception>
#include <optional>

#include "apps/runs/runner.h"
#include "base/error.h"

namespace shoal {
namespace {

class RequestList final : public Batch {
 public:
  RequestList(const std::vector<Request>& requests, const Frontend& frontend)
      : requests_(requests), frontend_(frontend), results_(requests.size()) {}

  std::vector<Result> take_results() { return std::move(results_); }

  std::optional<BatchItem> next(std::chrono::milliseconds /*patience*/) override {
    if (is_at_end()) return std::nullopt;
    const size_t index = started_++;
    const auto prepare = [this, index] {
      std::vector<PreparedRequest> one;
      one.push_back(frontend_.prepare(requests_[index]));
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
  const Frontend& frontend_;
  std::vector<Result> results_;
  size_t started_ = 0;
};

class RunningEngine final : public Engine {
 public:
  RunningEngine(Job& job, const Session& session, Coordinator& coordinator)
      : job_(job), session_(session), coordinator_(coordinator) {}

  using Engine::generate;
  Result generate(const Request& request, const TextCallback& on_text) override {
    PreparedRequest prepared;
    try {
      prepared = session_.frontend().prepare(request);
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
    RequestList list(requests, session_.frontend());
    Progress progress(std::ssize(requests), 0, /*may_draw=*/false);
    if (!run_batch(list, job_, session_.plan(), coordinator_, progress).is_complete) {
      throw Interruption("stopped by SIGUSR1");
    }
    return list.take_results();
  }

 private:
  Job& job_;
  const Session& session_;
  Coordinator& coordinator_;
};

}  // namespace

int Engine::run(const EngineOptions& options, const std::function<void(Engine&)>& program) {
  std::exception_ptr thrown;
  const int exit_code = Job::run([&](Job& job) {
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
