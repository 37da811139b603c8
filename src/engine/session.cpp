#include "engine/session.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/stall.h"
#include "base/units.h"
#include "cluster/agreement.h"
#include "cluster/link_trial.h"
#include "cluster/placement/footprint.h"
#include "cluster/trace.h"
#include "engine/draft_vocabulary.h"
#include "engine/options.h"
#include "engine/validation.h"
#include "weights/fingerprint.h"
#include "weights/loading/read_ahead.h"
#include "weights/quantize.h"

namespace shoal {
namespace {

constexpr const char* kOriginalWeights = "original";

// Collective.
EngineOptions agreed(Job& job, const EngineOptions& options) {
  job.together([&] { validate(options); });
  std::map<std::string, std::string> settings = settings_that_ranks_share(engine_options(), options);
  // Its path may differ, so its files are compared later.
  settings["--draft-model"] = options.draft_model ? "on" : "off";
  require_agreement(job, settings, kSameFlagsFix);
  return options;
}

// What the rank that holds a draft model has of it.
RankPlan whole_of(const OpenedModel& draft, const RankPlan& holder) {
  RankPlan whole = {.stage = {{0, draft.model->description().layer_count()}}};
  whole.arena_bytes = holder.draft.value_or(DraftFootprint()).arena_bytes;
  return whole;
}

}  // namespace

Session::Session(Job& job, const EngineOptions& options, bool is_served)
    : job_(job), options_(agreed(job, options)), hardware_(Hardware::choose(job, options)) {
  job.together([&] {
    if (hardware_.gpu != nullptr) free_gpu_bytes_ = hardware_.gpu->state().free_bytes;
    const ExpectProgress opening("opening", options.model);
    opened_ = std::make_unique<const OpenedModel>(options, is_served);
    // Missing weights are the better message than too little memory for them.
    if (!checkpoint().split()) checkpoint().require_weights();
    if (job.rank() == 0) require_same_tokens(*opened_);
    if (opened_->draft != nullptr) opened_->draft->checkpoint.require_weights();
    plan_ = opened_->place_on(hardware_.cluster, options);
    open_weight_files();
    if (job.rank() != 0) return;
    weight_stamp_ = stamp_of_weights(checkpoint());
    frontend_ = make_frontend(*opened_);
  });
  require_agreement_on_model();
  job.before_ending([this] { hardware_.backend->interrupt(); });
}

Session::~Session() { job_.before_ending(nullptr); }

std::unique_ptr<const Frontend> Session::make_frontend(const DescribedModel& described) const {
  return std::make_unique<const Frontend>(described, plan_.limits.max_model_len, is_context_shrunk());
}

std::string Session::hardware_description() const {
  const std::string device = has_gpus()
                                 ? device_description_
                                 : fmt::format("{} ({})", cpu_name(), counted(hardware_.threads, "thread"));
  return job_.size() == 1 ? device : fmt::format("{} ranks, the first on {}", job_.size(), device);
}

void Session::open_weight_files() {
  slices_ = open_slices(checkpoint(), opened_->share_of(mine()), mine().place(), hardware_.threads);
  std::vector<const File*> files = slices_->files();
  if (mine().draft) {
    const OpenedModel& draft = *opened_->draft;
    draft_slices_ =
        open_slices(draft.checkpoint, draft.share_of(whole_of(draft, mine())), 0, hardware_.threads);
    std::ranges::copy(draft_slices_->files(), std::back_inserter(files));
  }
  watch_ = std::make_unique<const WeightWatch>(files);
}

void Session::require_agreement_on_model() {
  if (job_.size() == 1) return;
  Fingerprint fingerprint;
  job_.together([&] { fingerprint = take_fingerprint(checkpoint(), mine().files); });
  require_agreement(job_, fingerprint,
                    fmt::format("every node needs the same checkpoint as {}", options_.model));
  job_.together([&] { fingerprint = take_fingerprint(opened_->adapters); });
  // Their order counts too, since steps name them by their place.
  std::string& names = fingerprint["their adapters"];
  for (const Adapter& adapter : opened_->adapters.all()) names += as_json_string(adapter.name());
  require_agreement(job_, fingerprint, "every rank needs the same adapters, in the same order");
  if (const OpenedModel* draft = opened_->draft.get()) {
    job_.together([&] { fingerprint = take_fingerprint(draft->checkpoint, {}); });
    require_agreement(job_, fingerprint,
                      fmt::format("every node needs the same draft model as {}", draft->options.model));
  }

  const auto [tp, pp, dp] = plan_.layout;
  const Limits& limits = plan_.limits;
  require_agreement(
      job_,
      {{"--trace", options_.trace ? "on" : "off"},
       {"their layout", fmt::format("{} {} {} {}", tp, pp, dp, limits.deals_experts)},
       {"their limits", fmt::format("{} {} {} {} {}", limits.max_model_len, limits.max_sequences,
                                    limits.max_step_tokens, limits.kv_pages, limits.state_slots)}},
      kSameFlagsFix);
}

int64_t Session::measure_gpu_use() const {
  return hardware_.gpu == nullptr ? 0 : free_gpu_bytes_ - hardware_.gpu->state().free_bytes;
}

void Session::log_start() const {
  hardware_.log_choice();
  hardware_.warn_of_pinning();
  const auto [tp, pp, dp] = plan_.layout;
  log_info("{} on {} (tp {}, pp {}{}{}); rank 0 is {}", model().family, counted(job_.size(), "rank"), tp, pp,
           dp > 1 ? fmt::format(", dp {}", dp) : "", plan_.limits.deals_experts ? ", whole experts" : "",
           device_description_);
  for (const Adapter& adapter : opened_->adapters.all()) {
    log_info(
        "the LoRA adapter {} is {}", adapter.folder().string(),
        adapter.name().empty() ? "applied to " + checkpoint().folder().string() : "named " + adapter.name());
  }
  if (plan_.is_paged) log_warning("the weights exceed the memory, so every step reads them from disk again");
  if (is_context_shrunk()) {
    log_warning("memory allows a context of {} tokens, of the model's {}", plan_.limits.max_model_len,
                model().max_positions);
  }
  if (const int64_t length = plan_.limits.draft_model_len;
      length > 0 && length < plan_.limits.max_model_len) {
    log_info("the draft model's context has {} tokens, so longer sequences get no draft tokens", length);
  }
  if (const std::vector<std::string>& unused = opened_->unused_tensors; !unused.empty()) {
    log_warning(
        "the checkpoint stores {} that its configuration has no use for, such as {}; `shoal inspect` lists "
        "them",
        counted(std::ssize(unused), "tensor"), unused.front());
  }
  const auto differs_from_flag = [&](const Storage& storage) {
    return options_.quantize && storage.quantization &&
           storage.quantization->code_name() != name_of(*options_.quantize);
  };
  if (std::ranges::any_of(opened_->storage, differs_from_flag)) {
    log_warning("the checkpoint is already quantized in another format, which --quantize leaves as it is");
  }
}

RankGroups Session::connect_groups(Device& device) try {
  std::function<void()> finish;
  if (options_.trace) finish = [&device] { device.finish(); };
  const int stage = mine().stage_index;
  const int index = mine().shard.index;
  const auto connect = [&](int color, int key) {
    return with_timed_waits(connect_devices(job_, hardware_, color, key), job_.clock(), finish);
  };
  return {connect((mine().replica * plan_.layout.pp) + stage, index),
          connect((mine().replica * plan_.layout.tp) + index, stage)};
} catch (const std::exception& error) {
  abort(error);
}

void Session::gather_digests(const BlockSum& mine) {
  const std::vector<BlockSum> all = job_.all_gather(mine);
  std::vector<BlockSum> replicas(plan_.layout.dp);
  for (const RankPlan& rank : plan_.ranks) replicas[rank.replica] += all[rank.rank];
  job_.on_rank_zero([&] {
    if (std::ranges::count(replicas, replicas.front()) == std::ssize(replicas)) return;
    fail("the replicas have read different weights; every node needs the same checkpoint as {}",
         options_.model);
  });
  const std::optional<SplitManifest>& split = checkpoint().split();
  weight_digests_ = {{split ? "split " + split->id : kOriginalWeights, replicas.front().to_text()}};
  if (split && split->original_bytes) weight_digests_[kOriginalWeights] = *split->original_bytes;
}

void Session::digest_weights() {
  BlockSum sum;
  job_.together([&] { sum = slices_->digest_all(); });
  gather_digests(sum);
}

RankWorkers Session::load(Device& device, const RankGroups& groups, GpuProof* proof, bool digests_weights) {
  const TensorTable& table = slices_->share().table;
  const std::vector<Storage> held =
      held_storage(opened_->storage, hardware_.cluster.has_gpus, options_.precision);
  LoadProgress progress(mine().weight_bytes);
  std::unique_ptr<Worker> worker;
  std::unique_ptr<Worker> draft_worker;
  BlockSum sum;
  job_.together([&] {
    const ExpectProgress progressing("loading", options_.model);
    const WorkClock::Span loading(job_.clock(), {.name = "load"});
    const Stopwatch clock;
    ReadAhead read_ahead(*slices_, digests_weights);
    const auto on_read = [&](TensorId id) {
      read_ahead.note_loaded(id);
      if (job_.rank() == 0) progress.add(slice_bytes(table[id], held[id], mine().shard));
    };
    const auto on_place = proof != nullptr ? std::bind_front(&GpuProof::note, proof) : Loader::OnPlace();
    Loader loader(*slices_, device, on_read, on_place);
    worker = std::make_unique<Worker>(*opened_->model, mine(), plan_.limits, loader, device, groups,
                                      has_gpus() ? nullptr : watch_.get(), Worker::Role::target);
    if (draft_slices_ != nullptr) draft_worker = load_draft_model(device, on_place, progress);
    device.finish();
    if (digests_weights) sum = read_ahead.finish_digest();
    watch_->require_unchanged();
    stats_ = {clock.seconds(), ProcessUsage::now().disk_bytes - earlier_disk_bytes_};
  });
  if (digests_weights) gather_digests(sum);
  job_.on_rank_zero([&] {
    int64_t bytes = 0;
    for (const RankPlan& rank : plan_.ranks) bytes += rank.weight_bytes;
    progress.conclude(bytes);
    if (hardware_.gpu == nullptr) return;
    log_info("rank 0's GPU has {} in use; its plan is {}", format_bytes(measure_gpu_use()),
             format_bytes(mine().total_bytes()));
  });
  return {device, std::move(worker), std::move(draft_worker)};
}

std::unique_ptr<Worker> Session::load_draft_model(Device& device, const Loader::OnPlace& on_place,
                                                  LoadProgress& progress) {
  const OpenedModel& draft = *opened_->draft;
  const std::vector<Storage> held = held_storage(draft.storage, has_gpus(), options_.precision);
  ReadAhead read_ahead(*draft_slices_, /*digests=*/false);
  const auto on_read = [&](TensorId id) {
    read_ahead.note_loaded(id);
    if (job_.rank() == 0) progress.add(slice_bytes(draft_slices_->share().table[id], held[id], Shard()));
  };
  Loader loader(*draft_slices_, device, on_read, on_place);
  // The target model's worker watches the files of both, before any token counts.
  auto worker = std::make_unique<Worker>(*draft.model, whole_of(draft, mine()), plan_.limits.of_draft_model(),
                                         loader, device, alone_, /*watch=*/nullptr, Worker::Role::draft);
  // Its first steps are timed, and must not include the page faults of mapped weights.
  if (!has_gpus()) worker->run_trial_steps(/*may_use_graphs=*/false);
  return worker;
}

// A GPU has all pages from the start, but on a CPU each costs memory once it is touched.
int64_t Session::max_idle_pages() const {
  constexpr int64_t kLeastCpuTokens = 32768;
  if (!options_.enable_prefix_caching) return 0;
  if (hardware_.gpu != nullptr || options_.kv_cache_tokens) return plan_.limits.kv_pages;
  return ceil_div(std::max(plan_.limits.max_model_len, kLeastCpuTokens), kPageTokens);
}

void Session::abort(const std::exception& error) {
  job_.abort(error, [&] { hardware_.backend->abort(); });
}

std::pair<std::unique_ptr<Device>, GpuDevice*> Session::make_device() {
  std::unique_ptr<Device> device;
  GpuDevice* gpu = nullptr;
  job_.together([&] {
    const DeviceOptions wanted = {.precision = options_.precision,
                                  .threads = hardware_.threads,
                                  .is_reproducible = options_.reproducible,
                                  .decode_tokens = plan_.limits.max_draft_tokens + 1,
                                  .scratch_bytes = mine().kernel_bytes,
                                  .planned_bytes = mine().total_bytes(),
                                  // A trace cannot see into a CUDA graph.
                                  .captures_graphs = !options_.enforce_eager && !options_.trace};
    if (hardware_.gpu != nullptr) gpu = hardware_.gpu->make_gpu_device(wanted).release();
    device = gpu != nullptr ? std::unique_ptr<Device>(gpu) : hardware_.backend->make_device(wanted);
    device_description_ = device->description();
    if (job_.rank() == 0) log_start();
  });
  return {std::move(device), gpu};
}

void Session::prove(GpuProof& proof, const RankWorkers& workers) {
  const WorkClock::Span checking(job_.clock(), {.name = "self-check"});
  proof.check_kernels(workers);
  try {
    proof.check_steps(workers);
  } catch (const std::exception& error) {
    abort(error);
  }
  kernel_report_ = proof.conclude();
}

void Session::run(const std::function<void(Coordinator&)>& drive, bool digests_weights) {
  std::optional<Trace> trace;
  if (options_.trace) {
    trace.emplace(job_, *options_.trace,
                  fmt::format("replica {}, stage {}", mine().replica, mine().stage_index));
  }
  const auto [device, gpu] = make_device();
  const RankGroups groups = connect_groups(*device);
  const std::unique_ptr<GpuProof> proof =
      gpu != nullptr ? std::make_unique<GpuProof>(job_, hardware_, *gpu, groups, model().hidden_size)
                     : nullptr;
  RankWorkers workers = load(*device, groups, proof.get(), digests_weights);
  if (proof != nullptr) prove(*proof, workers);

  Channel channel(job_, plan_);
  std::exception_ptr drive_error;
  std::thread coordinator_thread;
  if (job_.rank() == 0) {
    coordinator_thread = std::thread([&] {
      try {
        Coordinator coordinator(channel, plan_, max_idle_pages());
        drive(coordinator);
        if (const Coordinator::Load load = coordinator.load(); plan_.limits.max_draft_tokens > 0) {
          log_info("{} of {} draft tokens were accepted", load.accepted_tokens, load.draft_tokens);
        }
      } catch (const std::exception&) {
        drive_error = std::current_exception();
      }
      channel.close();
    });
  }
  try {
    Worker& target = *workers.all().front();
    target.take_expert_load();  // that of the self-check
    workers.serve(channel, job_.clock(), [&] {
      if (proof != nullptr) proof->after_step();
    });
    stats_.at_end = ProcessUsage::now();
    stats_.gpu_bytes = measure_gpu_use();
    stats_.expert_load = target.take_expert_load();
  } catch (const std::exception& error) {
    abort(error);
  }
  job_.on_rank_zero([&] { coordinator_thread.join(); });
  if (trace) trace->write();
  job_.on_rank_zero([&] {
    if (drive_error) std::rethrow_exception(drive_error);
  });
}

}  // namespace shoal
