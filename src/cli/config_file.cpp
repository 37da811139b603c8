#include "cli/config_file.h"

#include <algorithm>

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

void add(const TomlValue& entry, const std::string& flag, std::map<std::string, TomlValue>& settings) {
  if (!settings.emplace(flag, entry).second) entry.reject("is given twice, in two spellings");
}

}  // namespace

std::map<std::string, TomlValue> read_config_file(const Path& path, const std::string& command,
                                                  const FlagNames& flags) {
  std::vector<std::string> commands;
  std::vector<std::string> all_flags;
  for (const auto& [name, its_flags] : flags) {
    commands.push_back(name);
    all_flags.insert(all_flags.end(), its_flags.begin(), its_flags.end());
  }

  const TomlValue file = TomlValue::load(path);
  if (const TomlValue* nodes = file.find("nodes"); nodes != nullptr && nodes->kind == TomlValue::Kind::list) {
    nodes->reject("describes a cluster; give this file to --cluster");
  }
  std::map<std::string, TomlValue> shared;
  std::map<std::string, TomlValue> own;
  for (const TomlValue& entry : file.items) {
    if (entry.kind != TomlValue::Kind::table) {
      const std::string flag = flag_of(entry, all_flags);
      if (std::ranges::count(flags.at(command), flag) > 0) add(entry, flag, shared);
      continue;
    }
    if (!flags.contains(entry.key)) entry.reject_key(commands);
    for (const TomlValue& inner : entry.items) {
      const std::string flag = flag_of(inner, flags.at(entry.key));
      if (entry.key == command) add(inner, flag, own);
    }
  }
  own.merge(shared);
  return own;
}

}  // namespace shoal::cli
