#pragma once

#include <memory>

#include "layers/specs.h"

namespace shoal::cogvlm {

// The matrices that one type of token takes in a layer.
struct ExpertSpec {
  LinearSpec query_key_value;
  LinearSpec output;
  MlpSpec mlp;
};

// For a layer whose vision tokens take this expert, and whose text tokens take its own matrices.
std::shared_ptr<const RowModules> with_vision_expert(ExpertSpec vision);

}  // namespace shoal::cogvlm
