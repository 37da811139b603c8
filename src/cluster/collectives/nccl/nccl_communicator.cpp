#include "cluster/collectives/nccl/nccl_communicator.h"

#include "base/error.h"
#include "cluster/collectives/nccl/nccl_group.h"
#include "cluster/collectives/solo.h"

namespace shoal::cuda {
namespace {

ncclDataType_t nccl_type_of(const Tensor& tensor) {
  if (tensor.dtype == DType::bf16) return ncclBfloat16;
  return tensor.dtype == DType::f64 ? ncclFloat64 : ncclFloat32;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Communicator& host_group, Stream& stream)
      : rank_(host_group.rank()), size_(host_group.size()), group_(host_group, stream) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_reduce(Tensor values) override {
    expect(values.is_contiguous() && values.dtype != DType::f16, "a contiguous tensor that is not float16");
    if (values.empty()) return;
    group_.enqueue([&](ncclComm_t group, cudaStream_t stream) {
      return ncclAllReduce(values.data, values.data, values.rows * values.cols, nccl_type_of(values), ncclSum,
                           group, stream);
    });
  }
  void all_gather(const void* mine, int64_t bytes, void* all) override {
    group_.enqueue([&](ncclComm_t group, cudaStream_t stream) {
      return ncclAllGather(mine, all, bytes, ncclUint8, group, stream);
    });
  }
  void broadcast(void* data, int64_t bytes, int root) override {
    group_.enqueue([&](ncclComm_t group, cudaStream_t stream) {
      return ncclBroadcast(data, data, bytes, ncclUint8, root, group, stream);
    });
  }

  void send(const void* data, int64_t bytes, int to) override {
    group_.enqueue([&](ncclComm_t group, cudaStream_t stream) {
      return ncclSend(data, bytes, ncclUint8, to, group, stream);
    });
  }
  void receive(void* data, int64_t bytes, int from) override {
    group_.enqueue([&](ncclComm_t group, cudaStream_t stream) {
      return ncclRecv(data, bytes, ncclUint8, from, group, stream);
    });
  }

 private:
  int rank_;
  int size_;
  NcclGroup group_;
};

// A group of one spares NCCL's start-up and buffers.
class LoneCommunicator final : public SoloCommunicator {
 public:
  explicit LoneCommunicator(const Stream& stream) : stream_(stream) {}

  void all_gather(const void* mine, int64_t bytes, void* all) override {
    if (bytes > 0) check(cudaMemcpyAsync(all, mine, bytes, cudaMemcpyDeviceToDevice, stream_.get()));
  }

 private:
  const Stream& stream_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(Communicator& host_group, Stream& stream) {
  if (host_group.size() == 1) return std::make_unique<LoneCommunicator>(stream);
  return std::make_unique<NcclCommunicator>(host_group, stream);
}

}  // namespace shoal::cuda
