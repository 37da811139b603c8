#pragma once

#include "image/image.h"

namespace shoal::cogwam {

// The one image that CogWAM's client makes of its cameras: the head's above, and the wrists' side by side.
Image stitch_cameras(const Image& head, const Image& left_wrist, const Image& right_wrist);

}  // namespace shoal::cogwam
