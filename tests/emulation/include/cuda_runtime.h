#pragma once

// Stands in for NVIDIA's header, with what Shoal uses of the language and the runtime. The names are theirs.
// NOLINTBEGIN(readability-identifier-naming, modernize-avoid-c-arrays)

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <tuple>
#include <utility>

#define __global__
#define __host__
#define __device__
#define __launch_bounds__(...)
#define CUDART_VERSION 13000

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

// Of the thread that is running.
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorNoDevice,
  cudaErrorMemoryAllocation,
  cudaErrorNoKernelImageForDevice,
  cudaErrorECCUncorrectable,
  cudaErrorNvlinkUncorrectable,
  cudaErrorNotReady,
  cudaErrorIllegalAddress,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaDataType_t { CUDA_R_32F, CUDA_R_16BF };
enum cudaLaunchAttributeID { cudaLaunchAttributeProgrammaticStreamSerialization };
enum { cudaHostAllocDefault, cudaStreamNonBlocking, cudaEventDefault, cudaEventDisableTiming };

namespace shoal::emulation {
class Stream;
struct Event;
struct Graph;
}  // namespace shoal::emulation

using cudaStream_t = shoal::emulation::Stream*;
using cudaEvent_t = shoal::emulation::Event*;
using cudaGraph_t = shoal::emulation::Graph*;
using cudaGraphExec_t = shoal::emulation::Graph*;

struct cudaDeviceProp {
  char name[256];
  char uuid[16];
  int major, minor, multiProcessorCount;
  size_t sharedMemPerBlockOptin;
};

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaSetDevice(int device);

cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** start, size_t bytes);
cudaError_t cudaFree(void* start);
cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* start);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);

namespace shoal::emulation {
cudaError_t allow_shared_bytes(const void* kernel, int bytes);
int compute_capability();
// `caller` is the signature of the function that launches, whose first template argument names the kernel.
cudaError_t launch(std::string_view caller, const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread);
uint32_t shuffle(unsigned lanes, uint32_t value, unsigned source_lane);
}  // namespace shoal::emulation

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute /*attribute*/, int bytes) {
  return shoal::emulation::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
}

template <typename... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (* /*kernel*/)(Parameters...)) {
  attributes->ptxVersion = shoal::emulation::compute_capability();
  return cudaSuccess;
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelFrom(std::string_view caller, const cudaLaunchConfig_t* config,
                                 void (*kernel)(Parameters...), const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...) &&
                sizeof(std::tuple<Parameters...>) <= 4096);
  return shoal::emulation::launch(
      caller, *config, reinterpret_cast<const void*>(kernel),
      [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}
#define cudaLaunchKernelEx(...) cudaLaunchKernelFrom(__PRETTY_FUNCTION__, __VA_ARGS__)

// Threads take turns only at barriers and warp instructions, so any update is atomic.
inline void __threadfence() {}
inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return std::exchange(*address, *address + value);
}
inline unsigned atomicOr(unsigned* address, unsigned value) {
  return std::exchange(*address, *address | value);
}
inline unsigned atomicInc(unsigned* address, unsigned limit) {
  return std::exchange(*address, *address >= limit ? 0 : *address + 1);
}

void __syncthreads();
inline void __syncwarp() { shoal::emulation::shuffle(~0U, 0, 0); }

template <typename T>
T __shfl_sync(unsigned lanes, T value, int source_lane) {
  if constexpr (sizeof(T) == sizeof(uint2)) {
    const auto halves = std::bit_cast<uint2>(value);
    return std::bit_cast<T>(
        uint2{__shfl_sync(lanes, halves.x, source_lane), __shfl_sync(lanes, halves.y, source_lane)});
  } else {
    return std::bit_cast<T>(shoal::emulation::shuffle(lanes, std::bit_cast<uint32_t>(value), source_lane));
  }
}
template <typename T>
T __shfl_xor_sync(unsigned lanes, T value, int mask) {
  return __shfl_sync(lanes, value, static_cast<int>(threadIdx.x) ^ mask);
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename T>
T __ldcg(const T* address) {
  return *address;
}
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline int __clz(int bits) { return std::countl_zero(static_cast<uint32_t>(bits)); }
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = (uint64_t{high} << 32) | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= ((bytes >> (8 * ((selectors >> (4 * i)) & 7))) & 0xFF) << (8 * i);
  return picked;
}
inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += ((a >> shift) & 0xFF) * ((b >> shift) & 0xFF);
  return sum;
}

// NOLINTEND(readability-identifier-naming, modernize-avoid-c-arrays)
