#include "cli/result_file.h"

#include <nlohmann/json.hpp>

#include <fstream>

#include "core/error.h"
#include "core/json.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormatVersion = 1;

}  // namespace

ResultFile::ResultFile(const std::string& output, const std::string& input,
                       const std::function<Origin()>& find_origin)
    : is_named_(output != "-"), file_(is_named_ ? File::open_for_writing(output) : File::standard_output()) {
  std::error_code absent;
  if (!is_named_ || !fs::is_regular_file(output, absent)) return;
  if (fs::equivalent(input, output, absent)) {
    fail("{}: is both --input and --output, and would be overwritten", output);
  }
  state_file_ = fs::canonical(output) += ".resume";
  if (input != "-" && fs::is_regular_file(input, absent)) origin_ = find_origin();
  if (path_exists(*state_file_) && file_.size() > 0) read_earlier_run(output);
}

void ResultFile::read_earlier_run(const Path& output) {
  const JsonObject state = JsonObject::load(state_file_.value_or(Path()));
  if (state.count("format_version") > kFormatVersion) state.reject("format_version", "needs a newer Shoal");
  const JsonObject origin = state.object("origin");
  for (const std::string& name : origin.keys()) {
    if (origin_.contains(name) && origin_.at(name) == origin.required<std::string>(name)) continue;
    fail(
        "{}: holds the results of an unfinished run, which differed in its {}; delete it to start again, or "
        "choose another --output",
        output.string(), name);
  }

  const int64_t end = state.get("bytes_in_turn", file_.size());
  std::ifstream lines(output);
  // A line without its break was cut off by a kill.
  for (std::string line; written_bytes_ < end && std::getline(lines, line) && !lines.eof(); ++written_) {
    blaming(fmt::format("{} line {}", output.string(), written_ + 1), [&] { count_resumed(line); });
    written_bytes_ += std::ssize(line) + 1;
  }
  for (const JsonObject& early : state.list<JsonObject>("out_of_turn")) {
    const auto index = early.required<int64_t>("index");
    if (!has(index)) count_resumed(waiting_[index] = early.required<std::string>("line"));
  }
}

void ResultFile::count_resumed(const std::string& line) {
  ++resumed_;
  if (JsonObject::parse(line, "cannot resume").has("error")) ++resumed_failures_;
}

void ResultFile::begin() {
  if (is_named_) file_.truncate(written_bytes_);
  save_state();
  write_those_in_turn();
}

void ResultFile::add(int64_t index, std::string line) {
  waiting_[index] = std::move(line);
  write_those_in_turn();
}

void ResultFile::write_those_in_turn() {
  for (; waiting_.contains(written_); ++written_) {
    const std::string line = std::move(waiting_.extract(written_).mapped()) + "\n";
    file_.write(line);
    written_bytes_ += std::ssize(line);
  }
}

void ResultFile::close(bool is_complete) {
  file_.sync();
  has_lines_out_of_turn_ = !waiting_.empty();
  if (is_complete) origin_.clear();
  save_state();
  for (const auto& [index, line] : waiting_) file_.write(line + "\n");
  file_.close();
}

void ResultFile::save_state() const {
  if (!state_file_) return;
  if (std::error_code ignored; origin_.empty()) {
    fs::remove(*state_file_, ignored);
    return;
  }
  OrderedJson state = {{"format_version", kFormatVersion}, {"origin", origin_}};
  if (has_lines_out_of_turn_) state["bytes_in_turn"] = written_bytes_;
  for (const auto& [index, line] : waiting_) {
    state["out_of_turn"].push_back({{"index", index}, {"line", line}});
  }
  replace_file(*state_file_, to_text(state, 2) + "\n");
}

}  // namespace shoal::cli
