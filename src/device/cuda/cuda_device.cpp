#include "device/cuda/cuda_device.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <utility>
#include <vector>

#include "base/digest.h"
#include "device/cuda/experts.h"
#include "device/cuda/linear.h"

namespace shoal::cuda {
namespace {

// Of the default scratch, this gives cuBLAS the 32 MiB that NVIDIA recommends for Hopper.
constexpr int64_t kScratchPartsPerBlasPart = 9;

constexpr int kHopper = 9;  // its compute capability

std::string digest_of_this_library() {
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(&digest_of_this_library), &library);
  return digest_of_file(Path(library.dli_fname));
}

class CudaDevice final : public GpuDevice {
 public:
  CudaDevice(const Gpu& gpu, Stream& stream, const DeviceOptions& options)
      : gpu_(gpu),
        stream_(stream),
        options_(options),
        staging_(stream),
        reservation_(options.planned_bytes),
        blas_(stream.get(), reservation_.take(options.scratch_bytes / kScratchPartsPerBlasPart)),
        scratch_(
            reservation_.take(options.scratch_bytes - (options.scratch_bytes / kScratchPartsPerBlasPart))),
        arrivals_(allocate_on_gpu(kArrivalCounters * sizeof(unsigned))),
        queue_{.stream = stream.get(),
               .multiprocessors = gpu.properties.multiProcessorCount,
               .is_hopper = gpu.properties.major == kHopper,
               .scratch = scratch_.data(),
               .scratch_bytes = scratch_.size(),
               .arrivals = arrivals_.data<unsigned>(),
               .is_reproducible = options.is_reproducible,
               .choices = &choices_,
               .used_paths = &used_paths_} {
    clear_arrivals();
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override { stream_.forget_graphs(); }

  std::string description() const override {
    return fmt::format("GPU {} ({})", gpu_.index, gpu_.properties.name);
  }
  DType activation_dtype() const override {
    return options_.precision == Precision::f32 ? DType::f32 : DType::bf16;
  }
  DType cache_dtype() const override { return activation_dtype(); }
  bool is_reproducible() const override { return options_.is_reproducible; }

  Memory allocate(int64_t bytes) override { return reservation_.take(bytes); }
  std::unique_ptr<Weight> place(Matrix matrix) override {
    return std::make_unique<CudaWeight>(matrix, activation_dtype(),
                                        Uploader{staging_, reservation_, options_.threads});
  }
  std::unique_ptr<ExpertStack> stack(std::vector<ExpertMatrix> matrices) override {
    return std::make_unique<CudaExpertStack>(std::move(matrices), staging_);
  }
  void upload(std::span<const std::byte> source, void* destination) override {
    staging_.upload(source, destination);
  }
  void download(const void* source, std::span<std::byte> destination) override {
    staging_.download(source, destination);
  }
  void copy(const void* source, int64_t bytes, void* destination) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream_.get()));
  }
  void finish() override { stream_.wait(); }

  std::string identity() const override {
    int driver = 0;
    check(cudaDriverGetVersion(&driver));
    return fmt::format("{}, {} multiprocessors, driver {}, cuBLAS {}, library {}", gpu_.properties.name,
                       queue_.multiprocessors, driver, blas_.version(), digest_of_this_library());
  }
  bool offers(FastPath path) const override {
    if (path == FastPath::dependent_launch) return has_dependent_launch();
    if (path == FastPath::multiply_many) return queue_.is_hopper;
    if (path == FastPath::pipelined_weights) {
      return pipelined_shared_bytes() <= gpu_.properties.sharedMemPerBlockOptin;
    }
    return path != FastPath::cuda_graphs || options_.captures_graphs;
  }
  KernelChoices& choices() override { return choices_; }
  FastPaths take_used_paths() override { return std::exchange(used_paths_, {}); }
  void reset() override {
    stream_.forget_graphs();
    clear_arrivals();
    finish();
  }
  Memory allocate_briefly(int64_t bytes) override { return allocate_on_gpu(bytes); }
  double time_as_graph(const std::function<void()>& operations, int launches) override {
    used_paths_.set(FastPath::cuda_graphs);
    return stream_.time_as_graph(operations, launches);
  }

  bool captures_graphs() const override {
    return options_.captures_graphs && !choices_.banned.has(FastPath::cuda_graphs);
  }
  void repeat(int64_t key, const std::function<void()>& operations) override {
    if (captures_graphs()) {
      stream_.repeat(key, operations);
    } else {
      operations();
    }
  }

  void linear(const Weight& weight, const float* bias, Tensor input, Tensor output) override {
    run({static_cast<const CudaWeight&>(weight), bias}, input, output);
  }
  void gated_linear(const Weight& weight, const float* bias, Activation activation, Tensor input,
                    Tensor output) override {
    run({static_cast<const CudaWeight&>(weight), bias, Gating{activation}}, input, output);
  }
  void linear_exactly(const Weight& weight, const float* bias, int64_t segment, Tensor input,
                      Tensor sums) override {
    run({static_cast<const CudaWeight&>(weight), bias, std::nullopt, segment}, input, sums);
  }
  void round_sums(Tensor sums, Tensor output) override { cuda::round_sums(queue_, sums, output); }
  void lora_shrink(const LoraTable& table, const RowAdapters& adapters, int64_t segment, Tensor input,
                   Tensor inner) override {
    cuda::lora_shrink(queue_, table, adapters, segment, input, inner);
  }
  void lora_expand(const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                   Tensor output) override {
    cuda::lora_expand(queue_, table, adapters, inner, output);
  }
  void gather_columns(Tensor input, const int32_t* columns, Tensor output) override {
    cuda::gather_columns(queue_, input, columns, output);
  }
  void add_embeddings(const Weight& table, int64_t first_id, const int32_t* ids, float scale,
                      Tensor output) override {
    const auto& weight = static_cast<const CudaWeight&>(table);
    for (const DenseRows& part : weight.dense()) {
      cuda::add_rows(queue_, part.values, ids, first_id + part.first_output, scale, output);
    }
    for (const TiledMatrix& part : weight.tiled()) add_tiled_rows(queue_, part, ids, first_id, scale, output);
  }

  void route(const Router& router, Tensor logits, const Routes& routes, ExpertLoad* load) override {
    cuda::route(queue_, router, logits, routes, run_rows_of(queue_, routes), load);
  }
  void expert_linear(const ExpertProjection& projection, const Routes& routes, Tensor input,
                     Tensor output) override {
    if (output.empty()) return;
    static_cast<const CudaExpertStack&>(projection.stack).multiply(queue_, projection, routes, input, output);
  }
  void combine_experts(const Routes& routes, Tensor rows, bool accumulates, Tensor sums) override {
    cuda::combine_experts(queue_, routes, rows, accumulates, sums);
  }

  void zero(Tensor tensor) override { fill_rows(queue_, nullptr, tensor); }
  void add_rows(Tensor source, const int32_t* rows, float scale, Tensor sum) override {
    cuda::add_rows(queue_, source, rows, 0, scale, sum);
  }
  void normalize(const Normalization& norm, Tensor input, Tensor output) override {
    cuda::add_and_normalize(queue_, Tensor(), input, norm, output);
  }
  void add_and_normalize(Tensor addend, Tensor sum, const Normalization& norm, Tensor output) override {
    cuda::add_and_normalize(queue_, addend, sum, norm, output);
  }
  void sum_squares(Tensor values, Tensor squares) override { cuda::sum_squares(queue_, values, squares); }
  void normalize_by(const Normalization& norm, Tensor squares, Tensor values) override {
    cuda::normalize_by(queue_, norm, squares, values);
  }
  void scale_columns(const float* factors, Tensor values) override {
    cuda::scale_columns(queue_, factors, values);
  }
  void activate(Activation activation, Tensor values) override { cuda::activate(queue_, activation, values); }
  void gate(const Gating& gating, Tensor gate, Tensor values) override {
    cuda::gate(queue_, gating, gate, values);
  }
  void gate_rows(Tensor logits, Tensor values) override { cuda::gate_rows(queue_, logits, values); }
  void soft_cap(float limit, Tensor values) override { cuda::soft_cap(queue_, limit, values); }

  void rotary_angles(const RotaryTable& table, const RotaryPosition* positions, Tensor angles) override {
    cuda::rotary_angles(queue_, table, positions, angles);
  }
  void rotate(Tensor angles, Pairing pairing, Tensor heads) override {
    cuda::rotate(queue_, angles, pairing, heads);
  }
  void rotate_and_cache(const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                        const int32_t* slots, const KvCache& cache) override {
    cuda::rotate_and_cache(queue_, heads, angles, projected, slots, cache);
  }
  void attend_cached(const Heads& heads, int64_t window, const PagedBatch& batch, const KvCache& cache,
                     Tensor queries, Tensor output) override {
    run({.heads = heads,
         .queries = queries,
         .output = output,
         .batch = batch,
         .window = window,
         .cache = cache});
  }
  void cache_and_attend(const Heads& heads, int64_t window, const PagedBatch& batch, const KvCache& cache,
                        const NewTokens& tokens, Tensor output) override {
    const Attention fused = {.heads = heads,
                             .queries = tokens.projected.queries,
                             .output = output,
                             .batch = batch,
                             .window = window,
                             .cache = cache,
                             .keys = tokens.projected.keys,
                             .values = tokens.projected.values,
                             .angles = tokens.angles,
                             .slots = tokens.slots};
    // The compiler may round another kernel's rotation differently, which --reproducible must not see.
    if (!output.empty() && !is_reproducible() && suits_flash_attention(fused) &&
        queue_.takes(FastPath::flash_attention) && queue_.takes(FastPath::fused_rotation)) {
      flash_attention(queue_, fused);
    } else {
      Device::cache_and_attend(heads, window, batch, cache, tokens, output);
    }
  }
  void attend(const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
              Tensor output) override {
    run({.heads = heads,
         .queries = queries,
         .output = output,
         .batch = {.sequence_count = groups},
         .keys = keys,
         .values = values});
  }

  void convolve(const Convolution& convolution, const PagedBatch& batch, Tensor states, Tensor input,
                Tensor output) override {
    cuda::convolve(queue_, convolution, batch, states, input, output);
  }
  void delta_rule(const DeltaHeads& heads, const PagedBatch& batch, Tensor states, const DeltaInputs& inputs,
                  Tensor output) override {
    cuda::delta_rule(queue_, heads, batch, states, inputs, output);
  }

  void record_tokens(const int32_t* ids, const int32_t* slots, int64_t count, int32_t* tokens) override {
    cuda::record_tokens(queue_, ids, slots, count, tokens);
  }
  void summarize_logits(Tensor logits, int64_t first_token, const int32_t* known_tokens,
                        LogitSummary* summaries, int64_t count, Candidate* candidates) override {
    cuda::summarize_logits(queue_, logits, first_token, known_tokens, summaries, count, candidates);
  }
  void adjust_logits(Tensor logits, int64_t first_token, const AdjustedRows& rows, Tensor adjusted) override {
    cuda::adjust_logits(queue_, logits, first_token, rows, adjusted);
  }
  void list_contenders(Tensor logits, Tensor adjusted, int64_t first_token, const Draw* draws, int64_t count,
                       Contender* contenders) override {
    cuda::list_contenders(queue_, logits, adjusted, first_token, draws, count, contenders);
  }
  void measure_leads(Tensor adjusted, int64_t first_token, const LeadQuery* queries, int64_t count,
                     Lead* leads) override {
    cuda::measure_leads(queue_, adjusted, first_token, queries, count, leads);
  }
  void log_sum_exps(Tensor logits, int64_t segment, Tensor totals) override {
    cuda::log_sum_exps(queue_, logits, segment, totals);
  }

 private:
  void clear_arrivals() { staging_.upload(std::vector<std::byte>(arrivals_.size()), arrivals_.data()); }

  void run(const Projection& projection, Tensor input, Tensor output) const {
    run_linear(queue_, blas_, activation_dtype(), projection, input, output);
  }

  void run(const Attention& attention) const {
    if (attention.output.empty()) return;
    if (suits_flash_attention(attention) && queue_.takes(FastPath::flash_attention)) {
      flash_attention(queue_, attention);
    } else {
      plain_attention(queue_, attention);
    }
  }

  const Gpu& gpu_;
  Stream& stream_;
  DeviceOptions options_;
  Staging staging_;
  Reservation reservation_;
  Blas blas_;
  Memory scratch_;
  Memory arrivals_;
  KernelChoices choices_;
  FastPaths used_paths_;
  Queue queue_;
};

}  // namespace

std::unique_ptr<GpuDevice> make_device(const Gpu& gpu, Stream& stream, const DeviceOptions& options) {
  return std::make_unique<CudaDevice>(gpu, stream, options);
}

}  // namespace shoal::cuda
