#pragma once

#include "layers/basic.h"

namespace shoal {

struct AttentionPoolSpec {
  HeadsSpec heads;
  LinearSpec query;
  LinearSpec key_value;
  LinearSpec output;
};

// Makes one feature of a few patches, whose mean attends to them.
class AttentionPool {
 public:
  AttentionPool(const AttentionPoolSpec& spec, Loader& loader);

  int64_t outputs() const { return output_.outputs(); }
  // `patches` has an equal run of rows for each of the features.
  void apply(Runtime& runtime, Tensor patches, Tensor features) const;

 private:
  Heads heads_;
  Linear query_;
  Linear key_value_;
  Linear output_;
};

}  // namespace shoal
