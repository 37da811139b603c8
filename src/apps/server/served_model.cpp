#include "apps/server/served_model.h"

#include <nlohmann/json.hpp>

#include "apps/server/response.h"
#include "base/error.h"

namespace shoal::server {

ServedModel::ServedModel(const Session& served, const ServerOptions& flags)
    : session(served), options(flags), name(flags.served_model_name.value_or(served.options().model)) {
  if (is_adapter(name)) {
    fail("--lora-modules gives an adapter the model's own name, {}; choose another", name);
  }
}

void ServedModel::require_name(const std::string& given) const {
  const Path folder = (Path(session.options().model) / "").lexically_normal().parent_path();
  if (given.empty() || given == name || given == session.options().model || given == folder ||
      given == folder.filename() || is_adapter(given)) {
    return;
  }
  throw UnknownModel(fmt::format(
      "the model here is {}, not {}; ask for that{}, or start the server with --served-model-name",
      as_json_string(name), as_json_string(given),
      session.options().lora_modules.empty() ? "" : " or for an adapter in /v1/models"));
}

std::string ServedModel::describe(const std::string& given) const {
  OrderedJson entry = {{"id", is_adapter(given) ? given : name},
                       {"object", "model"},
                       {"created", started},
                       {"owned_by", "shoal"},
                       {"max_model_len", session.plan().limits.max_model_len},
                       {"max_num_seqs", session.plan().limits.max_sequences * session.plan().layout.dp}};
  if (is_adapter(given)) entry["parent"] = name;
  return to_text(entry);
}

std::string ServedModel::describe_all() const {
  std::string entries = describe(name);
  for (const Adapter& adapter : session.described().adapters.all()) {
    if (is_adapter(adapter.name())) entries += "," + describe(adapter.name());
  }
  return entries;
}

}  // namespace shoal::server
