#include "apps/server/server.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <sys/resource.h>

#include <set>
#include <thread>

#include "apps/server/http.h"
#include "base/log.h"
#include "base/units.h"

namespace shoal::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr int kTextPort = 8000;
constexpr int64_t kMaxTurnedAway = 64;  // at once; beyond them, a connection is only closed

// Many sites allow only 1,024 open files, unless a process asks for more.
int64_t allow_connections(int64_t wanted) {
  constexpr int64_t kOtherFiles = 256 + kMaxTurnedAway;
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, wanted + kOtherFiles));
  setrlimit(RLIMIT_NOFILE, &files);
  const int64_t allowed = std::clamp<int64_t>(static_cast<int64_t>(files.rlim_cur) - kOtherFiles, 1, wanted);
  if (allowed < wanted) log_warning("`ulimit -n` allows only {}", counted(allowed, "connection"));
  return allowed;
}

// Clients take `localhost` for 127.0.0.1 more often than for ::1.
tcp::endpoint resolve(asio::io_context& context, const std::string& host, int port) {
  error_code error;
  const auto found =
      tcp::resolver(context).resolve(host, std::to_string(port), tcp::resolver::numeric_service, error);
  if (host.empty() || error || found.empty()) fail("--host: cannot find the address of '{}'", host);
  const auto v4 =
      std::ranges::find_if(found, [](const auto& entry) { return entry.endpoint().address().is_v4(); });
  return v4 != found.end() ? v4->endpoint() : found.begin()->endpoint();
}

void report_fault(const std::exception_ptr& ending) {
  try {
    if (ending) std::rethrow_exception(ending);
  } catch (const boost::system::system_error&) {
    return;  // how every connection ends
  } catch (const std::exception& error) {
    log_warning("a connection failed through a fault in Shoal: {}", error.what());
  }
}

}  // namespace

class Server::Listener {
 public:
  Listener(const Job& job, const Session& session, const ServerOptions& options)
      : job_(job),
        service_(job, session, options),
        max_connections_(allow_connections(options.max_connections)) {
    listen(options.host,
           options.port.value_or(service_.policy() != nullptr ? service_.policy()->usual_port() : kTextPort));
    asio::co_spawn(context_, accept_connections(), report_fault);
    asio::co_spawn(context_, check_connections(), report_fault);
    thread_ = std::jthread([this] { context_.run(); });
  }

  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  ~Listener() {
    service_.dispatcher().stop_helpers();
    context_.stop();
  }

  void run(Coordinator& coordinator) {
    log_info("ready at {}", url_);
    service_.dispatcher().run(coordinator);
    const auto is_answering = [this] { return std::ranges::any_of(served_, &Connection::awaits_answers); };
    // The monitor ends the process if a client is too slow for the drain.
    while (asio::post(context_, asio::use_future(is_answering)).get()) std::this_thread::sleep_for(10ms);
  }

 private:
  void listen(const std::string& host, int port) {
    const tcp::endpoint endpoint = resolve(context_, host, port);
    error_code error;
    if (acceptor_.open(endpoint.protocol(), error) ||
        acceptor_.set_option(tcp::acceptor::reuse_address(true), error) || acceptor_.bind(endpoint, error) ||
        acceptor_.listen(tcp::acceptor::max_listen_connections, error)) {
      fail("cannot listen on port {} of {}: {}; choose another --port or --host", port, host,
           error.message());
    }
    const asio::ip::address address = endpoint.address();
    const std::string name = address.is_v6() ? fmt::format("[{}]", address.to_string()) : address.to_string();
    url_ = fmt::format("{}://{}:{}", service_.policy() != nullptr ? "ws" : "http",
                       address.is_unspecified() ? job_.host_of(0) : name, acceptor_.local_endpoint().port());
    log_info("listening at {}", url_);
    if (!address.is_loopback() && !service_.has_api_key()) {
      log_warning(
          "anyone who can reach {} may use the model without an API key; set SHOAL_API_KEY or --api-key",
          url_);
    }
  }

  Task<> accept_connections() {
    asio::steady_timer pause(context_);
    while (true) {
      error_code error;
      Socket socket = co_await acceptor_.async_accept(asio::redirect_error(asio::use_awaitable, error));
      if (!error) {
        start(std::move(socket));
        continue;
      }
      // Such as too many open files, which trying again at once would not fix.
      pause.expires_after(10ms);
      co_await pause.async_wait(asio::use_awaitable);
    }
  }

  void start(Socket socket) {
    constexpr double kTurnAwaySeconds = 2;
    const bool has_room = std::ssize(served_) < max_connections_;
    if (!has_room && std::ssize(turned_away_) == kMaxTurnedAway) return;
    const auto connection = std::make_shared<Connection>(
        std::move(socket), has_room ? service_.options().client_timeout : kTurnAwaySeconds);
    std::set<Connection*>& group = has_room ? served_ : turned_away_;
    group.insert(connection.get());
    const auto on_end = [connection, &group](const std::exception_ptr& ending) {
      group.erase(connection.get());
      connection->close();
      report_fault(ending);
    };
    if (has_room) {
      asio::co_spawn(context_, serve_http(connection, service_), on_end);
      return;
    }
    const Refusal refusal = {
        429, fmt::format("the server has its {} open; connect again later, or raise --max-connections",
                         counted(max_connections_, "connection"))};
    service_.metrics().count_response(refusal.status);
    asio::co_spawn(context_, turn_away(connection, refusal.to_json()), on_end);
  }

  Task<> check_connections() {
    asio::steady_timer timer(context_);
    while (true) {
      timer.expires_after(200ms);
      co_await timer.async_wait(asio::use_awaitable);
      std::ranges::for_each(served_, &Connection::check);
      std::ranges::for_each(turned_away_, &Connection::check);
    }
  }

  const Job& job_;
  Service service_;
  int64_t max_connections_;
  std::string url_;
  std::set<Connection*> served_;
  std::set<Connection*> turned_away_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  std::jthread thread_;
};

Server::Server(const Job& job, const Session& session, const ServerOptions& options)
    : listener_(std::make_unique<Listener>(job, session, options)) {}

Server::~Server() = default;

void Server::run(Coordinator& coordinator) { listener_->run(coordinator); }

}  // namespace shoal::server
