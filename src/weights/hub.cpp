#include "weights/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <optional>
#include <vector>

#include "base/error.h"
#include "weights/other_formats.h"

namespace shoal {
namespace {

std::string environment_text(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<Path> environment_path(const char* variable) {
  const std::string value = environment_text(variable);
  if (value.empty()) return std::nullopt;
  return value.starts_with("~/") ? environment_text("HOME") + value.substr(1) : value;
}

// In the order of Hugging Face's own client.
Path cache_folder() {
  if (const auto cache = environment_path("HF_HUB_CACHE")) return *cache;
  if (const auto cache = environment_path("HUGGINGFACE_HUB_CACHE")) return *cache;
  if (const auto home = environment_path("HF_HOME")) return *home / "hub";
  if (const auto caches = environment_path("XDG_CACHE_HOME")) return *caches / "huggingface/hub";
  return Path(environment_text("HOME")) / ".cache/huggingface/hub";
}

bool is_hub_name(const std::string& name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) && name.front() != '.' &&
         name.front() != '/' && name.back() != '/';
}

std::optional<Path> find_snapshot(const Path& repository) {
  if (path_exists(repository / "refs/main")) {
    std::string revision = read_file(repository / "refs/main");
    std::erase_if(revision, [](unsigned char c) { return std::isspace(c) != 0; });
    Path snapshot = repository / "snapshots" / revision;
    if (!revision.empty() && path_exists(snapshot)) return snapshot;
  }
  // A download by commit writes no reference.
  std::error_code absent;
  const std::vector<Path> snapshots(std::filesystem::directory_iterator(repository / "snapshots", absent),
                                    {});
  if (snapshots.size() > 1) {
    fail("{}: holds several revisions and none is main; give the folder of one",
         (repository / "snapshots").string());
  }
  return snapshots.empty() ? std::nullopt : std::optional(snapshots.front());
}

}  // namespace

Path resolve_model_folder(const std::string& name) {
  if (path_exists(name)) {
    if (std::filesystem::is_directory(name)) return name;
    if (std::filesystem::is_regular_file(name)) refuse_other_format(File::open(name));
    fail("{}: is a file; give the folder that holds it", name);
  }
  if (!is_hub_name(name)) fail("{}: no such folder", name);
  const size_t slash = name.find('/');
  const Path cache = cache_folder();
  const auto snapshot =
      find_snapshot(cache / ("models--" + name.substr(0, slash) + "--" + name.substr(slash + 1)));
  if (!snapshot) {
    fail("{}: neither a folder nor a model in the Hugging Face cache ({}); fetch it with: hf download {}",
         name, cache.string(), name);
  }
  return *snapshot;
}

}  // namespace shoal
