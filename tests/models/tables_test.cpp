#include <gmock/gmock.h>

#include <set>

#include "checkpoint/bitsandbytes.h"
#include "support/described.h"

namespace shoal::testing {
namespace {

using ::testing::IsEmpty;

// From config.json alone, without a look at the index.
TEST(TensorTable, OfMolmo72BGivesExactlyTheNamesOfItsIndex) {
  const Described molmo("full-size/molmo");
  std::set<std::string> names;
  for (const TensorSpec& tensor : molmo.model->description().tensors) {
    names.insert(tensor.name);
    if (const auto quantization = configured_quantization(molmo.checkpoint.config(), tensor)) {
      for (const std::string& side : SideTensorNames(tensor.name, *quantization).all()) names.insert(side);
    }
  }
  std::set<std::string> listed;
  for (const auto& [name, file] : molmo.checkpoint.tensor_files()) listed.insert(name);
  EXPECT_EQ(names.size(), 2549);
  EXPECT_EQ(names, listed);
}

TEST(TensorTable, HasTheNamesAndShapesOfTheReferenceCheckpoints) {
  for (const char* folder : {"molmo/model", "gemma3/model"}) {
    const Described reference(folder);
    EXPECT_THAT(reference.inventory.missing, IsEmpty());
    EXPECT_THAT(reference.inventory.unexpected, IsEmpty());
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
      {R"("model_type": "molmo", "norm_after": true)", "Molmo-7B-O"},
      {R"("model_type": "molmo", "attention_layer_norm": true)", "Molmo-7B-O"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "embedding model"},
      {llama + R"("num_key_value_heads": 3)", "3 key/value heads do not divide 4"},
      {llama + R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type is dynamic"},
      {llama + R"("hidden_act": "relu")", "hidden_act is relu"},
  };
  for (const auto& [keys, message] : refusals) {
    EXPECT_THAT([&] { describe_model({JsonObject::parse("{" + keys + "}", "config.json")}); },
                is_rejected_with(message));
  }
}

}  // namespace
}  // namespace shoal::testing
