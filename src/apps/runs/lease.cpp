#include "apps/runs/lease.h"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <optional>
#include <random>
#include <sstream>
#include <vector>

#include "base/digest.h"
#include "base/error.h"
#include "base/exit_deadline.h"
#include "base/log.h"
#include "cluster/resources.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr int kRenewalsPerExpiry = 10;

// Opening the file anew is what makes NFS show another node's writes.
std::optional<std::string> peek(const Path& path) {
  std::ifstream file(path);
  if (!file) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

struct Process {
  std::string parent;
  std::string start;  // tells it from a later process with its id

  // Absent if it has ended.
  static std::optional<Process> find(const std::string& id) {
    const std::string status = peek(fmt::format("/proc/{}/stat", id)).value_or("");
    std::istringstream after_name(status.substr(status.rfind(')') + 1));
    const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
    constexpr size_t kStartField = 19;
    if (fields.size() <= kStartField || fields[0] == "Z") return std::nullopt;
    return Process{fields[1], fields[kStartField]};
  }
};

// It changes when a launcher is killed, whose ranks then have only moments to live.
std::string ancestry_of(std::string id) {
  std::string chain;
  while (const std::optional<Process> process = Process::find(id)) chain += ":" + (id = process->parent);
  return chain + ":";
}

// Processes with the same scope can see each other in /proc.
std::string own_scope() {
  std::error_code ignored;
  return fmt::format("{:x}/{}/{}", machine_id(), fs::read_symlink("/proc/self/ns/pid", ignored).string(),
                     geteuid());
}

struct Holder {
  static Holder of(const std::string& lease) {
    Holder holder;
    std::istringstream(lease) >> holder.host >> holder.id >> holder.scope >> holder.start >> holder.ancestry;
    return holder;
  }

  std::string host;
  std::string id;
  std::string scope;
  std::string start;
  std::string ancestry;
};

std::string describe_this_process() {
  const std::string id = std::to_string(getpid());
  const std::optional<Process> process = Process::find(id);
  return fmt::format("{} {} {} {} {} {:x}\n", host_name(), id, process ? own_scope() : "unknown",
                     process ? process->start : "0", ancestry_of(id), std::random_device()());
}

}  // namespace

Lease::Lease(Path file, std::string subject, Seconds expiry)
    : file_(std::move(file)),
      subject_(std::move(subject)),
      expiry_(expiry),
      holder_(describe_this_process()) {
  while (!try_to_create(file_)) {
    const std::string seen = peek(file_).value_or("");
    outwait(seen);
    if (try_to_take_over(seen)) break;
  }
  since_renewal_ = {};
  keeper_ = std::jthread([this](const std::stop_token& stop) {
    const auto period = std::chrono::ceil<std::chrono::milliseconds>(expiry_ / kRenewalsPerExpiry);
    while (sleep_unless_stopped(stop, period)) {
      try {
        const std::lock_guard lock(mutex_);
        renew();
      } catch (const std::exception&) {
        continue;  // `confirm` reports it if it lasts
      }
    }
  });
}

Lease::~Lease() {
  keeper_ = {};
  if (std::error_code ignored; is_mine()) fs::remove(file_, ignored);
}

// The length never changes, so that a renewal needs no room on the disk.
std::string Lease::contents() const { return fmt::format("{}{:012}\n", holder_, renewals_); }

bool Lease::is_mine() const { return peek(file_).value_or("").starts_with(holder_); }

bool Lease::try_to_create(const Path& file) const {
  std::optional<File> created = File::create_new(file);
  if (!created) return false;
  try {
    created->write(contents());
    created->close();
  } catch (const InputError&) {
    unlink(file.c_str());
    throw;
  }
  return true;
}

void Lease::outwait(const std::string& seen) const {
  const Holder holder = Holder::of(seen);
  const bool is_local = holder.scope == own_scope();
  if (!is_local && !holder.host.empty()) {
    log_info("{} was in use on {}; watching for up to {} whether it still is", subject_, holder.host,
             format_duration(expiry_.count()));
  }
  for (const Stopwatch clock; path_exists(file_); std::this_thread::sleep_for(expiry_ / 200)) {
    const double waited = clock.seconds() / expiry_.count();
    const std::string now = peek(file_).value_or(seen);
    bool is_alive = now != seen;
    if (is_local) {
      if (Process::find(holder.id).value_or(Process()).start != holder.start) return;
      is_alive = waited > (ancestry_of(holder.id) == holder.ancestry ? 0.05 : 1);
    }
    if (is_alive) {
      fail("{}: is in use by another job (process {} on {}); wait for it, end it, or choose another --output",
           subject_, Holder::of(now).id, Holder::of(now).host);
    }
    if (waited > 1) return;
  }
}

// Of all who find the same stale lease, only one can make the claim that is named after it.
bool Lease::try_to_take_over(const std::string& stale) const {
  const Path claim = fmt::format("{}.{}", file_.string(), digest_of(stale));
  std::error_code ignored;
  if (!try_to_create(claim)) {
    for (const Stopwatch clock; path_exists(claim); std::this_thread::sleep_for(expiry_ / 200)) {
      if (clock.seconds() > expiry_.count()) fs::remove(claim, ignored);
    }
    return false;
  }
  const bool is_unchanged = path_exists(file_) && peek(file_).value_or("") == stale;
  if (is_unchanged) {
    fs::rename(claim, file_);
  } else {
    fs::remove(claim, ignored);
  }
  return is_unchanged;
}

void Lease::renew() {
  if (!is_mine()) {
    fail("{}: another job has taken over, or {} was deleted; this job writes no more", subject_,
         file_.string());
  }
  ++renewals_;
  File file = File::open_for_writing(file_);
  file.write(contents());
  file.close();
  since_renewal_ = {};
}

void Lease::confirm() {
  const std::lock_guard lock(mutex_);
  if (since_renewal_.seconds() > expiry_.count() / 2) renew();
}

}  // namespace shoal
