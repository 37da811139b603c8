#include "cluster/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/log.h"

namespace shoal {
namespace {

// About 30 MB of text for each rank.
constexpr size_t kMaxMarks = 250'000;

// A stage that receives mostly waits for the one before.
std::string_view category_of(const WorkClock::Activity& activity) {
  constexpr std::array kByState = {"wait", "compute", "collective"};
  const std::string_view name = activity.name;
  if (name == "receive") return "wait";
  if (name == "load" || name == "self-check") return "load";
  return kByState.at(static_cast<size_t>(activity.state));
}

}  // namespace

Trace::Trace(Job& job, const Path& path, std::string role) : job_(job), role_(std::move(role)) {
  job.on_rank_zero([&] { file_ = std::make_unique<File>(File::open_for_writing(path)); });
  // Ranks leave an exchange within a link's latency of each other, which is closer than nodes' clocks agree.
  for (int round = 0; round < 2; ++round) job.all_gather(round);
  origin_ = WorkClock::Clock::now();
  job.clock().keep_marks(kMaxMarks);
}

std::string Trace::own_events(const std::vector<WorkClock::Mark>& marks) const {
  const auto microseconds = [](WorkClock::Clock::duration time) {
    return std::chrono::duration<double, std::micro>(time).count();
  };
  const int rank = job_.rank();
  const std::string track = fmt::format(R"("pid":{},"tid":{})", rank + 1, rank + 1);  // 0 is the kernel's
  std::string text = fmt::format(R"({{"ph":"M","name":"process_name",{},"args":{{"name":{}}}}})", track,
                                 as_json_string(fmt::format("{}: {}", job_.name_of(rank), role_)));
  for (size_t i = 0; i + 1 < marks.size(); ++i) {
    const auto& [time, activity] = marks[i];
    fmt::format_to(
        std::back_inserter(text), R"(,{}{{"ph":"X","name":"{}","cat":"{}",{},"ts":{:.3f},"dur":{:.3f}{}}})",
        '\n', activity.name, category_of(activity), track, microseconds(time - origin_),
        microseconds(marks[i + 1].time - time),
        activity.unit == nullptr ? ""
                                 : fmt::format(R"(,"args":{{"{}":{}}})", activity.unit, activity.amount));
  }
  return text;
}

void Trace::write() {
  const std::vector<WorkClock::Mark> marks = job_.clock().take_marks();
  const bool is_cut = std::ranges::max(job_.all_gather(marks.size())) == kMaxMarks;
  std::string text = own_events(marks);
  const std::vector<int64_t> lengths = job_.all_gather(std::ssize(text));
  const std::unique_ptr<Communicator> everyone = job_.split(0);
  // One rank at a time, so that rank 0 never holds more. If its disk is full, all hear of it before the next
  // sends.
  for (int rank = 0; rank < job_.size(); ++rank) {
    if (rank > 0 && job_.rank() == rank) everyone->send(text.data(), lengths[rank], 0);
    job_.on_rank_zero([&] {
      text.resize(lengths[rank]);
      if (rank > 0) everyone->receive(text.data(), lengths[rank], rank);
      if (rank == 0) file_->truncate();
      file_->write(rank == 0 ? "{\"format_version\":1,\"traceEvents\":[\n" : ",\n");
      file_->write(text);
    });
  }
  job_.on_rank_zero([&] {
    file_->write("\n]}\n");
    if (is_cut) log_warning("{}: holds only the first {} events of each rank", file_->name(), kMaxMarks);
    file_->close();
  });
}

}  // namespace shoal
