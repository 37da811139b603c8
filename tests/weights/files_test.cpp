#include "support/files.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "weights/checkpoint.h"
#include "weights/hub.h"
#include "weights/safetensors_writer.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

std::string safetensors_bytes(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header +
         std::string(data_bytes, '\0');
}

std::string one_tensor(const std::string& shape, const std::string& offsets) {
  return R"({"w": {"dtype": "F32", "shape": )" + shape + R"(, "data_offsets": )" + offsets + "}}";
}

TEST(Safetensors, NamesWhatIsWrongWithAFile) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "cut short"},
      {safetensors_bytes(one_tensor("[2]", "[0, 8]"), 7), "cut short"},
      {safetensors_bytes(one_tensor("[2]", "[0, 8]"), 8).substr(0, 20), "cut short"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\3\4 a pickled model", "pickle weights are not supported"},
      {safetensors_bytes(one_tensor("[3]", "[0, 8]"), 8),
       "w.data_offsets span 8 bytes, but F32 [3] needs 12"},
      {safetensors_bytes(one_tensor("[2]", "[8, 0]"), 8), "w.data_offsets must be"},
      {safetensors_bytes(one_tensor("[-2]", "[0, 8]"), 8), "w.shape is impossible"},
      {safetensors_bytes(one_tensor("[4294967296, 4294967296]", "[0, 0]"), 0), "w.shape is impossible"},
  };
  const ScratchFolder folder;
  for (const auto& [contents, message] : faults) {
    const Path path = folder.write("bad.safetensors", contents);
    EXPECT_THAT([&] { return SafetensorsFile(path); },
                ::testing::AllOf(is_rejected_with(path.string() + ": "), is_rejected_with(message)));
  }
}

class TwoShards : public ::testing::Test {
 protected:
  TwoShards() {
    folder.write("config.json", "{}");
    const std::vector<float> values = {1, 2, 3};
    const auto tensor = [&](const char* name) {
      return TensorGroup::from_bytes({name, "F32", {3}}, std::as_bytes(std::span(values)));
    };
    write_shards(folder.path(), {tensor("a"), tensor("b")}, /*max_shard_bytes=*/12);
  }

  void open() const { Checkpoint(folder.path()).require_weights(); }

  ScratchFolder folder;
  Path second = folder.path() / "model-00002-of-00002.safetensors";
};

TEST_F(TwoShards, ReadBackThroughTheirIndex) {
  const Checkpoint checkpoint(folder.path());
  EXPECT_EQ(checkpoint.at("b").file->name(), second);
  EXPECT_THAT(checkpoint.at("b").read_floats(), ElementsAre(1, 2, 3));
  EXPECT_THAT([&] { checkpoint.at("c"); }, is_rejected_with("the tensor c is missing"));
}

TEST_F(TwoShards, AMissingOneIsNamed) {
  std::filesystem::remove(second);
  EXPECT_THAT([&] { open(); }, is_rejected_with(second.string() + ": this shard is missing"));
}

TEST_F(TwoShards, AnIndexThatDisagreesIsRefused) {
  folder.write(kIndexFile, R"({"weight_map": {"a": "model-00002-of-00002.safetensors"}})");
  EXPECT_THAT([&] { open(); }, is_rejected_with("lacks a, which model.safetensors.index.json places there"));
  folder.write(kIndexFile, R"({"weight_map": {"a": "../other.safetensors"}})");
  EXPECT_THAT([&] { open(); }, is_rejected_with("outside the folder"));
}

class HubCache : public ::testing::Test {
 protected:
  HubCache() {
    for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"}) {
      unsetenv(variable);
    }
  }

  Path add_snapshot(const std::string& cache, const std::string& revision) const {
    return folder.write(cache + "/models--org--name/snapshots/" + revision + "/config.json", "{}")
        .parent_path();
  }
  void point(const char* variable, const char* at) const {
    setenv(variable, (folder.path() / at).c_str(), 1);
  }

  ScratchFolder folder;
};

TEST_F(HubCache, IsFoundAsHuggingFacesClientFindsIt) {
  point("XDG_CACHE_HOME", "xdg");
  EXPECT_THAT([] { resolve_model_folder("org/name"); }, is_rejected_with("hf download org/name"));
  const Path in_xdg = add_snapshot("xdg/huggingface/hub", "1");
  const Path in_home = add_snapshot("home/hub", "2");
  const Path in_cache = add_snapshot("cache", "3");
  EXPECT_EQ(resolve_model_folder("org/name"), in_xdg);
  point("HF_HOME", "home");
  EXPECT_EQ(resolve_model_folder("org/name"), in_home);
  point("HF_HUB_CACHE", "cache");
  EXPECT_EQ(resolve_model_folder("org/name"), in_cache);
}

TEST_F(HubCache, OfSeveralRevisionsOnlyMainIsTaken) {
  point("HF_HUB_CACHE", "cache");
  add_snapshot("cache", "old");
  const Path current = add_snapshot("cache", "new");
  EXPECT_THAT([] { resolve_model_folder("org/name"); }, is_rejected_with("several revisions"));
  folder.write("cache/models--org--name/refs/main", "new\n");
  EXPECT_EQ(resolve_model_folder("org/name"), current);
  EXPECT_EQ(resolve_model_folder("org/name", "main"), current);
  EXPECT_EQ(resolve_model_folder("org/name", current.filename()), current);
  for (const char* absent : {"v2", "", ".."}) {
    EXPECT_THAT([&] { resolve_model_folder("org/name", absent); }, is_rejected_with("lacks the revision"));
  }
  EXPECT_THAT([&] { resolve_model_folder(current, "main"); }, is_rejected_with("no revisions"));
}

}  // namespace
}  // namespace shoal::testing
