#include "weights/yaml.h"

#include <nlohmann/json.hpp>
#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/text_file.h"

namespace shoal {
namespace {

Json scalar_of(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;  // quoted
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  if (int64_t whole = 0; YAML::convert<int64_t>::decode(node, whole)) return whole;
  if (double number = 0; YAML::convert<double>::decode(node, number)) return number;
  return text;
}

// Aliases can make a small file huge, or endless.
Json convert(const YAML::Node& node, int depth, int64_t& values_left) {
  constexpr int kMaxDepth = 64;
  if (depth > kMaxDepth || --values_left < 0) fail("nested too deep or too large for a configuration");
  Json json;
  if (node.IsScalar()) {
    json = scalar_of(node);
  } else if (node.IsSequence()) {
    json = Json::array();
    for (const YAML::Node& item : node) json.push_back(convert(item, depth + 1, values_left));
  } else if (node.IsMap()) {
    json = Json::object();
    for (const auto& entry : node) json[entry.first.Scalar()] = convert(entry.second, depth + 1, values_left);
  }
  return json;
}

}  // namespace

JsonObject load_yaml(const Path& path) try {
  constexpr int64_t kMaxBytes = int64_t{1} << 20;
  const YAML::Node root = YAML::Load(read_text(path, kMaxBytes));
  if (!root.IsMap()) fail("{}: expected a YAML map of settings", path.string());
  int64_t values_left = 100'000;
  return JsonObject::of(blaming(path.string(), [&] { return convert(root, 0, values_left); }), path);
} catch (const YAML::Exception& error) {
  fail("{}: not valid YAML at line {}, column {}: {}", path.string(), error.mark.line + 1,
       error.mark.column + 1, error.msg);
}

}  // namespace shoal
