#include "apps/cli/config_file.h"

#include <algorithm>

#include "apps/cli/spellings.h"
#include "models/registry.h"

namespace shoal::cli {
namespace {

// Throws for an unknown key.
const std::string& flag_of(const TomlValue& entry, const std::vector<Flag>& flags) {
  if (const Flag* flag = find_flag(flags, entry.key)) return flag->name;
  std::string nearest = nearest_flag(flags, entry.key);
  if (entry.key.find('-') == std::string::npos) std::ranges::replace(nearest, '-', '_');
  entry.reject_key({nearest});
}

void add(const TomlValue& entry, const std::string& flag, Settings& settings) {
  if (!settings.emplace(flag, entry).second) entry.reject("is given twice, in two spellings");
}

Settings settings_of_command(const TomlValue& table, const std::string& model_type,
                             const std::vector<Flag>& flags) {
  const std::vector<std::string> types = model_types();
  Settings general;
  Settings special;
  for (const TomlValue& entry : table.items) {
    if (entry.kind != TomlValue::Kind::table) {
      add(entry, flag_of(entry, flags), general);
      continue;
    }
    if (std::ranges::count(types, entry.key) == 0) entry.reject_key(types);
    for (const TomlValue& inner : entry.items) {
      const std::string& flag = flag_of(inner, flags);
      if (entry.key == model_type) add(inner, flag, special);
    }
  }
  special.merge(general);
  return special;
}

}  // namespace

Settings settings_in(const TomlValue& file, const std::string& command, const std::string& model_type,
                     const FlagsByCommand& flags) {
  std::vector<std::string> commands;
  std::vector<Flag> all_flags;
  for (const auto& [name, its_flags] : flags) {
    commands.push_back(name);
    all_flags.insert(all_flags.end(), its_flags.begin(), its_flags.end());
  }

  if (const TomlValue* nodes = file.find("nodes"); nodes != nullptr && nodes->kind == TomlValue::Kind::list) {
    nodes->reject("describes a cluster; give this file to --cluster");
  }
  if (const TomlValue* tasks = file.find("tasks");
      tasks != nullptr && !tasks->items.empty() && tasks->items[0].kind == TomlValue::Kind::table) {
    tasks->reject("describes a suite; give this file to --suite");
  }
  Settings shared;
  Settings own;
  for (const TomlValue& entry : file.items) {
    if (entry.kind != TomlValue::Kind::table) {
      const std::string& flag = flag_of(entry, all_flags);
      if (find_flag(flags.at(command), flag) != nullptr) add(entry, flag, shared);
      continue;
    }
    if (entry.key == "dataset") continue;  // a task's, which `fetch` reads
    if (!flags.contains(entry.key)) entry.reject_key(commands);
    Settings theirs = settings_of_command(entry, model_type, flags.at(entry.key));
    if (entry.key == command) own = std::move(theirs);
  }
  own.merge(shared);
  return own;
}

}  // namespace shoal::cli
