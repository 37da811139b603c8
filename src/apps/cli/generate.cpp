#include <nlohmann/json.hpp>

#include <array>
#include <memory>

#include "apps/cli/commands.h"
#include "apps/cli/rank_stats.h"
#include "apps/cli/request_batch.h"
#include "apps/cli/result_file.h"
#include "apps/cli/thinking_display.h"
#include "apps/runs/runner.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/result_json.h"

namespace shoal::cli {
namespace {

void log_summary(const Result& result, double first_token_seconds, double total_seconds) {
  constexpr std::array kEndings = {"", ", cut at the length limit", ", cut in a loop", ""};
  for (size_t i = 0; i < result.points.size(); ++i) {
    log_info("point at x {:.1f}, y {:.1f} pixels{}", result.points[i].x, result.points[i].y,
             result.point_images.empty() ? "" : fmt::format(" of image {}", result.point_images[i] + 1));
  }
  const int64_t count = std::ssize(result.token_ids);
  const double decode_rate = static_cast<double>(count - 1) / (total_seconds - first_token_seconds);
  log_info("{} in {:.2f} s ({:.1f} tok/s); {} generated{}{}", counted(result.prompt_tokens, "prompt token"),
           first_token_seconds, static_cast<double>(result.prompt_tokens) / first_token_seconds, count,
           count > 1 ? fmt::format(" ({:.1f} tok/s)", decode_rate) : "",
           kEndings.at(static_cast<size_t>(result.finish_reason)));
}

// Returns whether there is an answer.
bool stream_answer(const Job& job, PreparedRequest request, bool as_json, bool with_logprobs,
                   Coordinator& coordinator, const File& output) {
  const Stopwatch clock;
  double first_token_seconds = 0;
  ThinkingDisplay thinking;
  const auto on_token = [&](std::string_view text, const Result& so_far) {
    if (first_token_seconds == 0) first_token_seconds = clock.seconds();
    if (as_json) return;
    thinking.show(so_far, /*has_ended=*/!text.empty());
    output.write(text);
  };
  Result result;
  coordinator.submit(std::move(request), {on_token, [&](Result finished) { result = std::move(finished); }});
  while (!coordinator.is_idle() && !job.is_drain_overdue()) coordinator.advance();
  if (!coordinator.is_idle()) {
    if (!as_json) output.write("\n");
    return false;
  }
  const double total_seconds = clock.seconds();
  if (!as_json) thinking.show(result, /*has_ended=*/true);
  output.write(as_json ? write_result({"0"}, result_fields({&result, 1}, with_logprobs)) + "\n" : "\n");
  if (result.error) {
    log_line(LogLevel::error, *result.error);
    return false;
  }
  log_summary(result, first_token_seconds, total_seconds);
  return true;
}

// Collective. Returns on rank 0 whether all went well.
bool answer_prompt(const Generate& command, Job& job, Session& session) {
  const GenerationOptions& options = command.generation;
  std::unique_ptr<PreparedRequest> request;
  std::unique_ptr<ResultFile> output;
  job.on_rank_zero([&] {
    request = std::make_unique<PreparedRequest>(
        session.frontend().prepare({.prompt = command.prompt, .images = command.images, .options = options}));
    output = std::make_unique<ResultFile>(command.output, nullptr);
  });
  // Only a result line can show what these flags ask for.
  const bool as_json = command.json || options.logprobs || options.top_logprobs > 0 ||
                       options.prompt_logprobs || options.return_prompt_ids || options.tools;
  bool has_succeeded = true;
  session.run([&](Coordinator& coordinator) {
    job.wait_for_drains();
    output->begin();
    has_succeeded =
        stream_answer(job, std::move(*request), as_json, options.logprobs, coordinator, output->file());
    output->close(0);
    if (!coordinator.is_idle()) throw_drained();
  });
  return has_succeeded;
}

std::unique_ptr<RequestSource> open_source(const Generate& command, const server::ServedModel& batch_model) {
  if (std::error_code absent; command.input == "-" || !std::filesystem::is_directory(command.input, absent)) {
    RequestSource::LineFormat format = RequestSource::LineFormat::of_text(command.generation);
    format.batch_model = &batch_model;
    std::unique_ptr<RequestSource> lines = RequestSource::of_lines(command.input, std::move(format));
    if (command.prompt) {
      fail("{}: is no folder of images, which --prompt with --input needs", command.input);
    }
    return lines;
  }
  if (!command.prompt) {
    fail("{}: is a folder; give --prompt TEXT to ask about each image in it", command.input);
  }
  return RequestSource::of_images(
      command.input, {.prompt = command.prompt, .images = command.images, .options = command.generation});
}

bool answer_input(const Generate& command, Job& job, Session& session) {
  const server::ServerOptions batch_options = {.generation = command.generation};
  std::optional<server::ServedModel> batch_model;
  return answer_lines(command, job, session, [&] {
    LineWork work = {open_source(command, batch_model.emplace(session, batch_options))};
    if (command.prompt) work.settings["prompt"] = *command.prompt;
    return work;
  });
}

}  // namespace

int Generate::run(Job& job) const {
  job.on_rank_zero([&] {
    if (!prompt && input.empty()) {
      fail("generate needs --prompt TEXT or --input FILE; see `shoal generate --help`");
    }
    validate_defaults(generation);
  });
  EngineOptions options = engine;
  options.optimize = engine.optimize.value_or(input.empty() ? Objective::latency : Objective::throughput);
  Session session(job, options);
  job.on_rank_zero([&] {
    if (session.frontend().policy() != nullptr) {
      fail("{}: is a robot's policy; run it with `shoal act`", engine.model);
    }
  });
  const bool has_succeeded =
      input.empty() ? answer_prompt(*this, job, session) : answer_input(*this, job, session);
  if (rank_stats) write_rank_stats(job, session, *rank_stats);
  return job.all_gather(has_succeeded ? 0 : kExitItemsFailed).front();
}

}  // namespace shoal::cli
