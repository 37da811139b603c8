#include "cluster/interfaces.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "cluster/resources.h"

namespace shoal {
namespace {

uint32_t address_in(const sockaddr* socket_address) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(socket_address)->sin_addr.s_addr);
}

bool is_in_subnet(uint32_t address, std::string_view subnet) {
  const size_t slash = std::min(subnet.find('/'), subnet.size());
  int bits = 32;
  if (slash < subnet.size()) std::from_chars(subnet.begin() + slash + 1, subnet.end(), bits);
  in_addr base = {};
  if (bits < 0 || bits > 32 || inet_pton(AF_INET, std::string(subnet.substr(0, slash)).c_str(), &base) != 1) {
    return false;
  }
  return uint64_t{address ^ ntohl(base.s_addr)} >> (32 - bits) == 0;
}

std::string list_interfaces(const NetworkView& view) {
  std::vector<std::string> names;
  for (const Interface& interface : view.interfaces()) names.push_back(interface.describe());
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

// Which nodes have each address and each subnet.
struct Census {
  explicit Census(std::span<const NetworkView> ranks) {
    for (const NetworkView& view : ranks) {
      stacks.insert(view.stack);
      for (const Interface& interface : view.interfaces()) {
        by_address[interface.address].insert(view.stack);
        by_subnet[interface.address & interface.mask].insert(view.stack);
      }
    }
  }

  // Container bridges have the same address on every node.
  bool is_reachable(const Interface& interface) const {
    return stacks.size() == 1 || (!interface.is_loopback() && by_address.at(interface.address).size() == 1);
  }

  std::set<uint64_t> stacks;
  std::map<uint32_t, std::set<uint64_t>> by_address;
  std::map<uint32_t, std::set<uint64_t>> by_subnet;
};

}  // namespace

bool Interface::matches(std::string_view choice) const {
  while (!choice.empty()) {
    const std::string_view item = choice.substr(0, choice.find(','));
    if (item == name.data() || is_in_subnet(address, item)) return true;
    choice.remove_prefix(std::min(item.size() + 1, choice.size()));
  }
  return false;
}

std::string Interface::describe() const {
  return fmt::format("{} ({}.{}.{}.{})", name.data(), address >> 24, (address >> 16) & 255,
                     (address >> 8) & 255, address & 255);
}

NetworkView NetworkView::of_this_process(std::string_view choice) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail("cannot list the network interfaces: {}", system_error_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::vector<Interface> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & IFF_RUNNING) == 0) {
      continue;
    }
    found.push_back({.address = address_in(entry->ifa_addr), .mask = address_in(entry->ifa_netmask)});
    std::string_view(entry->ifa_name).copy(found.back().name.data(), found.back().name.size() - 1);
  }
  std::ranges::stable_partition(found, [&](const Interface& interface) { return interface.matches(choice); });

  std::error_code ignored;
  const Path network_namespace = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
  NetworkView view = {.stack = machine_id() ^ std::hash<std::string>()(network_namespace)};
  view.count = static_cast<int>(std::min(found.size(), view.slots.size()));
  std::copy_n(found.begin(), view.count, view.slots.begin());
  return view;
}

std::optional<Interface> NetworkView::find(std::string_view choice) const {
  for (const Interface& interface : interfaces()) {
    if (interface.matches(choice)) return interface;
  }
  return std::nullopt;
}

Interface choose_interface(std::span<const NetworkView> ranks, int rank, std::string_view choice,
                           std::string_view hint) {
  const NetworkView& mine = ranks[rank];
  const Census census(ranks);
  if (!choice.empty()) {
    const std::optional<Interface> chosen = mine.find(choice);
    if (!chosen) {
      fail("--interface {}: there is no such interface up; there are: {}", choice, list_interfaces(mine));
    }
    if (!census.is_reachable(*chosen)) {
      fail("--interface {}: other nodes cannot reach {}", choice, chosen->describe());
    }
    return *chosen;
  }
  // The subnet breaks ties, so that nodes that list their interfaces in different orders choose alike.
  const auto merit = [&](const Interface& interface) {
    const uint32_t subnet = interface.address & interface.mask;
    return std::tuple(census.is_reachable(interface), interface.is_loopback(),
                      census.by_subnet.at(subnet).size(), interface.matches(hint), ~subnet);
  };
  const auto best = std::ranges::max_element(mine.interfaces(), {}, merit);
  if (mine.count == 0 || !census.is_reachable(*best)) {
    fail("no IPv4 interface that other nodes can reach; there are: {}", list_interfaces(mine));
  }
  return *best;
}

}  // namespace shoal
