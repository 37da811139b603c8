#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/bpe/pattern.h"
#include "weights/tensor_table.h"

// How configurations name PyTorch's modules.

namespace shoal {

// The tensor's name without its last component.
std::string module_of(const std::string& tensor);
// Whether PyTorch has it in an nn.Linear.
inline bool is_linear(const TensorSpec& tensor) { return tensor.is_matrix() && tensor.shape.size() == 2; }

// Equal for the names that a tensor has in a checkpoint and in any version of transformers, which nest a
// model's parts in different ways.
std::string without_nesting(std::string_view name);

// A regular expression of Python's, which a name must start with.
class NamePattern {
 public:
  // Errors blame that key.
  NamePattern(const std::string& expression, const JsonObject& settings, std::string_view key);

  bool matches(const std::string& name) const { return !pattern_.find_all(name).empty(); }

 private:
  bpe::Pattern pattern_;
};

// A list of modules. An entry is a run of whole components of a name, in which * is anything, or "re:" and a
// NamePattern.
class ModuleNames {
 public:
  ModuleNames(const JsonObject& settings, std::string_view key);

  bool contain(const TensorSpec& tensor) const;

 private:
  std::vector<std::string> runs_;  // without nesting, between dots
  std::vector<NamePattern> patterns_;
};

}  // namespace shoal
