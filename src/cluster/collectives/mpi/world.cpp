#include "cluster/collectives/mpi/world.h"

#include <mpi.h>

#include <cstdlib>
#include <deque>
#include <limits>

#include "base/backoff.h"
#include "base/error.h"

namespace shoal {
namespace {

constexpr int kTag = 0;

int to_count(int64_t count) {
  expect(count <= std::numeric_limits<int>::max(), "a message of under 2^31 elements");
  return static_cast<int>(count);
}

bool is_done(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

void sleep_until_done(MPI_Request& request) {
  wait_until([&] { return is_done(request); });
}

class Group {
 public:
  Group(int color, int key) { MPI_Comm_split(MPI_COMM_WORLD, color, key, &handle_); }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() { MPI_Comm_free(&handle_); }

  MPI_Comm get() const { return handle_; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
};

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(int color, int key) : group_(color, key) {
    MPI_Comm_rank(group_.get(), &rank_);
    MPI_Comm_size(group_.get(), &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_reduce(Tensor values) override {
    expect(values.is_contiguous() && size_of(values.dtype) > 2, "a contiguous float32 or float64 tensor");
    if (size_ == 1 || values.empty()) return;
    MPI_Allreduce(MPI_IN_PLACE, values.data, to_count(values.rows * values.cols),
                  values.dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, group_.get());
  }
  void all_gather(const void* mine, int64_t bytes, void* all) override {
    MPI_Allgather(mine, to_count(bytes), MPI_BYTE, all, to_count(bytes), MPI_BYTE, group_.get());
  }
  void broadcast(void* data, int64_t bytes, int root) override {
    MPI_Bcast(data, to_count(bytes), MPI_BYTE, root, group_.get());
  }

  void send(const void* data, int64_t bytes, int to) override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(data, to_count(bytes), MPI_BYTE, to, kTag, group_.get(), &request);
    sleep_until_done(request);
  }
  void receive(void* data, int64_t bytes, int from) override {
    wait_until([&] {
      int has_begun = 0;
      MPI_Iprobe(from, kTag, group_.get(), &has_begun, MPI_STATUS_IGNORE);
      return has_begun != 0;
    });
    MPI_Recv(data, to_count(bytes), MPI_BYTE, from, kTag, group_.get(), MPI_STATUS_IGNORE);
  }

 private:
  Group group_;
  int rank_ = 0;
  int size_ = 0;
};

class MpiMailbox final : public Mailbox {
 public:
  void post(std::shared_ptr<const Message> message, int to) override {
    Transfer<std::shared_ptr<const Message>>& sending = sending_.emplace_back(std::move(message));
    MPI_Isend(sending.message->data(), to_count(std::ssize(*sending.message)), MPI_BYTE, to, kTag,
              group_.get(), &sending.request);
  }

  bool flush() override {
    while (!sending_.empty() && is_done(sending_.front().request)) sending_.pop_front();
    return sending_.empty();
  }

  std::optional<Message> try_receive() override {
    if (receiving_.request == MPI_REQUEST_NULL && !start_receiving()) return std::nullopt;
    if (!is_done(receiving_.request)) return std::nullopt;
    return std::move(receiving_.message);
  }

 private:
  template <typename Payload>
  struct Transfer {
    explicit Transfer(Payload payload = {}) : message(std::move(payload)) {}

    Payload message;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  bool start_receiving() {
    int found = 0;
    MPI_Message matched = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, kTag, group_.get(), &found, &matched, &status);
    if (found == 0) return false;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    receiving_.message = Message(bytes);
    MPI_Imrecv(receiving_.message.data(), bytes, MPI_BYTE, &matched, &receiving_.request);
    return true;
  }

  Group group_{0, 0};
  std::deque<Transfer<std::shared_ptr<const Message>>> sending_;
  Transfer<Message> receiving_;
};

// Also once it has ended.
bool has_mpi_started() {
  int has_started = 0;
  MPI_Initialized(&has_started);
  return has_started != 0;
}

}  // namespace

bool MpiWorld::is_launched() {
  return has_mpi_started() || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr ||
         std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
}

MpiWorld::MpiWorld() : is_borrowed_(has_mpi_started()) {
  int granted = 0;
  if (is_borrowed_) {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    if (has_ended == 0) MPI_Query_thread(&granted);
    if (granted == MPI_THREAD_MULTIPLE) return;
    fail("MPI {}; call MPI_Init_thread with MPI_THREAD_MULTIPLE first, and MPI_Finalize last",
         has_ended != 0 ? "has ended in this process" : "was started without full support for threads");
  }
  // Rank 0's two threads may share a core, as may ranks. Without yielding, a collective then takes a time
  // slice.
  setenv("OMPI_MCA_mpi_yield_when_idle", "1", /*overwrite=*/0);
  // Copying through shared memory is faster for an activation's size, and works in containers.
  setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", /*overwrite=*/0);
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &granted);
  if (granted < MPI_THREAD_MULTIPLE) {
    MPI_Finalize();
    fail("this MPI library was built without MPI_THREAD_MULTIPLE, which Shoal needs");
  }
}

MpiWorld::~MpiWorld() {
  if (!is_borrowed_) MPI_Finalize();
}

std::unique_ptr<Communicator> MpiWorld::split(int color, int key) const {
  return std::make_unique<MpiCommunicator>(color, key);
}

std::unique_ptr<Mailbox> MpiWorld::open_mailbox() const { return std::make_unique<MpiMailbox>(); }

void MpiWorld::wait_for_all() const {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  sleep_until_done(request);
}

}  // namespace shoal
