#pragma once

#include <initializer_list>
#include <optional>

#include "layers/basic.h"

namespace shoal {

// An RMS norm over all heads at once, of which the rank holds some.
class WideNorm {
 public:
  struct Use {
    const WideNorm& norm;
    Tensor heads;
  };

  WideNorm(const NormSpec& spec, Loader& loader);

  // Collective, and in place. One exchange serves all, which have as many rows.
  static void apply(Runtime& runtime, std::initializer_list<Use> uses);

 private:
  Memory weight_;
  float epsilon_;
  Partition values_;
  Range held_;     // of heads
  Range counted_;  // those of them that no earlier rank holds too
  bool is_shared_;
};

class WideNorms {
 public:
  static std::optional<WideNorms> load_if(const std::optional<WideNormsSpec>& spec, Loader& loader) {
    return spec ? std::optional(WideNorms(*spec, loader)) : std::nullopt;
  }

  void apply(Runtime& runtime, const QueryKeyValue& projected) const {
    WideNorm::apply(runtime, {{query_, projected.queries}, {key_, projected.keys}});
  }

 private:
  WideNorms(const WideNormsSpec& spec, Loader& loader) : query_(spec.query, loader), key_(spec.key, loader) {}

  WideNorm query_;
  WideNorm key_;
};

}  // namespace shoal
