#include "weights/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <optional>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "weights/other_formats.h"

namespace shoal {
namespace {

// In the order of Hugging Face's own client.
Path cache_folder() {
  if (const auto cache = environment_path("HF_HUB_CACHE")) return *cache;
  if (const auto cache = environment_path("HUGGINGFACE_HUB_CACHE")) return *cache;
  if (const auto home = environment_path("HF_HOME")) return *home / "hub";
  return user_cache_folder() / "huggingface/hub";
}

bool is_hub_name(const std::string& name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) && name.front() != '.' &&
         name.front() != '/' && name.back() != '/';
}

std::optional<Path> find_revision(const Path& repository, const std::string& revision) {
  const Path reference = repository / "refs" / revision;
  std::error_code absent;
  std::string commit = std::filesystem::is_regular_file(reference, absent) ? read_file(reference) : revision;
  std::erase_if(commit, [](unsigned char c) { return std::isspace(c) != 0; });
  const bool is_name = !commit.empty() && commit.find_first_of("./") == std::string::npos;
  Path snapshot = repository / "snapshots" / commit;
  return is_name && path_exists(snapshot) ? std::optional(std::move(snapshot)) : std::nullopt;
}

std::optional<Path> find_snapshot(const Path& repository) {
  if (std::optional<Path> main = find_revision(repository, "main")) return main;
  // A download by commit writes no reference.
  std::error_code absent;
  const std::vector<Path> snapshots(std::filesystem::directory_iterator(repository / "snapshots", absent),
                                    {});
  if (snapshots.size() > 1) {
    fail("{}: holds several revisions and none is main; choose one with --revision",
         (repository / "snapshots").string());
  }
  return snapshots.empty() ? std::nullopt : std::optional(snapshots.front());
}

}  // namespace

Path resolve_model_folder(const std::string& name, const std::optional<std::string>& revision) {
  if (path_exists(name)) {
    if (revision) fail("{}: is a folder, which has no revisions; leave --revision out", name);
    if (std::filesystem::is_directory(name)) return name;
    if (std::filesystem::is_regular_file(name)) refuse_other_format(File::open(name));
    fail("{}: is a file; give the folder that holds it", name);
  }
  if (!is_hub_name(name)) fail("{}: no such folder", name);
  const size_t slash = name.find('/');
  const Path cache = cache_folder();
  const Path repository = cache / ("models--" + name.substr(0, slash) + "--" + name.substr(slash + 1));
  const std::optional<Path> snapshot =
      revision ? find_revision(repository, *revision) : find_snapshot(repository);
  if (!snapshot && revision) {
    fail(
        "{0}: the Hugging Face cache ({1}) lacks the revision {2}; fetch it with: hf download {0} --revision "
        "{2}",
        name, cache.string(), *revision);
  }
  if (!snapshot) {
    fail("{}: neither a folder nor a model in the Hugging Face cache ({}); fetch it with: hf download {}",
         name, cache.string(), name);
  }
  return *snapshot;
}

}  // namespace shoal
