#pragma once

#include "base/json.h"
#include "text/jinja/value.h"

namespace shoal::jinja {

// A variable for each key.
Variables variables_of(const OrderedJson& object);

}  // namespace shoal::jinja
