#pragma once

#include <memory>

#include "layers/basic.h"
#include "layers/token_types.h"

namespace shoal {

// A part of a decoder layer that treats each row on its own: a projection or the MLP.
class RowModule {
 public:
  virtual ~RowModule() = default;

  virtual int64_t outputs() const = 0;
  virtual void apply(Runtime& runtime, const TokenTypes& types, Tensor input, Tensor output) const = 0;
};

// A Linear or an Mlp that all rows take.
template <typename Layer>
class PlainModule final : public RowModule {
 public:
  explicit PlainModule(Layer layer) : layer_(std::move(layer)) {}

  int64_t outputs() const override { return layer_.outputs(); }
  void apply(Runtime& runtime, const TokenTypes& /*types*/, Tensor input, Tensor output) const override {
    layer_.apply(runtime, input, output);
  }

 private:
  Layer layer_;
};

// Loads a decoder layer's row modules. A family derives from it to put its own in their place.
class RowModules {
 public:
  virtual ~RowModules() = default;

  virtual std::unique_ptr<RowModule> query_key_value(const LinearSpec& spec, Loader& loader) const {
    return std::make_unique<PlainModule<Linear>>(Linear(spec, loader));
  }
  virtual std::unique_ptr<RowModule> attention_output(const LinearSpec& spec, Loader& loader) const {
    return std::make_unique<PlainModule<Linear>>(Linear(spec, loader));
  }
  virtual std::unique_ptr<RowModule> mlp(const MlpSpec& spec, Loader& loader) const {
    return std::make_unique<PlainModule<Mlp>>(Mlp(spec, loader));
  }
};

}  // namespace shoal
