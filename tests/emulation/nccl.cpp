// NCCL's non-blocking interface, as strict as its rules: every call is in progress until it has been polled,
// a send ends only once its receiver has come, and after a fault an operation never ends.

#include <fmt/format.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "base/dtype.h"
#include "emulation/corruption.h"
#include "emulation/machine.h"
#include "emulation/memory.h"
#include "emulation/mesh.h"
#include "emulation/stream.h"

namespace shoal::emulation {
namespace {

using Bytes = std::vector<std::byte>;

// What operations need of a communicator, which they may outlive.
struct Network {
  std::unique_ptr<Mesh> mesh;
  std::atomic<ncclResult_t> error = ncclSuccess;
  bool is_aborted = false;
  bool is_stuck = false;  // with no error to show for it
  int64_t transfers_until_fault = std::stoll(setting("LINK_FAULT", "-1"));

  void fail() {
    const std::string kind = setting("LINK_ERROR", "remote");
    is_stuck = kind == "none";
    if (kind == "remote") error = ncclRemoteError;
    if (kind == "system") error = ncclSystemError;
    if (kind == "cuda") error = ncclUnhandledCudaError;
  }
};

bool is_in_group = false;
std::vector<ncclComm_t> aborted_groups;

// As NCCL does, this waits for all that is queued, which may lie behind another communicator's transfer.
void reclaim_aborted_groups() {
  if (!aborted_groups.empty()) Stream::finish_all();
  for (ncclComm_t group : std::exchange(aborted_groups, {})) ncclCommDestroy(group);
}

template <typename T>
void add_to(std::span<std::byte> sums, std::span<const std::byte> terms) {
  for (size_t i = 0; i < sums.size() / sizeof(T); ++i) {
    T& sum = reinterpret_cast<T*>(sums.data())[i];
    const T term = reinterpret_cast<const T*>(terms.data())[i];
    if constexpr (std::is_floating_point_v<T>) {
      sum += term;
    } else {
      sum = float_to_bf16(bf16_to_float(sum) + bf16_to_float(term));  // a ring rounds at each rank
    }
  }
}

// Starts every message, so that ranks which disagree are caught.
struct Header {
  enum Kind : uint64_t { all_reduce, all_gather, broadcast, point_to_point };

  Kind kind;
  uint64_t bytes;
};

// One rank's part in a call.
struct Call {
  struct Peer {
    int rank;
    bool gets_ours;
    bool gives_theirs;
  };

  Header header;
  const void* ours;
  std::vector<Peer> peers;
  // Writes the result from what each peer gave, and from ours.
  std::function<void(const std::map<int, std::span<const std::byte>>&)> conclude;
};

class Transfer {
 public:
  Transfer(std::shared_ptr<Network> network, int rank, Call call)
      : network_(std::move(network)), rank_(rank), call_(std::move(call)) {}

  bool operator()() {
    if (network_->is_aborted) return true;
    if (swaps_.empty()) start();
    if (network_->error != ncclSuccess || network_->is_stuck) return false;
    const Mesh::Progress progress = network_->mesh->advance(swaps_);
    if (progress == Mesh::Progress::broken) network_->error = ncclRemoteError;
    for (const Mesh::Swap& swap : swaps_) {
      require(swap.received < sizeof(Header) ||
                  std::memcmp(swap.incoming.data(), &call_.header, sizeof(Header)) == 0,
              "ranks disagree on the kind or size of an NCCL call");
    }
    if (progress != Mesh::Progress::done) return false;

    open_gpu_memory();
    std::map<int, std::span<const std::byte>> given = {{rank_, ours_}};
    for (const Mesh::Swap& swap : swaps_) given[swap.peer] = std::span(swap.incoming).subspan(sizeof(Header));
    if (is_named_by("CORRUPT", name())) {
      run_and_corrupt([&] { call_.conclude(given); });
    } else {
      call_.conclude(given);
    }
    return true;
  }

 private:
  std::string name() const {
    return std::array{"all-reduce", "all-gather", "broadcast", "transfer"}.at(call_.header.kind);
  }

  void start() {
    if (network_->transfers_until_fault-- == 0) network_->fail();
    trace_detail(fmt::format("{} of {} bytes", name(), call_.header.bytes));
    open_gpu_memory();
    const auto* ours = static_cast<const std::byte*>(call_.ours);
    if (ours != nullptr) ours_.assign(ours, ours + call_.header.bytes);
    const auto header = std::as_bytes(std::span(&call_.header, 1));
    for (const Call::Peer& peer : call_.peers) {
      Bytes outgoing(header.begin(), header.end());
      if (peer.gets_ours) outgoing.insert(outgoing.end(), ours_.begin(), ours_.end());
      swaps_.push_back(
          {peer.rank, outgoing, Bytes(header.size() + (peer.gives_theirs ? call_.header.bytes : 0))});
    }
  }

  std::shared_ptr<Network> network_;
  int rank_;
  Call call_;
  Bytes ours_;
  std::vector<Mesh::Swap> swaps_;
};

// Two ranks may not share a GPU, unless they claim different hosts.
ncclResult_t compare_gpus(const Mesh& mesh, int rank, int size) {
  const char* claimed = std::getenv("NCCL_HOSTID");
  const size_t place = std::hash<std::string>()(
      fmt::format("{} {}", claimed == nullptr ? host_name() : claimed, current_gpu()));
  const auto ours = std::as_bytes(std::span(&place, 1));
  std::vector<Mesh::Swap> swaps;
  for (int peer = 0; peer < size; ++peer) {
    if (peer != rank) swaps.push_back({peer, {ours.begin(), ours.end()}, Bytes(ours.size())});
  }
  Mesh::Progress progress = Mesh::Progress::pending;
  while (progress == Mesh::Progress::pending) progress = mesh.advance(swaps);
  if (progress == Mesh::Progress::broken) return ncclRemoteError;
  const bool is_shared =
      std::ranges::any_of(swaps, [](const Mesh::Swap& swap) { return swap.incoming == swap.outgoing; });
  return is_shared ? ncclInvalidUsage : ncclSuccess;
}

}  // namespace
}  // namespace shoal::emulation

using namespace shoal::emulation;

struct ncclComm {
  // Leaves `work` for the second poll from now.
  ncclResult_t begin(std::function<void()> work) {
    require(pending == nullptr, "an NCCL call before the last has been polled to its end");
    pending = std::move(work);
    has_been_polled = false;
    return ncclInProgress;
  }

  ncclResult_t begin(cudaStream_t stream, Call call, const void* destination, size_t destination_bytes) {
    if ((call.ours != nullptr && !is_on_gpu(call.ours, call.header.bytes)) ||
        (destination != nullptr && !is_on_gpu(destination, destination_bytes))) {
      return ncclInvalidArgument;
    }
    const char* registers = std::getenv("NCCL_GRAPH_REGISTER");
    if (stream->is_capturing() && (registers == nullptr || std::string_view(registers) != "0")) {
      trace("registration");
    }
    return begin(
        [=, this, call = std::move(call)] { stream->enqueue({Transfer(network, rank, call), graph_count}); });
  }

  std::vector<Call::Peer> everyone_else(std::optional<int> only_giver = std::nullopt) const {
    std::vector<Call::Peer> peers;
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) {
        peers.push_back({peer, only_giver.value_or(rank) == rank, only_giver.value_or(peer) == peer});
      }
    }
    return peers;
  }

  int rank;
  int size;
  std::shared_ptr<Network> network = std::make_shared<Network>();
  std::shared_ptr<const int> graph_count = std::make_shared<int>();
  std::function<void()> pending;
  bool has_been_polled = false;
};

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kWords = {
      "no error",         "unhandled cuda error", "unhandled system error",       "internal error",
      "invalid argument", "invalid usage",        "a peer or the network failed", "in progress"};
  return kWords.at(result);
}

const char* ncclGetLastError(ncclComm_t /*group*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string prefix =
      std::filesystem::temp_directory_path() / fmt::format("nccl-{}-{:x}", getpid(), std::random_device()());
  *id = {};
  prefix.copy(id->internal.data(), id->internal.size() - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* group, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0 && size > 1, "only non-blocking communicators of several ranks are emulated");
  *group = new ncclComm{rank, size};
  return (*group)->begin([=, network = (*group)->network] {
    network->mesh = std::make_unique<Mesh>(id.internal.data(), rank, size);
    network->error = compare_gpus(*network->mesh, rank, size);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t group, ncclResult_t* state) {
  if (group->pending != nullptr && std::exchange(group->has_been_polled, true)) {
    std::exchange(group->pending, nullptr)();
  }
  *state = group->pending != nullptr ? ncclInProgress : group->network->error.load();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t group) { return group->begin(Stream::finish_all); }

ncclResult_t ncclCommDestroy(ncclComm_t group) {
  require(group->graph_count.use_count() == 1,
          "NCCL would wait for ever for a graph that uses the communicator");
  group->network->is_aborted = true;
  group->network->mesh.reset();
  delete group;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t group) {
  trace("abort");
  if (!setting("ABORT_HANGS").empty()) std::this_thread::sleep_for(std::chrono::hours(1));
  group->network->is_aborted = true;
  aborted_groups.push_back(group);
  if (!is_in_group) reclaim_aborted_groups();
  return ncclSuccess;
}

// Only aborts are grouped.
ncclResult_t ncclGroupStart() {
  is_in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  is_in_group = false;
  reclaim_aborted_groups();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*operation*/, ncclComm_t group, cudaStream_t stream) {
  require(type != ncclUint8, "only sums of floating-point numbers are emulated");
  const size_t narrow_bytes = type == ncclFloat32 ? sizeof(float) : sizeof(uint16_t);
  const size_t bytes = count * (type == ncclFloat64 ? sizeof(double) : narrow_bytes);
  const auto add_up = [=](const auto& given) {
    const std::span sums(static_cast<std::byte*>(to), bytes);
    std::ranges::fill(sums, std::byte());
    for (const auto& [rank, terms] : given) {
      if (type == ncclBfloat16) add_to<uint16_t>(sums, terms);
      if (type == ncclFloat32) add_to<float>(sums, terms);
      if (type == ncclFloat64) add_to<double>(sums, terms);
    }
  };
  return group->begin(stream, {{Header::all_reduce, bytes}, from, group->everyone_else(), add_up}, to, bytes);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t group,
                           cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are gathered");
  const auto line_up = [=](const auto& given) {
    for (const auto& [rank, bytes] : given) {
      std::ranges::copy(bytes, static_cast<std::byte*>(to) + (rank * count));
    }
  };
  return group->begin(stream, {{Header::all_gather, count}, from, group->everyone_else(), line_up}, to,
                      group->size * count);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t group, cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are broadcast");
  const auto keep = [=](const auto& given) {
    std::ranges::copy(given.at(root), static_cast<std::byte*>(to));
  };
  return group->begin(stream, {{Header::broadcast, count}, from, group->everyone_else(root), keep}, to,
                      count);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t group,
                      cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are sent");
  return group->begin(
      stream, {{Header::point_to_point, count}, from, {{peer, true, false}}, [](const auto& /*given*/) {}},
      nullptr, 0);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t group,
                      cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are received");
  const auto keep = [=](const auto& given) {
    std::ranges::copy(given.at(peer), static_cast<std::byte*>(to));
  };
  return group->begin(stream, {{Header::point_to_point, count}, nullptr, {{peer, false, true}}, keep}, to,
                      count);
}
