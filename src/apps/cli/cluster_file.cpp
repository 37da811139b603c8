#include "apps/cli/cluster_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "apps/cli/toml_file.h"
#include "base/error.h"
#include "base/units.h"

namespace shoal::cli {
namespace {

// A key of a node holds one value for all its ranks, or a list with one for each.
std::optional<TomlValue> value_for_rank(const TomlValue& node, std::string_view key, int rank, int ranks) {
  const TomlValue* value = node.find(key);
  if (value == nullptr) return std::nullopt;
  if (value->kind != TomlValue::Kind::list) return *value;
  if (std::ssize(value->items) != ranks) {
    value->reject(fmt::format("lists {}, but the node has {}", counted(std::ssize(value->items), "value"),
                              counted(ranks, "rank")));
  }
  return value->items[rank];
}

Processor read_processor(const TomlValue& node, int rank, int ranks, bool has_gpus, double utilization) {
  const auto value_of = [&](std::string_view key) { return value_for_rank(node, key, rank, ranks); };
  const TomlValue size = value_of("memory").value_or(node.at("memory"));
  if (size.kind != TomlValue::Kind::text) size.reject("must be a size in quotes, such as \"24GiB\"");
  const int64_t memory = blaming(size.place, [&] { return parse_bytes(size.text); });

  const std::optional<TomlValue> cores = value_of("cores");
  if (cores && has_gpus) cores->reject("is for device = \"cpu\"");
  Processor processor =
      has_gpus ? Processor::gpu(memory) : Processor::cpu(cores ? cores->as_positive() : kAssumedCores);
  processor.memory = usable_part(memory, utilization);
  if (const auto speed = value_of("memory_gb_per_s")) processor.bytes_per_second = speed->as_positive() * 1e9;
  if (const auto speed = value_of("teraflops")) processor.operations_per_second = speed->as_positive() * 1e12;
  if (const auto speed = value_of("batch_teraflops")) {
    processor.batch_operations_per_second = speed->as_positive() * 1e12;
  }
  return processor;
}

void add_nodes(const TomlValue& node, double utilization, ClusterSpec& cluster) {
  node.allow_only(
      {"name", "count", "ranks", "memory", "cores", "memory_gb_per_s", "teraflops", "batch_teraflops"});
  const auto count_of = [&](std::string_view key, size_t fallback) {
    return node.find(key) != nullptr ? node.at(key).as_count(kMaxRanks) : static_cast<int>(fallback);
  };
  const int count = count_of("count", 1);
  const int ranks = count_of("ranks", std::max<size_t>(node.at("memory").items.size(), 1));
  if (cluster.size() + (int64_t{count} * ranks) > kMaxRanks) {
    node.reject(fmt::format("brings the cluster to over {} ranks", kMaxRanks));
  }
  std::vector<Processor> processors(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    processors[rank] = read_processor(node, rank, ranks, cluster.has_gpus, utilization);
  }
  const TomlValue* name = node.find("name");
  for (int copy = 1; copy <= count; ++copy) {
    for (Processor& processor : processors) processor.node = static_cast<int>(cluster.nodes.size());
    cluster.ranks.insert(cluster.ranks.end(), processors.begin(), processors.end());
    cluster.nodes.push_back(name == nullptr ? fmt::format("node{}", cluster.nodes.size() + 1)
                                            : name->text + (count > 1 ? std::to_string(copy) : ""));
  }
}

void read_link(const TomlValue* link, LinkSpeed& speed) {
  if (link == nullptr) return;
  link->allow_only({"latency_us", "gb_per_s", "measured"});
  if (const TomlValue* measured = link->find("measured")) {
    if (measured->kind != TomlValue::Kind::boolean) measured->reject("must be true or false, without quotes");
    speed.is_measured = measured->text == "true";
  }
  if (const TomlValue* latency = link->find("latency_us")) {
    speed.latency_seconds = latency->as_positive() / 1e6;
  }
  if (const TomlValue* rate = link->find("gb_per_s")) speed.bytes_per_second = rate->as_positive() * 1e9;
}

ClusterSpec read_cluster_file(const Path& path, const EngineOptions& options) {
  const TomlValue file = TomlValue::load(path);
  file.allow_only({"device", "nodes", "links", "format_version"});
  const TomlValue& device = file.at("device");
  if (device.text != "cpu" && device.text != "cuda") device.reject(R"(must be "cpu" or "cuda")");
  ClusterSpec cluster = ClusterSpec::of_kind(device.text == "cuda");
  if (options.device == (cluster.has_gpus ? DeviceChoice::cpu : DeviceChoice::cuda)) {
    device.reject(fmt::format("is {}, which --device contradicts", device.text));
  }
  for (const TomlValue& node : file.at("nodes").as_list()) {
    add_nodes(node, options.gpu_memory_utilization, cluster);
  }
  if (cluster.ranks.empty()) file.at("nodes").reject("is empty");
  if (const TomlValue* links = file.find("links")) {
    links->allow_only({"inside_node", "between_nodes"});
    read_link(links->find("inside_node"), cluster.inside_node);
    read_link(links->find("between_nodes"), cluster.between_nodes);
  }
  return cluster;
}

std::string write_node(const Hardware& hardware, int node) {
  const ClusterSpec& cluster = hardware.cluster;
  std::map<std::string, std::vector<std::string>> lists;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    const Processor& processor = cluster.ranks[rank];
    if (processor.node != node) continue;
    const auto add = [&](const char* key, double value) {
      lists[key].push_back(fmt::format("{:.4g}", value));
    };
    const int64_t bytes = std::min(processor.memory, int64_t{1} << 50);
    lists["memory"].push_back(fmt::format("\"{}MiB\"", std::max<int64_t>(bytes >> 20, 1)));
    if (!cluster.has_gpus) add("cores", cpu_share(hardware.resources, rank));
    add("memory_gb_per_s", processor.bytes_per_second / 1e9);
    add("teraflops", processor.operations_per_second / 1e12);
    add("batch_teraflops", processor.batch_operations_per_second / 1e12);
  }
  std::string text = fmt::format("\n[[nodes]]\nname = {}\n", as_toml_string(cluster.nodes[node]));
  for (const auto& [key, values] : lists) text += fmt::format("{} = [{}]\n", key, fmt::join(values, ", "));
  return text;
}

std::string write_link(const ClusterSpec& cluster, std::span<const MeasuredLink> links, bool is_inside_node) {
  LinkSpeed slowest = {0, INFINITY};
  for (const auto& [from, to, speed] : links) {
    if ((cluster.ranks[from].node == cluster.ranks[to].node) != is_inside_node) continue;
    slowest = {std::max(slowest.latency_seconds, speed.latency_seconds),
               std::min(slowest.bytes_per_second, speed.bytes_per_second)};
  }
  if (std::isinf(slowest.bytes_per_second)) return "";
  return fmt::format("\n[links.{}]\nlatency_us = {:.4g}\ngb_per_s = {:.4g}\nmeasured = true\n",
                     is_inside_node ? "inside_node" : "between_nodes", slowest.latency_seconds * 1e6,
                     slowest.bytes_per_second / 1e9);
}

}  // namespace

ClusterSpec ClusterFlags::describe(const EngineOptions& options) const {
  if (file) return read_cluster_file(*file, options);
  const int64_t implied = int64_t{options.tp.value_or(1)} * options.pp.value_or(1) * options.dp.value_or(1);
  const int count = ranks.value_or(std::min<int64_t>(implied, kMaxRanks));
  if (nodes.value_or(1) > count) {
    fail("--nodes {} is more than the {}", nodes.value_or(1), counted(count, "rank"));
  }
  const int64_t bytes = memory ? blaming("--memory", [&] { return parse_bytes(*memory); }) : kUnlimitedMemory;
  return ClusterSpec::uniform(options.device == DeviceChoice::cuda, count, nodes.value_or(1), bytes,
                              options.gpu_memory_utilization);
}

std::string write_cluster_file(const Hardware& hardware, std::span<const MeasuredLink> links) {
  const ClusterSpec& cluster = hardware.cluster;
  std::string text = fmt::format(
      "# Measured by `shoal doctor`: each rank's free memory and speeds, and the slowest link of each kind.\n"
      "format_version = 1\ndevice = \"{}\"\n",
      cluster.has_gpus ? "cuda" : "cpu");
  for (int node = 0; node < std::ssize(cluster.nodes); ++node) text += write_node(hardware, node);
  return text + write_link(cluster, links, true) + write_link(cluster, links, false);
}

}  // namespace shoal::cli
