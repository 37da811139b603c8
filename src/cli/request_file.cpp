#include "cli/request_file.h"

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/request_json.h"

namespace shoal::cli {

RequestFile::RequestFile(const std::string& input, GenerationOptions defaults)
    : reader_(input == "-" ? File::standard_input() : File::open(input)),
      folder_(Path(input).parent_path()),
      defaults_(std::move(defaults)) {}

RequestFile::Totals RequestFile::run(const Job& job, const Frontend& frontend, Coordinator& coordinator,
                                     ResultFile& output) {
  const auto takes_more = [&] { return !reader_.is_at_end() && !job.is_draining(); };
  while ((takes_more() || !coordinator.is_idle()) && !job.is_drain_overdue()) {
    // A program on the other end of a pipe may wait for a result before it sends the next line.
    const std::chrono::milliseconds patience(coordinator.is_idle() ? 200 : 0);
    const std::optional<LineReader::Line> line =
        takes_more() && coordinator.wants_requests() ? reader_.next(patience) : std::nullopt;
    if (line) {
      start(*line, frontend, coordinator, output);
    } else if (!coordinator.is_idle()) {
      coordinator.advance();
    }
  }
  return totals_;
}

void RequestFile::start(const LineReader::Line& line, const Frontend& frontend, Coordinator& coordinator,
                        ResultFile& output) {
  const int64_t index = next_index_++;
  if (output.has(index)) return;
  const std::string place = fmt::format("{} line {}", reader_.name(), line.number);
  std::string id = std::to_string(index);
  try {
    if (line.is_too_long) {
      fail("{}: longer than the limit of {}", place, format_bytes(LineReader::kMaxLineBytes));
    }
    const JsonObject object = JsonObject::parse(line.text, place);
    id = read_request_id(object, id);
    for (const std::string& key : unknown_request_keys(object)) {
      if (reported_keys_.insert(key).second) log_warning("{}: ignoring the unknown key '{}'", place, key);
    }
    const Request request = read_request(object, defaults_, folder_);
    const auto on_result = [=, this, &output](Result result) {
      if (result.error) result.error = place + ": " + *result.error;
      output.add(index, record(id, result));
    };
    coordinator.submit(blaming(place, [&] { return frontend.prepare(request); }), {.on_result = on_result});
  } catch (const InputError& error) {
    output.add(index, record(id, {.error = error.what()}));
  }
}

std::string RequestFile::record(const std::string& id, const Result& result) {
  ++totals_.requests;
  if (result.error) {
    ++totals_.failed;
    log_warning("{}", *result.error);
  }
  totals_.prompt_tokens += result.prompt_tokens;
  totals_.generated_tokens += std::ssize(result.token_ids);
  return write_result(id, result);
}

}  // namespace shoal::cli
