#include "engine/session.h"

#include <algorithm>
#include <thread>

#include "checkpoint/hub.h"
#include "checkpoint/inventory.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/load_progress.h"
#include "loader/read_ahead.h"
#include "plan/footprint.h"

namespace shoal {

Session::Session(Job& job, const EngineOptions& options)
    : job_(job), options_(options), hardware_(Hardware::choose(job, options)) {
  job.together([&] {
    if (hardware_.gpu != nullptr) free_gpu_bytes_ = hardware_.gpu->state().free_bytes;
    checkpoint_ = std::make_unique<const Checkpoint>(options.model);
    model_ = describe_model({checkpoint_->config(), checkpoint_->folder(), options.max_crops});
    Inventory inventory = take_inventory(*checkpoint_, model_->description().tensors, options.quantize);
    checkpoint_->require_weights();
    require_complete(*checkpoint_, inventory);
    storage_ = std::move(inventory.storage);
    plan_ = make_plan(model_->description(), storage_, hardware_.cluster, options);
    if (job.rank() != 0) return;
    const Path tokenizer =
        options.tokenizer ? resolve_model_folder(*options.tokenizer) : checkpoint_->folder();
    frontend_ =
        std::make_unique<const Frontend>(*model_, *checkpoint_, tokenizer, plan_.limits.max_model_len);
  });
}

int64_t Session::measure_gpu_use() const {
  return hardware_.gpu == nullptr ? 0 : free_gpu_bytes_ - hardware_.gpu->state().free_bytes;
}

void Session::log_start(const Device& device) const {
  const ModelDescription& model = model_->description();
  if (!hardware_.why_no_gpu.empty()) log_info("--device auto chose CPUs: {}", hardware_.why_no_gpu);
  log_info("{} on {} (tp {}, pp {}); rank 0 is {}", model.family, counted(job_.size(), "rank"),
           plan_.layout.tp, plan_.layout.pp, device.description());
  if (plan_.limits.max_model_len < options_.max_model_len.value_or(model.max_positions)) {
    log_warning("memory allows a context of {} tokens, of the model's {}", plan_.limits.max_model_len,
                model.max_positions);
  }
  const auto differs_from_flag = [&](const Storage& storage) {
    return options_.quantize && storage.quantization && storage.quantization->type != *options_.quantize;
  };
  if (std::ranges::any_of(storage_, differs_from_flag)) {
    log_warning("the checkpoint is already 4-bit in another format, which --quantize leaves as it is");
  }
}

RankGroups Session::connect_groups() try {
  const RankPlan& mine = plan_.ranks[job_.rank()];
  return {hardware_.backend->connect(job_.split(mine.stage_index)),
          hardware_.backend->connect(job_.split(mine.shard.index))};
} catch (const std::exception& error) {
  abort(error);
}

std::unique_ptr<Worker> Session::load(Device& device, const RankGroups& groups) {
  const RankPlan& mine = plan_.ranks[job_.rank()];
  const TensorTable& table = model_->description().tensors;
  const std::vector<Storage> held = held_storage(storage_, hardware_.cluster, options_.precision);
  LoadProgress progress(mine.weight_bytes);
  std::unique_ptr<Worker> worker;
  job_.together([&] {
    // A CPU uses weights where they are mapped, so there is no copying for reads to overlap with.
    const std::unique_ptr<ReadAhead> read_ahead =
        hardware_.gpu == nullptr ? nullptr
                                 : std::make_unique<ReadAhead>(*checkpoint_, table, mine.stage, mine.shard);
    Loader loader(*checkpoint_, table, storage_, mine.shard, device, hardware_.threads, [&](TensorId id) {
      if (read_ahead != nullptr) read_ahead->note_loaded(id);
      if (job_.rank() == 0) progress.add(slice_bytes(table[id], held[id], mine.shard));
    });
    worker = std::make_unique<Worker>(*model_, mine, plan_.limits, loader, device, groups);
    device.finish();
  });
  job_.on_rank_zero([&] {
    int64_t bytes = 0;
    for (const RankPlan& rank : plan_.ranks) bytes += rank.weight_bytes;
    progress.conclude(bytes);
    if (hardware_.gpu == nullptr) return;
    log_info("rank 0's GPU has {} in use; its plan is {}", format_bytes(measure_gpu_use()),
             format_bytes(mine.total_bytes()));
  });
  return worker;
}

void Session::abort(const std::exception& error) {
  job_.abort(error, [&] { hardware_.backend->abort(); });
}

void Session::run(const std::function<void(Coordinator&)>& drive) {
  const RankPlan& mine = plan_.ranks[job_.rank()];
  std::unique_ptr<Device> device;
  job_.together([&] {
    device = hardware_.backend->make_device({.precision = options_.precision,
                                             .threads = hardware_.threads,
                                             .scratch_bytes = mine.kernel_bytes,
                                             .planned_bytes = mine.total_bytes(),
                                             .records = !options_.enforce_eager});
    if (job_.rank() == 0) log_start(*device);
  });
  const RankGroups groups = connect_groups();
  const std::unique_ptr<Worker> worker = load(*device, groups);

  Channel channel(job_, plan_.layout);
  std::exception_ptr drive_error;
  std::thread coordinator_thread;
  if (job_.rank() == 0) {
    coordinator_thread = std::thread([&] {
      try {
        Coordinator coordinator(channel, plan_);
        drive(coordinator);
      } catch (const std::exception&) {
        drive_error = std::current_exception();
      }
      channel.close();
    });
  }
  try {
    worker->serve(channel);
    used_gpu_bytes_ = measure_gpu_use();
  } catch (const std::exception& error) {
    abort(error);
  }
  job_.on_rank_zero([&] {
    coordinator_thread.join();
    if (drive_error) std::rethrow_exception(drive_error);
  });
}

}  // namespace shoal
