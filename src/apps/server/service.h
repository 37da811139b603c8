#pragma once

#include <memory>
#include <optional>
#include <string>

#include "apps/server/api_key.h"
#include "apps/server/dispatcher.h"
#include "apps/server/origin_guard.h"
#include "apps/server/served_model.h"

namespace shoal::server {

// What of a request's header decides its way.
struct RequestHead {
  std::string method;
  std::string path;
  std::string authorization;
  bool wants_websocket = false;
  std::string host;
  std::string origin;
};

// The routes, whatever carries them. The job, the session and the options must outlive it.
class Service {
 public:
  Service(const Job& job, const Session& session, const ServerOptions& options);

  const ServerOptions& options() const { return model_.options; }
  bool has_api_key() const { return api_key_.is_set(); }
  // Null for a model that gives text.
  const Policy* policy() const { return model_.session.frontend().policy(); }
  Metrics& metrics() { return metrics_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  // For the bodies of all open requests.
  Quota& memory() { return memory_; }
  // Of a body that is over its own limit, and of one that `memory` has no room for.
  Refusal refuse_size() const;
  Refusal refuse_memory() const;

  // The header lines that let a browser show the response to a page, if its origin is allowed.
  std::string cors_headers(const RequestHead& head, std::string_view asked_headers) const;
  // The response, if it needs no body. Otherwise `post` is next, or the WebSocket may open.
  std::optional<Response> answer_head(const RequestHead& head) const;
  void post(const RequestHead& head, std::string body, Quota::Share memory, std::shared_ptr<Outbox> outbox);

  // A policy's WebSocket. A response of kTextType ends it.
  const std::string& greeting() const { return greeting_; }
  void post_message(std::string_view message, Quota::Share memory, std::shared_ptr<Outbox> outbox);

 private:
  Response report_health() const;
  Response answer_get(const std::string& path) const;

  const Job& job_;
  ServedModel model_;
  ApiKey api_key_;
  OriginGuard origin_guard_;
  std::string greeting_;
  Quota memory_;
  Metrics metrics_;
  Dispatcher dispatcher_;
};

}  // namespace shoal::server
