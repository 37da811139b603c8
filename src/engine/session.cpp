#include "engine/session.h"

#include <algorithm>
#include <thread>

#include "checkpoint/hub.h"
#include "checkpoint/inventory.h"
#include "cluster/resources.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "device/cpu/cpu_device.h"
#include "engine/worker.h"

namespace shoal {

Session::Session(Job& job, const EngineOptions& options) : job_(job), options_(options) {
  const std::vector<RankResources> resources = job.all_gather(RankResources::of_this_process());
  threads_ = options.threads.value_or(thread_share(resources, job.rank()));
  job.together([&] {
    if (options.device != "auto" && options.device != "cpu") {
      fail("--device {}: this build of Shoal runs on CPUs only", options.device);
    }
    checkpoint_ = std::make_unique<const Checkpoint>(options.model);
    model_ = describe_model({checkpoint_->config(), checkpoint_->folder(), options.max_crops});
    Inventory inventory = take_inventory(*checkpoint_, model_->description().tensors, options.quantize);
    checkpoint_->require_weights();
    require_complete(*checkpoint_, inventory);
    storage_ = std::move(inventory.storage);
    plan_ = make_plan(model_->description(), storage_, describe_cluster(resources), options);
    if (job.rank() != 0) return;
    const Path tokenizer =
        options.tokenizer ? resolve_model_folder(*options.tokenizer) : checkpoint_->folder();
    frontend_ =
        std::make_unique<const Frontend>(*model_, *checkpoint_, tokenizer, plan_.limits.max_model_len);
  });
}

void Session::log_start(const Device& device) const {
  const ModelDescription& model = model_->description();
  log_info("{} on {} (tp {}, pp {}); rank 0 is a {}", model.family, counted(job_.size(), "rank"),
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

void Session::run(const std::function<void(Coordinator&)>& drive) {
  const RankPlan& mine = plan_.ranks[job_.rank()];
  const RankGroups groups = {job_.split(mine.stage_index), job_.split(mine.shard.index)};
  const std::unique_ptr<Device> device = make_cpu_device(options_.precision, threads_);
  std::unique_ptr<Worker> worker;
  const Stopwatch loading;
  job_.together([&] {
    if (job_.rank() == 0) log_start(*device);
    Loader loader(*checkpoint_, model_->description().tensors, storage_, mine.shard, *device, threads_);
    worker = std::make_unique<Worker>(*model_, mine, plan_.limits, loader, *device, groups);
  });

  Channel channel(job_, plan_.layout);
  std::exception_ptr drive_error;
  std::thread coordinator_thread;
  if (job_.rank() == 0) {
    int64_t bytes = 0;
    for (const RankPlan& rank : plan_.ranks) bytes += rank.weight_bytes;
    log_info("loaded {} of weights in {:.2f} s", format_bytes(bytes), loading.seconds());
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
  } catch (const std::exception& error) {
    job_.abort(error);
  }
  job_.on_rank_zero([&] {
    coordinator_thread.join();
    if (drive_error) std::rethrow_exception(drive_error);
  });
}

}  // namespace shoal
