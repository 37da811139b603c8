#pragma once

#include <string>
#include <vector>

#include "apps/eval/pages/item_list.h"
#include "apps/eval/results/finished_item.h"

// What the pages of a run and of a comparison both show of an item.

namespace shoal::eval {

// A page embeds the images of so many items, its first.
inline constexpr int64_t kItemsWithThumbnails = 48;

// The first few images. Those that are `embedded` are thumbnails, of which the first has marks for the points
// and the targets. Others are links to their files.
std::string draw_images(const Page& page, const std::vector<std::string>& sources, bool are_embedded,
                        const std::vector<Point>& points = {}, const std::vector<Point>& targets = {});

// Its error, or each of its outputs with what that was taken for. `name` is like "Output".
void add_outputs(const FinishedItem& result, std::string_view name, Article& article);

}  // namespace shoal::eval
