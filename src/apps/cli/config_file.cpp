#include "apps/cli/config_file.h"

#include <algorithm>

#include "engine/model.h"

namespace shoal::cli {
namespace {

std::string replaced(std::string text, char from, char to) {
  std::ranges::replace(text, from, to);
  return text;
}

// A key may have dashes or underscores.
std::string flag_of(const TomlValue& entry, std::vector<std::string> known) {
  std::string flag = replaced(entry.key, '_', '-');
  if (std::ranges::count(known, flag) > 0) return flag;
  if (entry.key.find('-') == std::string::npos) {
    for (std::string& name : known) name = replaced(name, '-', '_');
  }
  entry.reject_key(known);
}

void add(const TomlValue& entry, const std::string& flag, Settings& settings) {
  if (!settings.emplace(flag, entry).second) entry.reject("is given twice, in two spellings");
}

Settings settings_of_command(const TomlValue& table, const std::string& family,
                             const std::vector<std::string>& flags) {
  const std::vector<std::string> families = family_names();
  Settings general;
  Settings special;
  for (const TomlValue& entry : table.items) {
    if (entry.kind != TomlValue::Kind::table) {
      add(entry, flag_of(entry, flags), general);
      continue;
    }
    if (std::ranges::count(families, entry.key) == 0) entry.reject_key(families);
    for (const TomlValue& inner : entry.items) {
      const std::string flag = flag_of(inner, flags);
      if (entry.key == family) add(inner, flag, special);
    }
  }
  special.merge(general);
  return special;
}

}  // namespace

Settings settings_in(const TomlValue& file, const std::string& command, const std::string& family,
                     const FlagNames& flags) {
  std::vector<std::string> commands;
  std::vector<std::string> all_flags;
  for (const auto& [name, its_flags] : flags) {
    commands.push_back(name);
    all_flags.insert(all_flags.end(), its_flags.begin(), its_flags.end());
  }

  if (const TomlValue* nodes = file.find("nodes"); nodes != nullptr && nodes->kind == TomlValue::Kind::list) {
    nodes->reject("describes a cluster; give this file to --cluster");
  }
  Settings shared;
  Settings own;
  for (const TomlValue& entry : file.items) {
    if (entry.kind != TomlValue::Kind::table) {
      const std::string flag = flag_of(entry, all_flags);
      if (std::ranges::count(flags.at(command), flag) > 0) add(entry, flag, shared);
      continue;
    }
    if (!flags.contains(entry.key)) entry.reject_key(commands);
    Settings theirs = settings_of_command(entry, family, flags.at(entry.key));
    if (entry.key == command) own = std::move(theirs);
  }
  own.merge(shared);
  return own;
}

}  // namespace shoal::cli
