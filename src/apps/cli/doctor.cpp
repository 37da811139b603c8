#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "apps/cli/commands.h"
#include "apps/cli/table.h"
#include "base/log.h"
#include "base/units.h"
#include "cluster/agreement.h"
#include "cluster/rank_names.h"
#include "cluster/speeds.h"
#include "engine/opened_model.h"
#include "weights/fingerprint.h"

namespace shoal::cli {
namespace {

std::string list_cpus(const RankResources& resources) {
  std::vector<int64_t> cpus;
  for (size_t cpu = 0; cpu < resources.cpus.size(); ++cpu) {
    if (resources.cpus[cpu]) cpus.push_back(static_cast<int64_t>(cpu));
  }
  return as_runs(cpus, ",");
}

// Throws unless this rank could load its share.
Fingerprint check_model(const EngineOptions& options, int rank) {
  const OpenedModel opened(options);
  const std::optional<SplitManifest>& split = opened.checkpoint.split();
  RankPlan share;
  const int place = split ? rank % split->division.ranks() : 0;
  if (split) {
    share.stage = split->division.stage_of(place);
    share.shard = split->division.shard_of(place);
  }
  open_slices(opened.checkpoint, opened.share_of(share), place, 1);
  return take_fingerprint(opened.checkpoint, opened.checkpoint.shard_names());
}

class Examination {
 public:
  // Collective.
  Examination(Job& job, const EngineOptions& options)
      : job_(job),
        has_model_(!options.model.empty()),
        hardware_(Hardware::choose(job, options)),
        threads_(job.all_gather(hardware_.threads)),
        interfaces_(job.all_gather_text(job.interface())) {
    if (job.rank() == 0) hardware_.log_choice();
    if (has_model_) examine_model(options);
    links_ = measure_links(job, hardware_);
    warn_of_binding();
    warn_of_gpus();
  }

  // Collective.
  void measure_ranks() { hardware_.cluster.ranks = measure_processors(job_, hardware_); }

  const std::vector<std::string>& warnings() const { return warnings_; }
  const std::vector<std::string>& problems() const { return problems_; }
  std::string as_cluster_file() const { return write_cluster_file(hardware_, links_); }

  std::string as_text() const {
    Table ranks = {
        {"rank", "host", "cores", "bound to CPUs", "threads", "device", "free memory", "interface", "model"}};
    for (int rank = 0; rank < job_.size(); ++rank) {
      const RankResources& resources = hardware_.resources[rank];
      const std::string model = is_model_readable(rank) ? "readable" : "NOT READABLE";
      ranks.push_back({std::to_string(rank), job_.host_of(rank), std::to_string(resources.cores),
                       fmt::format("{} of {}", list_cpus(resources), resources.machine_cpus),
                       std::to_string(threads_[rank]), device_of(rank),
                       format_bytes(hardware_.cluster.ranks[rank].memory),
                       interfaces_[rank].empty() ? "-" : interfaces_[rank], has_model_ ? model : "-"});
    }
    Table links = {{"link", "hosts", "transport", "latency", "bandwidth"}};
    for (const auto& [from, to, speed] : links_) {
      const bool is_inside = job_.host_of(from) == job_.host_of(to);
      links.push_back({fmt::format("{} - {}", from, to),
                       job_.host_of(from) + (is_inside ? "" : " - " + job_.host_of(to)), transport(),
                       fmt::format("{:.1f} us", speed.latency_seconds * 1e6),
                       fmt::format("{:.3g} GB/s", speed.bytes_per_second / 1e9)});
    }
    return format_table(ranks) + (links_.empty() ? "" : "\n" + format_table(links));
  }

  std::string as_json() const {
    OrderedJson json = {{"format_version", 1},
                        {"ranks", OrderedJson::array()},
                        {"links", OrderedJson::array()},
                        {"warnings", warnings_},
                        {"problems", problems_}};
    for (int rank = 0; rank < job_.size(); ++rank) {
      json["ranks"].push_back(
          {{"rank", rank},
           {"host", job_.host_of(rank)},
           {"cores", hardware_.resources[rank].cores},
           {"cpus", list_cpus(hardware_.resources[rank])},
           {"threads", threads_[rank]},
           {"device", device_of(rank)},
           {"memory_bytes", hardware_.cluster.ranks[rank].memory},
           {"interface", interfaces_[rank]},
           {"model_readable", has_model_ ? OrderedJson(is_model_readable(rank)) : nullptr}});
    }
    for (const auto& [from, to, speed] : links_) {
      json["links"].push_back({{"from", from},
                               {"to", to},
                               {"transport", transport()},
                               {"latency_us", speed.latency_seconds * 1e6},
                               {"gb_per_s", speed.bytes_per_second / 1e9}});
    }
    return to_text(json, 2) + "\n";
  }

 private:
  std::string transport() const { return hardware_.cluster.has_gpus ? "NCCL" : "MPI"; }
  std::string device_of(int rank) const {
    return hardware_.cluster.has_gpus ? hardware_.gpus[rank].name.data() : "CPU";
  }
  bool is_model_readable(int rank) const { return has_model_ && model_problems_[rank].empty(); }

  std::string name_ranks_if(const std::function<bool(int)>& condition) const {
    std::vector<RankOnHost> ranks;
    for (int rank = 0; rank < job_.size(); ++rank) {
      if (condition(rank)) ranks.push_back({rank, job_.host_of(rank)});
    }
    return name_ranks(ranks);
  }

  void warn_if(const std::function<bool(int)>& condition, std::string_view text) {
    const std::string names = name_ranks_if(condition);
    if (!names.empty()) warnings_.push_back(fmt::format("{}: {}", names, text));
  }

  void examine_model(const EngineOptions& options) {
    Fingerprint fingerprint;
    std::string own_problem;
    try {
      fingerprint = check_model(options, job_.rank());
    } catch (const InputError& error) {
      own_problem = error.what();
    }
    job_.wait_for_all();
    model_problems_ = job_.all_gather_text(own_problem);
    for (const std::string& problem : std::set(model_problems_.begin(), model_problems_.end())) {
      if (problem.empty()) continue;
      problems_.push_back(name_ranks_if([&](int rank) { return model_problems_[rank] == problem; }) + ": " +
                          problem);
    }
    if (const auto difference = find_disagreement(job_, fingerprint)) {
      problems_.push_back(*difference + "; every node needs the same checkpoint");
    }
  }

  void warn_of_binding() {
    const auto& all = hardware_.resources;
    warn_if([&](int rank) { return all[rank].is_pinned_to_one_core(); }, kPinningAdvice);
    warn_if([&](int rank) { return cpu_share(all, rank) < 0.99; },
            "less than one CPU each; start fewer ranks, or ask for more CPUs");
  }

  void warn_of_gpus() {
    if (!hardware_.cluster.has_gpus) return;
    std::vector<std::set<std::array<char, 16>>> used(hardware_.cluster.nodes.size());
    for (int rank = 0; rank < job_.size(); ++rank) {
      used[hardware_.cluster.ranks[rank].node].insert(hardware_.gpus[rank].uuid);
    }
    warn_if(
        [&](int rank) {
          return hardware_.gpus[rank].visible_gpus < std::ssize(used[hardware_.cluster.ranks[rank].node]);
        },
        "peer GPUs are hidden, so NCCL cannot use NVLink or peer-to-peer copies; ask SLURM for "
        "--gpus-per-node "
        "rather than --gpus-per-task, and leave CUDA_VISIBLE_DEVICES alike on a node");
  }

  Job& job_;
  bool has_model_;
  Hardware hardware_;
  std::vector<int> threads_;
  std::vector<std::string> interfaces_;
  std::vector<std::string> model_problems_;  // by rank; empty where there is none
  std::vector<MeasuredLink> links_;
  std::vector<std::string> warnings_;
  std::vector<std::string> problems_;
};

}  // namespace

int Doctor::run(Job& job) const {
  EngineOptions options = engine;
  options.gpu_memory_utilization = 1;  // to show all that is free
  Examination examination(job, options);
  if (job.all_gather(write_cluster ? 1 : 0).front() == 1) examination.measure_ranks();
  job.on_rank_zero([&] {
    File::standard_output().write(json ? examination.as_json() : examination.as_text());
    for (const std::string& warning : examination.warnings()) log_warning("{}", warning);
    for (const std::string& problem : examination.problems()) log_line(LogLevel::error, problem);
    if (write_cluster) replace_file(*write_cluster, examination.as_cluster_file());
  });
  return examination.problems().empty() ? 0 : kExitItemsFailed;
}

}  // namespace shoal::cli
