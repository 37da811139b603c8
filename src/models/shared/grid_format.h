#pragma once

#include <string>
#include <vector>

#include "models/interface/chat_format.h"
#include "models/shared/grid_model.h"
#include "models/shared/image_preparer.h"

namespace shoal {

// The checkpoint's chat template, with a grid of tokens for each image.
class GridFormat : public ChatFormat {
 public:
  // `vision` must outlive it. See ChatFormat for `withheld`.
  GridFormat(std::string family, const TextFiles& text, const GridModel::Vision& vision,
             const std::string& withheld = {});

  Prompt make_prompt(const Request& request) const override;
  bool has_chat_format() const override { return true; }
  bool takes_pixel_limits() const override { return true; }
  std::vector<int32_t> stop_ids() const override;

 private:
  void require_room(const PatchGrid& grid) const;
  std::vector<int32_t> encode(const Request& request) const;

  const GridTokens& tokens_;
  const GridModel::Vision& vision_;
  ImagePreparer images_;
};

}  // namespace shoal
