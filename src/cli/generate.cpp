#include <fmt/format.h>

#include <memory>

#include "checkpoint/fingerprint.h"
#include "checkpoint/quantize.h"
#include "cli/commands.h"
#include "cli/rank_stats.h"
#include "cli/request_file.h"
#include "core/digest.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/request_json.h"
#include "engine/session.h"

namespace shoal::cli {
namespace {

template <typename T>
std::string spelled(const std::optional<T>& value) {
  return value ? fmt::to_string(*value) : "";
}

// The layout is not part of it, so a run can go on with other ranks.
ResultFile::Origin origin_of(const Generate& command, const Checkpoint& checkpoint) {
  const EngineOptions& engine = command.engine;
  const auto& [max_tokens, temperature, top_p, top_k, penalty, seed, stop, ignore_eos, raw, top_logprobs,
               prompt_logprobs, return_prompt_ids] = command.generation;
  const std::string settings = fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}", spelled(max_tokens), spelled(temperature),
      spelled(top_p), spelled(top_k), spelled(penalty), spelled(seed), ignore_eos, raw, top_logprobs,
      prompt_logprobs, return_prompt_ids, engine.quantize ? name_of(*engine.quantize) : "",
      engine.precision == Precision::f32, spelled(engine.max_crops), spelled(engine.tokenizer),
      fmt::join(stop, std::string_view("\0", 1)));
  return {{"input", digest_of_file(command.input)},
          {"model", digest_of(engine.model + digest_of(take_fingerprint(checkpoint, {})))},
          {"settings", digest_of(settings)}};
}

void log_summary(const Result& result, double first_token_seconds, double total_seconds) {
  for (const Point& point : result.points) log_info("point at x {:.1f}, y {:.1f} pixels", point.x, point.y);
  const int64_t count = std::ssize(result.token_ids);
  const double decode_rate = static_cast<double>(count - 1) / (total_seconds - first_token_seconds);
  log_info("{} in {:.2f} s ({:.1f} tok/s); {} generated{}{}", counted(result.prompt_tokens, "prompt token"),
           first_token_seconds, static_cast<double>(result.prompt_tokens) / first_token_seconds, count,
           count > 1 ? fmt::format(" ({:.1f} tok/s)", decode_rate) : "",
           result.finish_reason == FinishReason::length ? ", cut at the length limit" : "");
}

// Returns whether there is an answer.
bool stream_answer(const Job& job, PreparedRequest request, bool as_json, Coordinator& coordinator,
                   const File& output) {
  const Stopwatch clock;
  double first_token_seconds = 0;
  const auto on_token = [&](std::string_view text) {
    if (first_token_seconds == 0) first_token_seconds = clock.seconds();
    if (!as_json) output.write(text);
  };
  Result result;
  coordinator.submit(std::move(request), {on_token, [&](Result finished) { result = std::move(finished); }});
  while (!coordinator.is_idle() && !job.is_drain_overdue()) coordinator.advance();
  if (!coordinator.is_idle()) {
    if (!as_json) output.write("\n");
    return false;
  }
  const double total_seconds = clock.seconds();
  output.write(as_json ? write_result("0", result) + "\n" : "\n");
  if (result.error) {
    log_line(LogLevel::error, *result.error);
    return false;
  }
  log_summary(result, first_token_seconds, total_seconds);
  return true;
}

// Returns whether all requests succeeded.
bool run_file(const Job& job, RequestFile& requests, const Frontend& frontend, Coordinator& coordinator,
              ResultFile& output) {
  if (output.resumed() > 0) {
    log_info("resuming after {}, of which {} failed", counted(output.resumed(), "result"),
             output.resumed_failures());
  }
  const Stopwatch clock;
  const RequestFile::Totals totals = requests.run(job, frontend, coordinator, output);
  log_info("{} in {:.2f} s, {} failed; {} prompt and {} generated tokens",
           counted(totals.requests, "request"), clock.seconds(), totals.failed, totals.prompt_tokens,
           totals.generated_tokens);
  return totals.failed + output.resumed_failures() == 0;
}

}  // namespace

int Generate::run(Job& job) const {
  job.on_rank_zero([&] {
    if (!prompt && input.empty()) {
      fail("generate needs --prompt TEXT or --input FILE; see `shoal generate --help`");
    }
    validate(generation);
  });
  EngineOptions options = engine;
  options.optimize = engine.optimize.value_or(prompt ? Objective::latency : Objective::throughput);
  Session session(job, options);

  std::unique_ptr<PreparedRequest> lone_request;
  std::unique_ptr<RequestFile> requests;
  std::unique_ptr<ResultFile> results;
  job.on_rank_zero([&] {
    if (prompt) {
      lone_request = std::make_unique<PreparedRequest>(
          session.frontend().prepare({.prompt = prompt, .images = images, .options = generation}));
    } else {
      requests = std::make_unique<RequestFile>(input, generation);
    }
    results =
        std::make_unique<ResultFile>(output, input, [&] { return origin_of(*this, session.checkpoint()); });
  });

  // Only a result line can show what these flags ask for.
  const bool as_json =
      json || generation.top_logprobs > 0 || generation.prompt_logprobs || generation.return_prompt_ids;
  bool has_succeeded = true;
  session.run([&](Coordinator& coordinator) {
    job.wait_for_drains();
    results->begin();
    has_succeeded = prompt
                        ? stream_answer(job, std::move(*lone_request), as_json, coordinator, results->file())
                        : run_file(job, *requests, session.frontend(), coordinator, *results);
    const bool is_drained = job.is_draining();
    results->close(/*is_complete=*/!is_drained);
    if (is_drained) {
      throw Interruption("stopped by SIGUSR1, keeping what was finished; run the same command again");
    }
  });
  if (rank_stats) write_rank_stats(job, session, *rank_stats);
  return job.all_gather(has_succeeded ? 0 : kExitItemsFailed).front();
}

}  // namespace shoal::cli
