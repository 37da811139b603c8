#include "apps/server/http.h"

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/websocket/rfc6455.hpp>

#include <charconv>

#include "apps/server/websocket.h"
#include "base/units.h"

namespace shoal::server {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using boost::system::error_code;

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kBufferBytes = 2 * kMaxHeaderBytes;

// Without the query, and with its %XX decoded.
std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = target.data() + i + 1;
    const bool is_escape = target[i] == '%' && i + 2 < target.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += is_escape ? static_cast<char>(byte) : target[i];
    if (is_escape) i += 2;
  }
  return path;
}

// `more` holds whole lines, such as the one that says where the body ends.
std::string write_header(const Response& response, std::string_view more, bool keeps_alive) {
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\n{}{}Connection: {}\r\n\r\n",
      response.status, std::string_view(http::obsolete_reason(http::int_to_status(response.status))),
      response.content_type, response.header, more, keeps_alive ? "keep-alive" : "close");
}

std::string write_whole(const Response& response, bool keeps_alive, bool with_body = true,
                        std::string_view more = {}) {
  std::string bytes = write_header(
      response, fmt::format("{}Content-Length: {}\r\n", more, response.body.size()), keeps_alive);
  return with_body ? bytes + response.body : bytes;
}

// One request and its response.
class Exchange {
 public:
  Exchange(Connection& connection, Service& service, beast::flat_buffer& buffer)
      : connection_(connection), service_(service), buffer_(buffer), memory_(service.memory()) {
    parser_.header_limit(kMaxHeaderBytes);
    parser_.body_limit(service.options().max_body_size);
  }

  // Returns whether another may follow.
  Task<bool> run() {
    connection_.begin_transfer();
    error_code error;
    co_await http::async_read_header(connection_.socket(), buffer_, parser_,
                                     asio::redirect_error(asio::use_awaitable, error));
    const RequestHead head = read_head();
    cors_headers_ = service_.cors_headers(head, parser_.get()[http::field::access_control_request_headers]);
    std::optional<Response> response = error ? refuse_bytes(error) : service_.answer_head(head);
    if (!response && head.wants_websocket) {
      co_await serve_websocket(connection_, service_, parser_.get());
      co_return false;
    }
    if (!response) response = co_await read_body();
    if (response) {
      keeps_alive_ = !error && parser_.is_done() && parser_.keep_alive();
      co_await send_whole(*response);
    } else {
      keeps_alive_ = parser_.keep_alive();
      co_await relay_answer(head);
    }
    co_return keeps_alive_;
  }

 private:
  RequestHead read_head() const {
    const auto& request = parser_.get();
    if (!parser_.is_header_done()) return {};
    return {std::string(request.method_string()),
            path_of(request.target()),
            std::string(request[http::field::authorization]),
            beast::websocket::is_upgrade(request),
            std::string(request[http::field::host]),
            std::string(request[http::field::origin])};
  }

  // Throws if the fault is the connection's.
  Response refuse_bytes(const error_code& error) const {
    if (error == http::error::end_of_stream || error == http::error::partial_message ||
        error.category() != error_code(http::error::body_limit).category()) {
      throw boost::system::system_error(error);
    }
    if (error == http::error::body_limit) return service_.refuse_size().to_json();
    if (error == http::error::header_limit) {
      return Refusal{431, fmt::format("the header is over the limit of {}", format_bytes(kMaxHeaderBytes))}
          .to_json();
    }
    return Refusal{400, fmt::format("not valid HTTP: {}", error.message())}.to_json();
  }

  // Returns a refusal, if any.
  Task<std::optional<Response>> read_body() {
    const auto& request = parser_.get();
    if (const auto encoding = request[http::field::content_encoding];
        !encoding.empty() && encoding != "identity") {
      co_return Refusal{415, "Content-Encoding is not supported; send the body as it is"}.to_json();
    }
    if (beast::iequals(request[http::field::expect], "100-continue")) {
      co_await connection_.send("HTTP/1.1 100 Continue\r\n\r\n");
    }
    connection_.begin_transfer();
    while (!parser_.is_done()) {
      const size_t before = request.body().size();
      error_code error;
      co_await http::async_read_some(connection_.socket(), buffer_, parser_,
                                     asio::redirect_error(asio::use_awaitable, error));
      if (error) co_return refuse_bytes(error);
      const size_t more = request.body().size() - before;
      connection_.note_progress(more);
      if (!memory_.grow(static_cast<int64_t>(more))) co_return service_.refuse_memory().to_json();
    }
    connection_.end_transfer();
    co_return std::nullopt;
  }

  Task<> send_whole(const Response& response) {
    service_.metrics().count_response(response.status);
    const std::string bytes =
        write_whole(response, keeps_alive_, parser_.get().method() != http::verb::head, cors_headers_);
    co_await connection_.send(bytes);
  }

  Task<> relay_answer(const RequestHead& head) {
    Connection::Inbox inbox(connection_);
    service_.post(head, std::exchange(parser_.get().body(), {}), std::move(memory_), inbox.outbox());
    Outbox::Mail mail = co_await inbox.receive();
    if (!mail.is_stream) co_return co_await send_whole(mail.response);

    // HTTP/1.0 has no chunks, so its stream ends with the connection.
    const bool has_chunks = parser_.get().version() >= 11;
    keeps_alive_ = keeps_alive_ && has_chunks;
    service_.metrics().count_response(mail.response.status);
    std::string bytes = write_header(
        mail.response, cors_headers_ + (has_chunks ? "Transfer-Encoding: chunked\r\n" : ""), keeps_alive_);
    while (true) {
      const std::string& events = mail.response.body;
      bytes += has_chunks && !events.empty() ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
      if (has_chunks && mail.is_last) bytes += "0\r\n\r\n";
      co_await connection_.send(bytes);
      if (mail.is_last) break;
      bytes.clear();
      mail = co_await inbox.receive();
    }
  }

  Connection& connection_;
  Service& service_;
  beast::flat_buffer& buffer_;
  http::request_parser<http::string_body> parser_;
  Quota::Share memory_;
  std::string cors_headers_;
  bool keeps_alive_ = false;
};

}  // namespace

Task<> serve_http(std::shared_ptr<Connection> connection, Service& service) {
  beast::flat_buffer buffer(kBufferBytes);
  buffer.reserve(kMaxHeaderBytes);  // or else it reads 512 bytes at a time
  for (bool goes_on = true; goes_on;) {
    Exchange exchange(*connection, service, buffer);
    goes_on = co_await exchange.run();
  }
  co_await connection->linger();
}

Task<> turn_away(std::shared_ptr<Connection> connection, Response response) {
  const std::string bytes = write_whole(response, /*keeps_alive=*/false);
  co_await connection->send(bytes);
  co_await connection->linger();
}

}  // namespace shoal::server
