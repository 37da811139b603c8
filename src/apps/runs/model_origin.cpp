#include "apps/runs/model_origin.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "engine/options.h"
#include "weights/fingerprint.h"

namespace shoal {
namespace {

std::string digest_of_files(const Path& folder, const std::vector<std::string_view>& names) {
  Fingerprint parts;
  for (const std::string_view name : names) {
    if (path_exists(folder / name)) parts[std::string(name)] = digest_of_file(folder / name);
  }
  return digest_of(parts);
}

std::string digest_of_configuration(const DescribedModel& described) {
  const auto digest_of_folder = [&](const Path& folder) {
    return digest_of_files(folder, described.family.settings_files());
  };
  std::string digests = digest_of_folder(described.checkpoint.config_folder());
  for (const auto& [name, folder] : described.model->companions()) digests += digest_of_folder(folder);
  return digests;
}

}  // namespace

Origin origin_of(const Frontend& frontend, const GenerationOptions& generation) {
  const DescribedModel& described = frontend.described();
  const Checkpoint& checkpoint = described.checkpoint;
  Origin origin;
  origin.digests = {
      {kModelDigest, digest_of(digest_of_weights(checkpoint) + digest_of_configuration(described))},
      {"the model's generation_config.json",
       digest_of_files(checkpoint.config_folder(), {"generation_config.json"})},
      {"the tokenizer or chat template",
       digest_of_files(
           described.tokenizer_folder,
           {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
            "chat_template.json", "tokenizer.model", "added_tokens.json"})}};
  const EngineOptions& engine = described.options;
  origin.settings = settings_that_change_results(generation_options(), generation);
  origin.settings.merge(settings_that_change_results(engine_options(), engine));
  origin.settings.try_emplace("precision", "fast");  // the journal's format has it in any case
  if (const auto& chat = frontend.text().chat_template) {
    origin.digests["the --chat-template"] = digest_of(chat->text);
  }
  origin.digests.merge(take_fingerprint(described.adapters));
  if (engine.name_map) origin.digests["the name map"] = digest_of_file(*engine.name_map);
  return origin;
}

}  // namespace shoal
