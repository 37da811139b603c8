#include "apps/cli/plan_drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "apps/cli/table.h"
#include "base/units.h"
#include "text/strings.h"

namespace shoal::cli {
namespace {

// In pixels.
constexpr double kWidth = 900;
constexpr double kMargin = 20;
constexpr double kLine = 18;
constexpr double kLetterWidth = 6.8;

constexpr int kMaxDrawnReplicas = 4;
constexpr size_t kMaxBars = 64;
constexpr std::array kNodeColors = {"#cfe3f7", "#fde0c2", "#d3eccd", "#e6d7f2", "#f9d3d6", "#f4efbd"};
constexpr std::array kMemoryColors = {"#3b6ea5", "#74b3a0", "#e0a458"};

struct Box {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;
};

class Drawing {
 public:
  Drawing(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan)
      : model_(model), cluster_(cluster), plan_(plan) {
    add_line(headline(model, cluster, plan), R"(font-size="17" font-weight="bold")");
    add_line(
        fmt::format("Predicted, not measured: {:.3g} tok/s for one request, {:.4g} tok/s under full load",
                    plan.prediction.decode_rate, plan.prediction.throughput));
    std::vector<const RankPlan*> drawn;
    for (int replica = 0; replica < std::min(plan.layout.dp, kMaxDrawnReplicas); ++replica) {
      add_replica(replica, drawn);
    }
    if (plan.layout.dp > kMaxDrawnReplicas) {
      add_line(fmt::format("and {} more replicas", plan.layout.dp - kMaxDrawnReplicas));
    }
    add_experts();
    drawn.resize(std::min(drawn.size(), kMaxBars));
    add_memory(drawn);
  }

  std::string svg() const {
    return fmt::format(
        R"svg(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )svg"
        R"svg(font-family="sans-serif" font-size="12">{3}<rect width="{0}" height="{1}" fill="white"/>)svg"
        "{3}{2}</svg>{3}",
        kWidth, y_ + kMargin, body_, '\n');
  }

 private:
  void add_text(double x, double y, std::string_view text, std::string_view style = "") {
    body_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, style, escape_markup(text));
  }

  void add_line(std::string_view text, std::string_view style = "") {
    y_ += kLine + 4;
    add_text(kMargin, y_, text, style);
  }

  void add_box(const Box& box, std::string_view color, std::string_view hint) {
    body_ +=
        fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}" stroke="#555" )"
                    R"(stroke-width="0.5"><title>{}</title></rect>{})",
                    box.x, box.y, box.width, box.height, color, escape_markup(hint), '\n');
  }

  std::string name_of(const RankPlan& rank) const {
    return fmt::format("rank {} on {}", rank.rank, cluster_.node_of(rank.rank));
  }

  const char* color_of(const RankPlan& rank) const {
    return kNodeColors[cluster_.ranks[rank.rank].node % kNodeColors.size()];
  }

  // The longest of `labels` that fits.
  void label(const Box& box, const std::vector<std::string>& labels) {
    for (const std::string& text : labels) {
      if (static_cast<double>(text.size()) * kLetterWidth > box.width || box.height < kLine - 6) continue;
      add_text(box.x + (box.width / 2), box.y + (box.height / 2) + 4, text, R"(text-anchor="middle")");
      return;
    }
  }

  void add_replica(int replica, std::vector<const RankPlan*>& drawn) {
    y_ += kLine / 2;
    add_line(fmt::format("Replica {}: layers across, shards of each layer down", replica),
             R"(font-weight="bold")");
    y_ += kLine / 2;
    const double height = std::clamp(30.0 * plan_.layout.tp, 45.0, 480.0);
    const double layer_width = (kWidth - (2 * kMargin)) / static_cast<double>(model_.layer_count());
    constexpr int64_t kParts = 1 << 20;
    for (const RankPlan& rank : plan_.ranks) {
      if (rank.replica != replica) continue;
      drawn.push_back(&rank);
      const Range share = rank.shard.share_of(Partition::singly(kParts));
      const Box box = {kMargin + (layer_width * static_cast<double>(rank.stage.layers.begin)),
                       y_ + (height * static_cast<double>(share.begin) / kParts),
                       layer_width * static_cast<double>(rank.stage.layers.size()),
                       height * static_cast<double>(share.size()) / kParts};
      const std::string dense =
          fmt::format("{}: layers {}, heads {}", name_of(rank), first_to_last(rank.stage.layers),
                      first_to_last(rank.query_heads));
      const std::string full =
          rank.experts.empty() ? dense : dense + ", experts " + describe_experts(model_, rank);
      add_box(box, color_of(rank), full);
      label(box, {full, dense, name_of(rank), std::to_string(rank.rank)});
    }
    y_ += height;
  }

  // The first stage that has any stands for all.
  void add_experts() {
    const auto first =
        std::ranges::find_if(plan_.ranks, [](const RankPlan& it) { return !it.experts.empty(); });
    if (first == plan_.ranks.end()) return;
    const ExpertCounts& experts = model_.experts;
    y_ += kLine / 2;
    add_line(fmt::format("Experts across, their width down; a token takes {} of a layer's {}", experts.top_k,
                         experts.count),
             R"(font-weight="bold")");
    y_ += kLine / 2;
    const double height = first->shard.deals_experts ? 45 : std::clamp(22.0 * plan_.layout.tp, 45.0, 480.0);
    const double across = (kWidth - (2 * kMargin)) / static_cast<double>(experts.count);
    const double down = height / static_cast<double>(experts.width.size);
    for (const RankPlan& rank : plan_.ranks) {
      if (rank.replica != first->replica || rank.stage_index != first->stage_index || rank.experts.empty()) {
        continue;
      }
      const Box box = {kMargin + (across * static_cast<double>(rank.experts.begin)),
                       y_ + (down * static_cast<double>(rank.expert_width.begin)),
                       across * static_cast<double>(rank.experts.size()),
                       down * static_cast<double>(rank.expert_width.size())};
      const std::string full = fmt::format("rank {}: {}", rank.rank, describe_experts(model_, rank));
      add_box(box, color_of(rank), full);
      label(box, {full, std::to_string(rank.rank)});
    }
    y_ += height;
  }

  void add_memory(const std::vector<const RankPlan*>& ranks) {
    constexpr double kLeft = 190;
    constexpr double kLongest = 500;
    constexpr std::array kParts = {"weights", "KV cache", "workspace"};
    y_ += kLine / 2;
    add_line("Memory", R"(font-weight="bold")");
    for (size_t part = 0; part < kParts.size(); ++part) {
      const double x = kLeft + (110.0 * static_cast<double>(part));
      add_box({x, y_ - 10, 11, 11}, kMemoryColors[part], kParts[part]);
      add_text(x + 16, y_, kParts[part]);
    }
    const auto room_of = [&](const RankPlan* rank) {
      const int64_t memory = cluster_.ranks[rank->rank].memory;
      return memory == kUnlimitedMemory ? rank->total_bytes() : memory;
    };
    int64_t largest = 1;
    for (const RankPlan* rank : ranks) largest = std::max({largest, room_of(rank), rank->total_bytes()});
    const auto pixels = [&](int64_t bytes) {
      return kLongest * static_cast<double>(bytes) / static_cast<double>(largest);
    };
    for (const RankPlan* rank : ranks) {
      add_line(name_of(*rank));
      Box box = {kLeft, y_ - 12, pixels(room_of(rank)), 15};
      add_box(box, "#f3f3f3", "usable");
      const std::array bytes = {rank->weight_bytes, rank->kv_bytes, rank->workspace_bytes};
      for (size_t part = 0; part < kParts.size(); ++part) {
        box.width = pixels(bytes[part]);
        add_box(box, kMemoryColors[part], fmt::format("{}: {}", kParts[part], format_bytes(bytes[part])));
        box.x += box.width;
      }
      const bool is_limited = cluster_.ranks[rank->rank].memory != kUnlimitedMemory;
      add_text(kLeft + kLongest + 10, y_,
               format_bytes(rank->total_bytes()) + (is_limited ? " of " + format_bytes(room_of(rank)) : ""));
    }
  }

  const ModelDescription& model_;
  const ClusterSpec& cluster_;
  const Plan& plan_;
  std::string body_;
  double y_ = kMargin / 2;  // the bottom of what is drawn
};

}  // namespace

std::string headline(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan) {
  return fmt::format("{} on {} in {}: --tp {} --pp {} --dp {}{}", model.family,
                     counted(cluster.size(), cluster.has_gpus ? "GPU" : "CPU rank"),
                     counted(std::ssize(cluster.nodes), "node"), plan.layout.tp, plan.layout.pp,
                     plan.layout.dp, plan.limits.deals_experts ? " --enable-expert-parallel" : "");
}

std::string describe_experts(const ModelDescription& model, const RankPlan& rank) {
  const bool is_whole = rank.experts.empty() || rank.expert_width.size() == model.experts.width.size;
  return is_whole ? first_to_last(rank.experts) : "all, width " + first_to_last(rank.expert_width);
}

std::string draw_plan(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan) {
  return Drawing(model, cluster, plan).svg();
}

}  // namespace shoal::cli
