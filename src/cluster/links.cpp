#include "cluster/links.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/units.h"
#include "cluster/link_trial.h"

namespace shoal {
namespace {

constexpr int64_t kSmallBytes = 8;
constexpr int64_t kFirstLargeBytes = int64_t{256} << 10;
constexpr int64_t kLargestBytes = int64_t{16} << 20;
constexpr double kEnoughSeconds = 0.02;

void add_pairs(const std::vector<int>& ranks, std::vector<MeasuredLink>& links) {
  constexpr size_t kMostForAllPairs = 8;
  for (size_t first = 0; first < ranks.size(); ++first) {
    for (size_t second = first + 1; second < ranks.size(); ++second) {
      const bool is_in_ring = second == first + 1 || second - first == ranks.size() - 1;
      if (is_in_ring || ranks.size() <= kMostForAllPairs) links.push_back({ranks[first], ranks[second]});
    }
  }
}

std::vector<MeasuredLink> choose_links(const ClusterSpec& cluster) {
  std::vector<std::vector<int>> by_node(cluster.nodes.size());
  for (int rank = 0; rank < cluster.size(); ++rank) by_node[cluster.ranks[rank].node].push_back(rank);
  std::vector<MeasuredLink> links;
  std::vector<int> first_ranks;
  for (const std::vector<int>& ranks : by_node) {
    add_pairs(ranks, links);
    first_ranks.push_back(ranks.front());
  }
  add_pairs(first_ranks, links);
  return links;
}

// Links that share no machine are timed at once.
std::vector<std::vector<MeasuredLink*>> into_rounds(std::vector<MeasuredLink>& links,
                                                    const Hardware& hardware) {
  std::vector<std::vector<MeasuredLink*>> rounds;
  std::set<std::pair<size_t, uint64_t>> busy;  // rounds and machines
  for (MeasuredLink& link : links) {
    const uint64_t one = hardware.resources[link.from].machine;
    const uint64_t other = hardware.resources[link.to].machine;
    size_t round = 0;
    while (busy.contains({round, one}) || busy.contains({round, other})) ++round;
    busy.insert({{round, one}, {round, other}});
    rounds.resize(std::max(rounds.size(), round + 1));
    rounds[round].push_back(&link);
  }
  return rounds;
}

// One end of a link. Both ends make the same calls and get the same results.
struct PingPong {
  void volley(int64_t bytes, int trips) const {
    for (int turn = 0; turn < 2 * trips; ++turn) {
      if ((turn % 2 == 0) == serves) {
        transport.send(buffer.data(), bytes, peer);
      } else {
        transport.receive(buffer.data(), bytes, peer);
      }
    }
  }

  void connect() const {
    for (const int64_t bytes : {kSmallBytes, kFirstLargeBytes}) volley(bytes, 1);
    device.finish();
  }

  // Seconds for one way, in a volley of `trips` round trips. Small messages go in a CUDA graph, as in
  // decoding, since NCCL starts a thread for each call outside one.
  double time(int64_t bytes, int trips) const {
    const Stopwatch clock;
    if (bytes == kSmallBytes) {
      device.repeat((int64_t{peer} << 32) + trips, [&] { volley(bytes, trips); });
    } else {
      volley(bytes, trips);
    }
    device.finish();
    double seconds = clock.seconds() / (2 * trips);
    if (serves) {
      host.send(&seconds, sizeof(seconds), peer);
    } else {
      host.receive(&seconds, sizeof(seconds), peer);
    }
    return seconds;
  }

  double best_time(int64_t bytes, int trips) const {
    return std::min({time(bytes, trips), time(bytes, trips), time(bytes, trips)});
  }

  // Sizes grow until they take a while, so that neither a slow link nor a fast one is misjudged.
  LinkSpeed measure() const {
    const int trips = std::clamp(static_cast<int>(kEnoughSeconds / 2 / time(kSmallBytes, 2)), 2, 100);
    for (int warm_up = 0; warm_up < 2 && device.captures_graphs(); ++warm_up) time(kSmallBytes, trips);
    const double latency = best_time(kSmallBytes, trips);
    int64_t bytes = kFirstLargeBytes;
    while (bytes < kLargestBytes && time(bytes, 1) < 4 * kEnoughSeconds) bytes *= 4;
    return {latency, static_cast<double>(bytes) / best_time(bytes, 1)};
  }

  Device& device;
  Communicator& transport;
  Communicator& host;
  const Memory& buffer;
  int peer;
  bool serves;
};

}  // namespace

std::vector<MeasuredLink> measure_links(Job& job, const Hardware& hardware) {
  std::vector<MeasuredLink> links = choose_links(hardware.cluster);
  if (links.empty()) return links;
  std::unique_ptr<Device> device;
  Memory buffer;
  job.together([&] {
    constexpr int64_t kScratchBytes = int64_t{64} << 20;  // unused, but a GPU insists on some
    device = hardware.backend->make_device(
        {.scratch_bytes = kScratchBytes, .planned_bytes = kScratchBytes + kLargestBytes});
    buffer = device->allocate(kLargestBytes);
    device->zero(Tensor::of(buffer.data<float>(), 1, kLargestBytes / size_of(DType::f32)));
  });
  const std::unique_ptr<Communicator> host = job.split(0);
  const std::unique_ptr<Communicator> transport = connect_devices(job, hardware, 0);

  for (const std::vector<MeasuredLink*>& round : into_rounds(links, hardware)) {
    std::optional<PingPong> own_end;
    for (const MeasuredLink* link : round) {
      if (link->from != job.rank() && link->to != job.rank()) continue;
      const bool serves = link->from == job.rank();
      own_end.emplace(PingPong{*device, *transport, *host, buffer, serves ? link->to : link->from, serves});
    }
    try_links(job, hardware, [&] {
      if (own_end) own_end->connect();
    });
    const LinkSpeed mine = own_end ? own_end->measure() : LinkSpeed();
    job.wait_for_all();
    const std::vector<LinkSpeed> speeds = job.all_gather(mine);
    for (MeasuredLink* link : round) link->speed = speeds[link->from];
  }
  return links;
}

}  // namespace shoal
