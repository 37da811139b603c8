#include "apps/runs/progress.h"

#include <algorithm>

#include "base/log.h"

namespace shoal {

Progress::Progress(std::optional<int64_t> total, int64_t resumed, bool may_draw)
    : total_(total), resumed_(resumed), draws_(may_draw && total > 0 && status_columns() > 0) {}

Progress::~Progress() {
  if (draws_) show_status("");
}

std::string Progress::describe(const Mark& now) const {
  const Mark& then = recent_.front();
  const auto rate_of = [&](int64_t Counts::* count) {
    return static_cast<double>(now.counts.*count - then.counts.*count) / (now.seconds - then.seconds);
  };
  const int64_t total = total_.value_or(0);
  const int64_t done = resumed_ + now.counts.items;
  std::string text =
      total > 0 ? fmt::format("{}/{} ({}%)", done, total, 100 * done / total) : counted(done, "item");
  if (now.counts.failed > 0) text += fmt::format(", {} failed", now.counts.failed);
  const double rate = rate_of(&Counts::items);
  if (rate == 0) return text;
  text += fmt::format(", {:.{}f} items/s, {:.0f} tok/s", rate, rate < 0.1 ? 3 : 1,
                      rate_of(&Counts::generated_tokens));
  if (total_) text += fmt::format(", {} left", format_duration(static_cast<double>(*total_ - done) / rate));
  return text;
}

void Progress::update(const Counts& counts) {
  constexpr size_t kRecentMarks = 300;
  const Mark now = {clock_.seconds(), counts};
  if (counts.items > recent_.back().counts.items && now.seconds > recent_.back().seconds + 1) {
    recent_.push_back(now);
    if (recent_.size() > kRecentMarks) recent_.pop_front();
  }
  // Lines thin out as a run grows long. A pipe that is idle has no news.
  const double pause = draws_ ? 0.15 : std::clamp(now.seconds / 4, 5.0, 60.0);
  if (now.seconds < shown_.seconds + pause || (!total_ && counts.items == shown_.counts.items)) return;
  shown_ = now;
  if (!draws_) {
    log_info("progress: {}", describe(now));
    return;
  }
  const int64_t columns = status_columns() - 1;
  const int64_t width = std::clamp<int64_t>(columns - 66, 8, 40);
  const int64_t filled = width * (resumed_ + counts.items) / total_.value_or(1);
  show_status(
      fmt::format("[{:#<{}}{:.<{}}] {}", "", filled, "", width - filled, describe(now)).substr(0, columns));
}

}  // namespace shoal
