#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "apps/cli/table.h"
#include "apps/eval/compare/comparison_report.h"
#include "apps/eval/pages/page.h"
#include "base/error.h"
#include "base/log.h"

namespace shoal::cli {
namespace {

constexpr int64_t kComparisonFormatVersion = 1;

// Only an earlier page is replaced.
void require_room_for_page(const Path& path) {
  constexpr int64_t kHeadBytes = 256;
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return;
  const std::string head = File::open(path).text_at(0, kHeadBytes);
  const bool is_report = path.filename() == "report.html" && path_exists(path.parent_path() / "summary.json");
  if (head.empty() || (head.find(eval::Page::kSignature) != std::string::npos && !is_report)) return;
  fail("{}: is no earlier comparison, and would be overwritten; choose another --output", path.string());
}

// The first comparison also stands at the top.
std::string json_of(const std::vector<eval::Comparison>& comparisons) {
  OrderedJson all = {{"format_version", kComparisonFormatVersion}};
  all.update(comparisons.front().to_json());
  for (const eval::Comparison& comparison : comparisons) all["comparisons"].push_back(comparison.to_json());
  return to_text(all, 2) + "\n";
}

std::string text_of(const std::vector<eval::Comparison>& comparisons) {
  std::string text;
  for (const eval::Comparison& comparison : comparisons) {
    const eval::PrintedComparison printed(comparison);
    text +=
        fmt::format("{}{}\n\n{}\n", text.empty() ? "" : "\n", printed.heading, format_table(printed.scores));
    for (const std::string& remark : printed.remarks) text += remark + "\n";
    text +=
        (printed.remarks.empty() || printed.settings.empty() ? "" : "\n") + format_table(printed.settings);
  }
  return text;
}

}  // namespace

int Compare::run(Job& job) const {
  job.on_rank_zero([&] {
    if (runs.size() < 2) fail("name at least two runs, as in `shoal compare RUN_A RUN_B`");
    const Path page = output.value_or("compare.html");
    require_room_for_page(page);
    std::vector<eval::Comparison> comparisons;
    for (const std::string& other : std::span(runs).subspan(1)) {
      comparisons.emplace_back(runs.front(), other, metric);
    }
    File::standard_output().write(json ? json_of(comparisons) : text_of(comparisons));
    eval::write_comparison_page(page, comparisons);
    log_info("the items that changed are in {}", page.string());
  });
  return 0;
}

}  // namespace shoal::cli
