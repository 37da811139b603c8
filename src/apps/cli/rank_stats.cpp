#include "apps/cli/rank_stats.h"

#include <nlohmann/json.hpp>

namespace shoal::cli {

OrderedJson describe_ranks(Job& job, const Session& session) {
  RankStats mine = session.stats();
  mine.at_end.peak_resident_bytes = ProcessUsage::now().peak_resident_bytes;  // with the writing of results
  const std::vector<RankStats> all = job.all_gather(mine);
  const std::vector<int> threads = job.all_gather(session.hardware().threads);
  OrderedJson ranks;
  for (const RankPlan& rank : session.plan().ranks) {
    const RankStats& stats = all[rank.rank];
    ranks.push_back({{"rank", rank.rank},
                     {"host", job.host_of(rank.rank)},
                     {"threads", threads[rank.rank]},
                     {"planned_weight_bytes", rank.weight_bytes},
                     {"planned_mapped_bytes", rank.mapped_bytes},
                     {"planned_total_bytes", rank.total_bytes()},
                     {"load_seconds", stats.load_seconds},
                     {"load_disk_bytes", stats.load_disk_bytes},
                     {"disk_bytes", stats.at_end.disk_bytes},
                     {"peak_resident_bytes", stats.at_end.peak_resident_bytes},
                     {"anonymous_bytes", stats.at_end.anonymous_bytes},
                     {"gpu_bytes", stats.gpu_bytes}});
    if (session.model().experts.count == 0) continue;
    // A row through a part of an expert is that part of the work.
    const double part = static_cast<double>(rank.expert_width.size()) /
                        static_cast<double>(session.model().experts.width.size);
    ranks.back().update({{"expert_rows", stats.expert_load.rows},
                         {"expert_reads", stats.expert_load.reads},
                         {"expert_load", part * static_cast<double>(stats.expert_load.rows)}});
  }
  return ranks;
}

void write_rank_stats(Job& job, const Session& session, const Path& path) {
  const OrderedJson ranks = describe_ranks(job, session);
  job.on_rank_zero([&] {
    const auto [tp, pp, dp] = session.plan().layout;
    OrderedJson json = {{"format_version", 1}, {"tp", tp}, {"pp", pp}, {"dp", dp}, {"ranks", ranks}};
    const KernelReport& report = session.kernel_report();
    if (!report.fallbacks.empty()) json["self_check_fallbacks"] = report.fallbacks;
    for (const auto& [name, knob] : report.tuning) json["tuning"][name] = knob.choice;
    replace_file(path, to_text(json, 2) + "\n");
  });
}

}  // namespace shoal::cli
