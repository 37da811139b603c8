#pragma once

#include <string>

#include "apps/eval/summary.h"

namespace shoal::eval {

// One page of HTML that loads nothing and runs no script.
std::string make_report(const Summary& summary, const Dataset& dataset, const Journal& journal);

}  // namespace shoal::eval
