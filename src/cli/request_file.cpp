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

RequestFile::Totals RequestFile::run(const Frontend& frontend, Coordinator& coordinator, const File& output) {
  int64_t written = 0;
  while (!reader_.is_at_end() || !coordinator.is_idle()) {
    // A program on the other end of a pipe may wait for a result before it sends the next line.
    const std::optional<LineReader::Line> line =
        coordinator.wants_requests() ? reader_.next(/*may_wait=*/coordinator.is_idle()) : std::nullopt;
    if (line) {
      start(*line, frontend, coordinator);
    } else if (!coordinator.is_idle()) {
      coordinator.advance();
    }
    for (; unwritten_.contains(written); ++written) output.write(unwritten_.extract(written).mapped());
  }
  return totals_;
}

void RequestFile::start(const LineReader::Line& line, const Frontend& frontend, Coordinator& coordinator) {
  const int64_t index = totals_.requests++;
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
    const auto on_result = [=, this](Result result) {
      if (result.error) result.error = place + ": " + *result.error;
      record(index, id, result);
    };
    coordinator.submit(blaming(place, [&] { return frontend.prepare(request); }), {.on_result = on_result});
  } catch (const InputError& error) {
    record(index, id, {.error = error.what()});
  }
}

void RequestFile::record(int64_t index, const std::string& id, const Result& result) {
  if (result.error) {
    ++totals_.failed;
    log_warning("{}", *result.error);
  }
  totals_.prompt_tokens += result.prompt_tokens;
  totals_.generated_tokens += std::ssize(result.token_ids);
  unwritten_[index] = write_result(id, result) + "\n";
}

}  // namespace shoal::cli
