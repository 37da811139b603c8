#include <memory>

#include "cli/commands.h"
#include "cli/request_file.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/request_json.h"
#include "engine/session.h"

namespace shoal::cli {
namespace {

// Opened before the load, so that a bad path shows at once, but emptied only after it.
class Output {
 public:
  explicit Output(const Generate& command)
      : is_named_(command.output != "-"),
        file_(is_named_ ? File::open_for_writing(command.output) : File::standard_output()) {
    std::error_code absent;
    if (is_named_ && std::filesystem::equivalent(command.input, command.output, absent)) {
      fail("{}: is both --input and --output, and would be overwritten", command.output);
    }
  }

  template <typename Write>
  void fill(Write write) {
    if (is_named_) file_.truncate();
    write(file_);
    file_.close();
  }

 private:
  bool is_named_;
  File file_;
};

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
bool stream_answer(PreparedRequest request, bool as_json, Coordinator& coordinator, const File& output) {
  const Stopwatch clock;
  double first_token_seconds = 0;
  const auto on_token = [&](std::string_view text) {
    if (first_token_seconds == 0) first_token_seconds = clock.seconds();
    if (!as_json) output.write(text);
  };
  Result result;
  coordinator.submit(std::move(request), {on_token, [&](Result finished) { result = std::move(finished); }});
  coordinator.finish();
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
bool run_file(RequestFile& requests, const Frontend& frontend, Coordinator& coordinator, const File& output) {
  const Stopwatch clock;
  const RequestFile::Totals totals = requests.run(frontend, coordinator, output);
  log_info("{} in {:.2f} s, {} failed; {} prompt and {} generated tokens",
           counted(totals.requests, "request"), clock.seconds(), totals.failed, totals.prompt_tokens,
           totals.generated_tokens);
  return totals.failed == 0;
}

}  // namespace

int Generate::run(Job& job) const {
  job.on_rank_zero([&] {
    if (!prompt && input.empty()) {
      fail("generate needs --prompt TEXT or --input FILE; see `shoal generate --help`");
    }
    validate(generation);
  });
  Session session(job, engine);

  std::unique_ptr<PreparedRequest> lone_request;
  std::unique_ptr<RequestFile> requests;
  std::unique_ptr<Output> destination;
  job.on_rank_zero([&] {
    if (prompt) {
      lone_request = std::make_unique<PreparedRequest>(
          session.frontend().prepare({.prompt = prompt, .images = images, .options = generation}));
    } else {
      requests = std::make_unique<RequestFile>(input, generation);
    }
    destination = std::make_unique<Output>(*this);
  });

  // Only a result line can show what these flags ask for.
  const bool as_json =
      json || generation.top_logprobs > 0 || generation.prompt_logprobs || generation.return_prompt_ids;
  bool has_succeeded = true;
  session.run([&](Coordinator& coordinator) {
    destination->fill([&](const File& file) {
      has_succeeded = prompt ? stream_answer(std::move(*lone_request), as_json, coordinator, file)
                             : run_file(*requests, session.frontend(), coordinator, file);
    });
  });
  return job.all_gather(has_succeeded ? 0 : kExitItemsFailed).front();
}

}  // namespace shoal::cli
