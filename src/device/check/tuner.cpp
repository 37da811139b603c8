#include "device/check/tuner.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/units.h"

namespace shoal::check {
namespace {

// The default stays unless another is faster by this much, which noise is not.
constexpr double kLeastGain = 1.03;

std::map<std::string, TunedKnob> read_tuning(const Path& file) try {
  std::map<std::string, TunedKnob> tuned;
  const JsonObject knobs = JsonObject::load_if_present(file).object("knobs");
  for (const std::string& name : knobs.keys()) {
    TunedKnob& knob = tuned[name];
    knob.choice = knobs.object(name).required<std::string>("choice");
    const JsonObject times = knobs.object(name).object("microseconds");
    for (const std::string& option : times.keys()) {
      knob.microseconds.emplace_back(option, times.required<double>(option));
    }
  }
  return tuned;
} catch (const InputError&) {
  return {};
}

}  // namespace

Tuner::Tuner(GpuDevice& gpu, std::vector<Knob> knobs, const Path& folder)
    : gpu_(gpu), knobs_(std::move(knobs)) {
  if (knobs_.empty()) return;
  identity_ = gpu.identity();
  file_ = folder / (digest_of(identity_) + ".json");
  const std::map<std::string, TunedKnob> stored = read_tuning(file_);
  for (const Knob& knob : knobs_) {
    const auto found = stored.find(knob.name);
    if (found != stored.end() && choose(knob, found->second.choice)) tuned_.insert(*found);
  }
}

bool Tuner::choose(const Knob& knob, const std::string& option) const {
  const auto found = std::ranges::find(knob.options, option, &Knob::Option::name);
  if (found != knob.options.end()) found->choose(gpu_.choices());
  return found != knob.options.end();
}

TunedKnob Tuner::time_options(const Knob& knob, SelfCheck& check) {
  TunedKnob tuned = {.choice = knob.options.front().name};
  double to_beat = std::numeric_limits<double>::infinity();
  for (const Knob::Option& option : knob.options) {
    option.choose(gpu_.choices());
    const bool is_default = &option == knob.options.data();
    std::optional<std::string> fault;
    for (const Probe& probe : knob.probes) {
      if (knob.has_own_kernels && !is_default && !fault) fault = check.find_fault(probe);
    }
    if (fault) {
      faults_.push_back(
          fmt::format("the variant \"{}\" failed in {}, so it is not used", option.name, *fault));
      continue;
    }
    double seconds = 0;
    for (const Probe& probe : knob.probes) seconds += check.time(probe);
    tuned.microseconds.emplace_back(option.name, seconds * 1e6);
    if (seconds >= to_beat) continue;
    tuned.choice = option.name;
    to_beat = is_default ? seconds / kLeastGain : seconds;
  }
  choose(knob, tuned.choice);
  return tuned;
}

int64_t Tuner::tune(SelfCheck& check, double seconds) {
  const Stopwatch clock;
  int64_t count = 0;
  for (const Knob& knob : knobs_) {
    if (tuned_.contains(knob.name) || clock.seconds() > seconds) continue;
    try {
      tuned_[knob.name] = time_options(knob, check);
    } catch (const GpuCrash& crash) {
      // Or else every start would end here.
      for (const Knob& rest : knobs_) tuned_.try_emplace(rest.name, TunedKnob{rest.options.front().name});
      save();
      fail("{}; that was a variant being tuned, so start again: {} now has the defaults", crash.what(),
           file_.string());
    }
    ++count;
  }
  check.release();
  if (count > 0) save();
  return count;
}

// Other models' and ranks' knobs stay. Two writers at once may lose some, which are then timed again.
void Tuner::save() const try {
  std::map<std::string, TunedKnob> all = tuned_;
  all.merge(read_tuning(file_));
  OrderedJson json = {{"gpu", identity_}};
  for (const auto& [name, knob] : all) {
    json["knobs"][name]["choice"] = knob.choice;
    for (const auto& [option, time] : knob.microseconds) json["knobs"][name]["microseconds"][option] = time;
  }
  std::error_code reported_below;
  std::filesystem::create_directories(file_.parent_path(), reported_below);
  replace_file(file_, to_text(json, 2) + "\n");
} catch (const InputError& error) {
  log_warning(
      "{}; kernels will be tuned again at every start, unless XDG_CACHE_HOME names a folder to write in",
      error.what());
}

TuningTable Tuner::table() const {
  TuningTable rows;
  for (const Knob& knob : knobs_) {
    if (const auto found = tuned_.find(knob.name); found != tuned_.end()) rows.emplace_back(*found);
  }
  return rows;
}

}  // namespace shoal::check
