#include "apps/server/served_model.h"

#include <nlohmann/json.hpp>

#include "apps/server/response.h"

namespace shoal::server {

ServedModel::ServedModel(const Session& served, const ServerOptions& flags)
    : session(served), options(flags), name(flags.served_model_name.value_or(served.options().model)) {}

void ServedModel::require_name(const std::string& given) const {
  const Path folder = (Path(session.options().model) / "").lexically_normal().parent_path();
  if (given.empty() || given == name || given == session.options().model || given == folder ||
      given == folder.filename()) {
    return;
  }
  throw UnknownModel(
      fmt::format("the model here is {}, not {}; ask for that, or start the server with --served-model-name",
                  as_json_string(name), as_json_string(given)));
}

std::string ServedModel::describe() const {
  return to_text({{"id", name},
                  {"object", "model"},
                  {"created", started},
                  {"owned_by", "shoal"},
                  {"max_model_len", session.plan().limits.max_model_len}});
}

}  // namespace shoal::server
