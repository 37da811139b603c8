#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace shoal {

// An IPv4 address of a network interface that is up.
struct Interface {
  // `choice` is a name, an address or a subnet such as 10.1.0.0/16, or a list of those with commas.
  bool matches(std::string_view choice) const;
  bool is_loopback() const { return address >> 24 == 127; }
  std::string describe() const;

  std::array<char, 16> name = {};
  uint32_t address = 0;  // in the host's byte order
  uint32_t mask = 0;
};

// What one rank sees of the network. Plain bytes, so that ranks can exchange it.
struct NetworkView {
  // If there are too many interfaces, those that match `choice` are kept.
  static NetworkView of_this_process(std::string_view choice);

  std::span<const Interface> interfaces() const { return std::span(slots).first(count); }
  std::optional<Interface> find(std::string_view choice) const;

  uint64_t stack = 0;  // equal for ranks that share a loopback interface
  std::array<Interface, 24> slots = {};
  int count = 0;
};

// Where `rank` can be reached by the others. Without a `choice`, that is loopback if all ranks share it. Else
// it is an address that only one node has, if possible on a subnet that all nodes are on, and then one that
// matches `hint`. Throws an InputError if there is none.
Interface choose_interface(std::span<const NetworkView> ranks, int rank, std::string_view choice,
                           std::string_view hint);

}  // namespace shoal
