#include "emulation/mesh.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "base/backoff.h"
#include "emulation/machine.h"

namespace shoal::emulation {
namespace {

struct Address {
  Address(const std::string& prefix, int rank) {
    const std::string path = fmt::format("{}-{}", prefix, rank);
    require(path.copy(named.sun_path, sizeof(named.sun_path) - 1) == path.size(),
            "a socket's path is too long");
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&named); }

  sockaddr_un named = {.sun_family = AF_UNIX};
};

int open_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

// Returns false if the peer is gone.
bool count(ssize_t result, size_t& total) {
  if (result > 0) total += result;
  return result > 0 || (result < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace

Mesh::Mesh(const std::string& prefix, int rank, int size) : sockets_(size, -1) {
  const Address own(prefix, rank);
  const int listener = open_socket();
  require(bind(listener, own.get(), sizeof(own.named)) == 0 && listen(listener, size) == 0,
          "cannot listen on a socket");
  for (int peer = 0; peer < rank; ++peer) {
    const Address address(prefix, peer);
    sockets_[peer] = open_socket();
    wait_until([&] { return connect(sockets_[peer], address.get(), sizeof(address.named)) == 0; });
    require(write(sockets_[peer], &rank, sizeof(rank)) == sizeof(rank), "cannot greet a peer");
  }
  for (int later = rank + 1; later < size; ++later) {
    const int accepted = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    int peer = 0;
    require(read(accepted, &peer, sizeof(peer)) == sizeof(peer), "a peer does not greet");
    sockets_.at(peer) = accepted;
  }
  close(listener);
  unlink(own.named.sun_path);
}

Mesh::~Mesh() {
  for (const int socket : sockets_) {
    if (socket >= 0) close(socket);
  }
}

Mesh::Progress Mesh::advance(std::span<Swap> swaps) const {
  constexpr int kPatienceMilliseconds = 5;
  for (;;) {
    std::vector<pollfd> waits;
    for (Swap& swap : swaps) {
      const int socket = sockets_[swap.peer];
      const std::span unsent = std::span(swap.outgoing).subspan(swap.sent);
      const std::span missing = std::span(swap.incoming).subspan(swap.received);
      if ((!unsent.empty() &&
           !count(send(socket, unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL), swap.sent)) ||
          (!missing.empty() &&
           !count(recv(socket, missing.data(), missing.size(), MSG_DONTWAIT), swap.received))) {
        return Progress::broken;
      }
      if (swap.sent < swap.outgoing.size()) waits.push_back({socket, POLLOUT});
      if (swap.received < swap.incoming.size()) waits.push_back({socket, POLLIN});
    }
    if (waits.empty()) return Progress::done;
    if (poll(waits.data(), waits.size(), kPatienceMilliseconds) <= 0) return Progress::pending;
  }
}

}  // namespace shoal::emulation
