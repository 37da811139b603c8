#include <gmock/gmock.h>

#include <set>

#include "support/described.h"

namespace shoal::testing {
namespace {

using ::testing::IsEmpty;

// From the configuration alone, without a look at the list.
std::set<std::string> implied_names(const Checkpoint& checkpoint) {
  const std::unique_ptr<Model> model = describe_model({checkpoint.config(), checkpoint.folder()});
  std::set<std::string> names;
  const TensorTable& table = model->description().tensors;
  const std::vector<Storage> storage = configured_storage(checkpoint, table);
  for (size_t id = 0; id < table.size(); ++id) {
    if (!companion_in(table[id].name).empty()) continue;
    for (const StoredPart& part : stored_parts(checkpoint, table[id], storage[id])) names.insert(part.name);
  }
  return names;
}

TEST(TensorTable, OfAFullSizeModelGivesExactlyTheNamesOfItsRealList) {
  for (const auto& [family, count] :
       {std::pair{"molmo", 2549}, {"cogvlm", 2915}, {"paddleocr-vl", 620}, {"cogwam", 2272}}) {
    const Checkpoint checkpoint(test_data("full-size") / family, {.conventions = folder_conventions()});
    std::set<std::string> listed;
    for (const auto& [name, file] : checkpoint.tensor_files()) listed.insert(name);
    EXPECT_EQ(listed.size(), count);
    EXPECT_EQ(implied_names(checkpoint), listed);
  }
}

// Only the list itself tells the number of tokens.
TEST(TensorTable, OfCogWamHasTheShapesOfItsRealList) {
  const Described cogwam("full-size/cogwam");
  for (const TensorSpec& tensor : cogwam.model->description().tensors) {
    if (!companion_in(tensor.name).empty()) continue;
    EXPECT_EQ(cogwam.checkpoint.shape_of(tensor.name), tensor.shape) << tensor.name;
  }
}

TEST(TensorTable, OfAFullSizeModelHasItsPublishedSize) {
  for (const auto& [family, count] : {std::pair{"paddleocr-vl", 958'588'736LL}, {"qwen3_5", 2'213'241'664}}) {
    const Described described(std::string("full-size/") + family);
    int64_t values = 0;
    for (const TensorSpec& tensor : described.model->description().tensors) {
      values += element_count(tensor.shape);
    }
    EXPECT_EQ(values, count);
  }
}

TEST(TensorTable, HasTheNamesAndShapesOfTheReferenceCheckpoints) {
  for (const char* folder : {"molmo/model", "gemma3/model", "cogvlm/model", "paddleocr-vl/model",
                             "qwen3_5/model", "cogwam/model"}) {
    const Described reference(folder);
    EXPECT_THAT(reference.inventory.missing, IsEmpty());
    EXPECT_THAT(reference.inventory.unexpected, ::testing::Each(::testing::StartsWith("mtp.")));
    EXPECT_THAT(reference.inventory.misshapen, IsEmpty());
  }
  EXPECT_EQ(Described("gemma3/model").model->description().tensors.size(), 80);
}

TEST(Families, RefuseByNameWhatTheyCannotRun) {
  const std::string llama =
      R"("model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "vocab_size": 9,
                               "num_hidden_layers": 1, "num_attention_heads": 4, )";
  const std::vector<std::pair<std::string, std::string>> refusals = {
      {R"("model_type": "bert", "architectures": ["BertModel"])", "unknown architecture BertModel"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "embedding model"},
      {R"("architectures": ["CogVLMForCausalLM"], "num_multi_query_heads": 8)", "CogVLM2"},
      {R"("model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "a multiple of linear_num_key_heads"},
      {R"("framework": {"name": "CogWAM", "world_action_mot": {"interaction_mode": "joint"}})",
       "interaction_mode selects"},
      {llama + R"("num_key_value_heads": 3)", "3 key/value heads do not divide 4"},
      {llama + R"("rope_scaling": {"type": "longrope", "factor": 2})", "rope_scaling.short_factor must be"},
      {llama + R"("hidden_act": "relu")", "hidden_act is relu"},
  };
  for (const auto& [keys, message] : refusals) {
    EXPECT_THAT([&] { describe_model({JsonObject::parse("{" + keys + "}", "config.json")}); },
                is_rejected_with(message));
  }
}

}  // namespace
}  // namespace shoal::testing
