#pragma once

#include "apps/eval/data/fields.h"
#include "apps/eval/task.h"

namespace shoal::eval {

// As Deitke et al. 2024 prepare AI2D. Repeated and blank choices go. If the others are the letters that label
// parts of the diagram, they are shown without letters of their own.
void word_as_diagram(const Fields& fields, Item& item);

}  // namespace shoal::eval
