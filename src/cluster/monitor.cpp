#include "cluster/monitor.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/udp.hpp>
#include <boost/asio/steady_timer.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/stall.h"
#include "cluster/drain.h"
#include "cluster/rank_names.h"

namespace shoal {
namespace {

namespace asio = boost::asio;
using asio::ip::udp;
using boost::system::error_code;

constexpr double kLongestPeriodSeconds = 0.4;
constexpr double kLateBeats = 4.5;
// For the last line to get out before the launcher kills the ranks, and for a GPU to abort its transfers.
constexpr double kLingerSeconds = 0.8;
// After a drain's timeout, for the coordinator to save what is finished.
constexpr double kSavingSeconds = 2;
// Of --stall-timeout, after which a stall shows in the pulse.
constexpr double kSuspiciousPart = 0.25;

}  // namespace

class Monitor::Loop {
 public:
  Loop(const JobOptions& options, const WorkClock& clock)
      : options_(options),
        clock_(clock),
        period_(options.heartbeat_timeout > 0 ? std::min(kLongestPeriodSeconds, options.heartbeat_timeout / 8)
                                              : kLongestPeriodSeconds) {}
  ~Loop() {
    // An end that has been announced is carried out.
    if (!is_ending) context_.stop();
  }

  uint16_t bind(const Interface& interface) {
    error_code error;
    if (socket_.open(udp::v4(), error) || socket_.bind({asio::ip::address_v4(interface.address), 0}, error)) {
      fail("cannot open a port for heartbeats on {}: {}", interface.describe(), error.message());
    }
    socket_.non_blocking(true);
    return socket_.local_endpoint().port();
  }

  void start(int rank, std::vector<Peer> peers, const Secret& secret) {
    rank_ = rank;
    peers_ = std::move(peers);
    secret_ = secret;
    heard_.resize(peers_.size());
    if (socket_.is_open()) receive();
    if (rank != 0) send(0, Beat::Kind::alive);
    // Spread over the period, or their bursts would overflow rank 0's socket.
    tick_after(period_ * (rank + 1) / static_cast<double>(peers_.size()));
    thread_ = std::jthread([this] { context_.run(); });
  }

  void before_ending(std::function<void()> warn) {
    const std::lock_guard lock(mutex_);
    warn_ = std::move(warn);
  }

  std::vector<Pulse> pulses() const {
    const std::lock_guard lock(heard_mutex_);
    std::vector<Pulse> all = {{.times = clock_.read(), .is_stalled = is_stalled_}};
    for (const Heard& heard : std::span(heard_).subspan(1)) {
      all.push_back({heard.silent_seconds > kLateBeats * period_, heard.times, heard.is_stalled});
    }
    return all;
  }

  std::atomic<bool> waits_for_drains = false;
  std::atomic<bool> is_ending = false;

 private:
  struct Heard {
    uint64_t last_number = 0;
    // In our own ticks rather than by the clock, so that a job that is suspended as a whole survives.
    double silent_seconds = 0;
    WorkTimes times;
    bool is_stalled = false;
  };

  void tick_after(double seconds) {
    timer_.expires_after(std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6)));
    timer_.async_wait([this](const error_code& /*cancelled*/) {
      tick();
      tick_after(period_);
    });
  }

  void tick() {
    if (is_ending) {
      if (is_speaker_) tell_all_to_end();
      lingered_seconds_ += period_;
      if (lingered_seconds_ > kLingerSeconds) std::_Exit(kExitStoppedEarly);
      return;
    }
    {
      const std::lock_guard lock(heard_mutex_);
      for (Heard& heard : heard_) heard.silent_seconds += period_;
    }
    watch_own_progress();
    if (rank_ == 0) {
      watch_workers();
      watch_waits();
      watch_drain();
    } else {
      const Beat::Kind health = is_stalled_ ? Beat::Kind::stalled : Beat::Kind::alive;
      send(0, seconds_since_drain() ? Beat::Kind::draining : health);
      watch_coordinator();
    }
  }

  bool is_silent_for(int rank, double seconds) const {
    return options_.heartbeat_timeout > 0 && heard_[rank].silent_seconds > seconds;
  }

  bool is_stall(double seconds, double part = 1) const {
    return options_.stall_timeout > 0 && seconds > part * options_.stall_timeout;
  }

  void watch_own_progress() {
    const auto [seconds, activity] = ExpectProgress::find_stall(period_).value_or(ExpectProgress::Stall());
    is_stalled_ = is_stall(seconds, kSuspiciousPart);
    if (!is_stall(seconds)) return;
    end(fmt::format("rank {} on {} has made no progress for {} s while {}", rank_, peers_[rank_].host,
                    options_.stall_timeout, activity));
  }

  // Ranks that wait poll, and so look alive. But if none computes, what they wait for is not coming.
  void watch_waits() {
    int64_t computing = 0;
    std::vector<RankOnHost> waiting;
    const std::vector<Pulse> now = pulses();
    last_waits_.resize(now.size());
    for (int rank = 0; rank < std::ssize(now); ++rank) {
      computing += now[rank].times.computing;
      const int64_t waited = now[rank].times.waiting;
      if (std::exchange(last_waits_[rank], waited) != waited) waiting.push_back({rank, peers_[rank].host});
    }
    // A rank that has stalled by itself gives the better message, and one that is not heard may be computing.
    const bool is_explained =
        std::ranges::any_of(now, [](const Pulse& it) { return it.is_stalled || it.is_late; });
    if (std::exchange(last_computing_, computing) != computing || is_explained) deadlocked_seconds_ = 0;
    if (waiting.empty()) return;
    deadlocked_seconds_ += period_;
    if (!is_stall(deadlocked_seconds_)) return;
    end(fmt::format(
        "the job has made no progress for {} s: no rank computes, and the link to {} carries nothing",
        options_.stall_timeout, name_ranks(waiting)));
  }

  void watch_workers() {
    std::vector<RankOnHost> silent;
    bool is_any_lost = false;
    bool hears_other_hosts = false;
    for (int rank = 1; rank < std::ssize(peers_); ++rank) {
      is_any_lost = is_any_lost || is_silent_for(rank, options_.heartbeat_timeout);
      // Ranks that went together pass the timeout a little apart.
      if (is_silent_for(rank, options_.heartbeat_timeout / 2)) {
        silent.push_back({rank, peers_[rank].host});
      } else if (peers_[rank].host != peers_[0].host) {
        hears_other_hosts = true;
      }
    }
    if (is_any_lost) report_loss(silent, !hears_other_hosts);
  }

  // Rank 0 gets the first word, and then the low ranks in turn.
  void watch_coordinator() {
    constexpr int kTurns = 4;
    if (is_silent_for(0, options_.heartbeat_timeout + (period_ * (2 + std::min(rank_, kTurns))))) {
      report_loss({{0, peers_[0].host}}, /*may_be_cut_off=*/true);
    }
  }

  void report_loss(const std::vector<RankOnHost>& silent, bool may_be_cut_off) {
    const Peer& me = peers_[rank_];
    std::string line =
        fmt::format("lost {}: no heartbeat for {} s", name_ranks(silent), options_.heartbeat_timeout);
    const int first = silent.front().rank;
    if (heard_[first].last_number == 0) {
      line +=
          fmt::format(", nor any before, between {} and {}; check that UDP passes there, or give --interface",
                      me.interface.describe(), peers_[first].interface.describe());
    } else if (may_be_cut_off && silent.front().host != me.host) {
      line += fmt::format(" (or else rank {} on {} is cut off)", rank_, me.host);
    }
    end(line);
  }

  void watch_drain() {
    const std::optional<double> waited = seconds_since_drain();
    if (!waited || is_ending) return;
    if (!waits_for_drains) {
      end("stopped by SIGUSR1 before any request had begun; run the same command again");
    } else if (*waited > options_.drain_timeout + kSavingSeconds) {
      end("stopped by SIGUSR1 in the middle of a step, after --drain-timeout; run the same command again");
    }
  }

  // With a line if this rank is the one that says why.
  void end(const std::string& line = "") {
    if (is_ending.exchange(true)) return;
    is_speaker_ = !line.empty();
    if (is_speaker_) tell_all_to_end();
    log_last_line(line);
    const std::lock_guard lock(mutex_);
    if (warn_) warn_();
  }

  void tell_all_to_end() {
    for (int rank = 0; rank < std::ssize(peers_); ++rank) {
      if (rank != rank_) send(rank, Beat::Kind::ending);
    }
  }

  // A beat that cannot be sent is one more that does not arrive.
  void send(int to, Beat::Kind kind) {
    const Beat::Sealed sealed = Beat{rank_, to, ++sent_, kind, clock_.read()}.seal(secret_);
    error_code ignored;
    socket_.send_to(asio::buffer(sealed),
                    {asio::ip::address_v4(peers_[to].interface.address), peers_[to].port}, 0, ignored);
  }

  void receive() {
    socket_.async_receive(asio::buffer(datagram_), [this](const error_code& error, size_t length) {
      const std::optional<Beat> beat =
          error ? std::nullopt : Beat::open(std::span(datagram_).first(length), secret_);
      if (beat && beat->to == rank_ && beat->number > heard_.at(beat->from).last_number) accept(*beat);
      receive();
    });
  }

  void accept(const Beat& beat) {
    {
      const std::lock_guard lock(heard_mutex_);
      heard_[beat.from] = {
          .last_number = beat.number, .times = beat.times, .is_stalled = beat.kind == Beat::Kind::stalled};
    }
    if (beat.kind == Beat::Kind::draining) request_drain();
    if (beat.kind == Beat::Kind::ending) end();
    if (rank_ == 0 && !is_ending) send(beat.from, Beat::Kind::alive);
  }

  JobOptions options_;
  const WorkClock& clock_;
  double period_;  // seconds
  int rank_ = 0;
  std::vector<Peer> peers_;
  Secret secret_;

  std::vector<Heard> heard_;
  mutable std::mutex heard_mutex_;  // for changing that, and for other threads
  uint64_t sent_ = 0;
  std::atomic<bool> is_stalled_ = false;
  std::vector<int64_t> last_waits_;  // by rank; these two as in WorkTimes, at the last tick
  int64_t last_computing_ = 0;
  double deadlocked_seconds_ = 0;
  bool is_speaker_ = false;
  double lingered_seconds_ = 0;
  std::array<unsigned char, sizeof(Beat::Sealed) + 1> datagram_ = {};  // so that a longer one shows

  std::mutex mutex_;  // for `warn_`
  std::function<void()> warn_;
  asio::io_context context_{1};
  udp::socket socket_{context_};
  asio::steady_timer timer_{context_};
  std::jthread thread_;
};

Monitor::Monitor(const JobOptions& options, const WorkClock& clock)
    : loop_(std::make_unique<Loop>(options, clock)) {}
Monitor::~Monitor() = default;

uint16_t Monitor::bind(const Interface& interface) { return loop_->bind(interface); }
void Monitor::start(int rank, std::vector<Peer> peers, const Secret& secret) {
  loop_->start(rank, std::move(peers), secret);
}
void Monitor::wait_for_drains() { loop_->waits_for_drains = true; }
void Monitor::before_ending(std::function<void()> warn) { loop_->before_ending(std::move(warn)); }
bool Monitor::is_ending() const { return loop_->is_ending; }

std::vector<Pulse> Monitor::pulses() const { return loop_->pulses(); }

}  // namespace shoal
