#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "image/image.h"
#include "shoal/request.h"

namespace shoal::eval {

// Pairs points with targets so that the distances add up to the least (the Hungarian method). Returns each
// target's point, or -1.
std::vector<int64_t> match_points(std::span<const Point> points, std::span<const Point> targets);

struct PointingScore {
  double f1 = 0;
  double precision = 0;
  double recall = 0;
};

// Deitke et al. 2024: a point is right if its nearest pixel lies in the mask of the target that it is paired
// with. Without targets, only pointing at nothing scores. `mask_of` is asked for every target, in order.
PointingScore score_pointing(std::span<const Point> points, std::span<const Point> targets,
                             const std::function<const Image&(size_t target)>& mask_of);

}  // namespace shoal::eval
