#include "apps/server/service.h"

#include <algorithm>
#include <map>

#include "apps/server/generation_calls.h"
#include "apps/server/policy_call.h"
#include "apps/server/tokenizer_calls.h"
#include "base/units.h"
#include "cluster/rank_names.h"

namespace shoal::server {
namespace {

constexpr int64_t kLargestBodiesHeld = 16;
constexpr int64_t kLeastMemory = int64_t{1} << 30;
constexpr std::string_view kOneModel = "/v1/models/";

using MakeCall = std::unique_ptr<Call> (*)(std::string, const ServedModel&);

const std::map<std::string, MakeCall>& post_routes() {
  static const std::map<std::string, MakeCall> routes = {{"/v1/chat/completions", make_chat_call},
                                                         {"/v1/completions", make_completion_call},
                                                         {"/generate", make_native_call},
                                                         {"/tokenize", make_tokenize_call},
                                                         {"/detokenize", make_detokenize_call}};
  return routes;
}

std::string advice_on_route(const std::string& path) {
  if (post_routes().contains("/v1" + path) || path == "/models") return "OpenAI's routes start with /v1";
  std::string routes = "this server has";
  for (const auto& [route, make_call] : post_routes()) routes += fmt::format(" {},", route);
  return routes + " /v1/models, /health and /metrics";
}

Response refuse_method(const RequestHead& head, bool takes_post) {
  Response response =
      Refusal{405, fmt::format("{} takes {}, not {}", head.path, takes_post ? "POST" : "GET", head.method)}
          .to_json();
  response.header = takes_post ? "Allow: POST\r\n" : "Allow: GET, HEAD\r\n";
  return response;
}

}  // namespace

Service::Service(const Job& job, const Session& session, const ServerOptions& options)
    : job_(job),
      model_(session, options),
      api_key_(options.api_key),
      origin_guard_(options),
      memory_(std::max(kLargestBodiesHeld * options.max_body_size, kLeastMemory)),
      metrics_(session.plan().limits.kv_pages * session.plan().layout.dp),
      dispatcher_(job, session.plan(), options.max_queued_requests, metrics_) {
  if (policy() != nullptr) greeting_ = policy()->greeting();
}

Refusal Service::refuse_size() const {
  return {413, fmt::format("the request is over the limit of {}; send less, or raise --max-body-size",
                           format_bytes(options().max_body_size))};
}

Refusal Service::refuse_memory() const {
  return {429, fmt::format("the open requests fill their {}; send this one again later",
                           format_bytes(memory_.limit()))};
}

Response Service::report_health() const {
  const std::vector<Pulse> pulses = job_.pulses();
  std::vector<RankOnHost> late;
  std::vector<RankOnHost> stalled;
  for (int rank = 0; rank < std::ssize(pulses); ++rank) {
    if (pulses[rank].is_late) late.push_back({rank, job_.host_of(rank)});
    if (pulses[rank].is_stalled) stalled.push_back({rank, job_.host_of(rank)});
  }
  if (!late.empty()) return Refusal{503, fmt::format("no heartbeat from {}", name_ranks(late))}.to_json();
  if (!stalled.empty()) return Refusal{503, fmt::format("no progress on {}", name_ranks(stalled))}.to_json();
  if (job_.is_draining() || job_.is_ending()) return Refusal{503, "the server is stopping"}.to_json();
  if (!dispatcher_.is_running()) return Refusal{503, "the model is loading"}.to_json();
  return {.body = R"({"status":"ok"})"};
}

Response Service::answer_get(const std::string& path) const try {
  if (path == "/health") return report_health();
  if (path == "/metrics") {
    return {.body = metrics_.render(job_), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (path == "/v1/models") {
    return {.body = fmt::format(R"({{"object":"list","data":[{}]}})", model_.describe_all())};
  }
  model_.require_name(path.substr(kOneModel.size()));
  return {.body = model_.describe(path.substr(kOneModel.size()))};
} catch (const InputError& error) {
  return Refusal::of(error).to_json();
}

std::string Service::cors_headers(const RequestHead& head, std::string_view asked_headers) const {
  if (!origin_guard_.allows(head.origin)) return {};
  std::string lines = fmt::format("Access-Control-Allow-Origin: {}\r\nVary: Origin\r\n", head.origin);
  if (head.method != "OPTIONS") return lines;
  return fmt::format("{}Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: {}\r\n",
                     lines, asked_headers);
}

std::optional<Response> Service::answer_head(const RequestHead& head) const {
  const std::string& path = head.path;
  if (const auto objection =
          has_api_key() ? std::nullopt : origin_guard_.objection_to(head.host, head.origin)) {
    return Refusal{403, *objection}.to_json();
  }
  // A browser asks first, and sends no key with that.
  if (head.method == "OPTIONS" && origin_guard_.allows(head.origin)) return Response{.body = "{}"};
  // Schedulers and load balancers ask for the health, and have no key.
  if ((path != "/health" || head.wants_websocket) && !api_key_.admits(head.authorization)) {
    return Refusal{401, "this server needs its API key, as in `Authorization: Bearer KEY`", "",
                   "invalid_api_key"}
        .to_json();
  }
  if (head.wants_websocket) {
    if (policy() != nullptr) return std::nullopt;
    return Refusal{400, "only a robot's policy is served over WebSocket, and this model gives text"}
        .to_json();
  }
  if (path == "/health" || path == "/metrics" || path == "/v1/models" || path.starts_with(kOneModel)) {
    return head.method == "GET" || head.method == "HEAD" ? answer_get(path)
                                                         : refuse_method(head, /*takes_post=*/false);
  }
  if (!post_routes().contains(path)) {
    return Refusal{404, fmt::format("there is no {}; {}", path, advice_on_route(path))}.to_json();
  }
  if (head.method != "POST") return refuse_method(head, /*takes_post=*/true);
  if (policy() != nullptr) {
    return Refusal{400, "this model is a robot's policy, which is served over WebSocket"}.to_json();
  }
  return std::nullopt;
}

void Service::post(const RequestHead& head, std::string body, Quota::Share memory,
                   std::shared_ptr<Outbox> outbox) {
  dispatcher_.admit(post_routes().at(head.path)(std::move(body), model_), std::move(outbox),
                    std::move(memory));
}

void Service::post_message(std::string_view message, Quota::Share memory, std::shared_ptr<Outbox> outbox) {
  std::unique_ptr<Call> call;
  try {
    call = make_policy_call(policy()->open_message(
        message, {.options = options().generation, .observation = options().observation}));
  } catch (const InputError& error) {
    outbox->finish(Refusal::of(error).to_plain_text());
    return;
  }
  dispatcher_.admit(std::move(call), std::move(outbox), std::move(memory));
}

}  // namespace shoal::server
