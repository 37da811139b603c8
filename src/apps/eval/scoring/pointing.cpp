#include "apps/eval/scoring/pointing.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shoal::eval {
namespace {

// Gives each of the fewer points one of the more, adding them one by one along a shortest augmenting path.
class Assignment {
 public:
  Assignment(std::span<const Point> fewer, std::span<const Point> more)
      : fewer_(fewer),
        more_(more),
        row_price_(fewer.size()),
        column_price_(more.size()),
        row_of_(more.size(), -1) {
    for (int64_t row = 0; row < std::ssize(fewer); ++row) add(row);
  }

  // For each of the more.
  const std::vector<int64_t>& partners() const { return row_of_; }

 private:
  // The bound keeps absurd coordinates from turning prices into infinities.
  double reduced_cost(int64_t row, size_t column) const {
    const double distance = std::hypot(fewer_[row].x - more_[column].x, fewer_[row].y - more_[column].y);
    return std::min(distance, 1e12) - row_price_[row] - column_price_[column];
  }

  void add(int64_t new_row) {
    std::vector<double> distance(more_.size(), std::numeric_limits<double>::infinity());
    std::vector<int64_t> column_before(more_.size(), -1);
    std::vector<bool> is_settled(more_.size());
    int64_t last = -1;
    for (int64_t row = new_row; row >= 0; row = row_of_[last]) {
      const double so_far = last < 0 ? 0 : distance[last];
      int64_t nearest = -1;
      for (int64_t column = 0; column < std::ssize(more_); ++column) {
        if (is_settled[column]) continue;
        if (const double through = so_far + reduced_cost(row, column); through < distance[column]) {
          distance[column] = through;
          column_before[column] = last;
        }
        if (nearest < 0 || distance[column] < distance[nearest]) nearest = column;
      }
      last = nearest;
      is_settled[last] = true;
    }
    row_price_[new_row] += distance[last];
    for (size_t column = 0; column < more_.size(); ++column) {
      if (!is_settled[column] || row_of_[column] < 0) continue;
      row_price_[row_of_[column]] += distance[last] - distance[column];
      column_price_[column] -= distance[last] - distance[column];
    }
    for (; last >= 0; last = column_before[last]) {
      row_of_[last] = column_before[last] < 0 ? new_row : row_of_[column_before[last]];
    }
  }

  std::span<const Point> fewer_;
  std::span<const Point> more_;
  std::vector<double> row_price_;
  std::vector<double> column_price_;
  std::vector<int64_t> row_of_;
};

bool is_inside(const Image& mask, Point point) {
  const int64_t x = std::llrint(point.x);
  const int64_t y = std::llrint(point.y);
  return x >= 0 && x < mask.width && y >= 0 && y < mask.height &&
         mask.pixels[((y * mask.width) + x) * kChannels] != 0;
}

}  // namespace

std::vector<int64_t> match_points(std::span<const Point> points, std::span<const Point> targets) {
  if (points.size() <= targets.size()) return Assignment(points, targets).partners();
  const Assignment assignment(targets, points);
  std::vector<int64_t> point_of(targets.size());
  for (int64_t point = 0; point < std::ssize(points); ++point) {
    if (const int64_t target = assignment.partners()[point]; target >= 0) point_of[target] = point;
  }
  return point_of;
}

PointingScore score_pointing(std::span<const Point> points, std::span<const Point> targets,
                             const std::function<const Image&(size_t)>& mask_of) {
  if (targets.empty()) return points.empty() ? PointingScore{1, 1, 1} : PointingScore();
  const std::vector<int64_t> point_of = match_points(points, targets);
  double hits = 0;
  for (size_t target = 0; target < targets.size(); ++target) {
    const Image& mask = mask_of(target);
    if (point_of[target] >= 0 && is_inside(mask, points[point_of[target]])) ++hits;
  }
  if (hits == 0) return {};
  const auto said = static_cast<double>(points.size());
  const auto meant = static_cast<double>(targets.size());
  return {2 * hits / (said + meant), hits / said, hits / meant};
}

}  // namespace shoal::eval
