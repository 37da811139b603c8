#include <fmt/format.h>
#include <gmock/gmock.h>

#include "models/cogwam/cameras.h"
#include "models/cogwam/flow.h"
#include "models/cogwam/planner.h"
#include "support/files.h"
#include "weights/safetensors.h"

namespace shoal::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

TEST(Noise, IsPyTorchs) {
  const SafetensorsFile expected(test_data("cogwam/expected.safetensors"));
  const StoredTensor noise = {"noise", &expected.file(), expected.tensors().at("first_step.noise")};
  EXPECT_THAT(cogwam::normal_noise(647902, 350), Pointwise(FloatNear(1e-5F), noise.read_floats()));
}

TEST(Schedule, IsRoundedToBfloat16UnlessChecking) {
  const cogwam::FlowConfig flow = {.shift = 5, .time_scale = 1000};
  EXPECT_NEAR(cogwam::flow_schedule(flow, 10, Precision::f32).times[1], 978.26, 0.01);
  EXPECT_EQ(cogwam::flow_schedule(flow, 10, Precision::fast).times[1], 980);
  EXPECT_EQ(cogwam::flow_schedule(flow, 1, Precision::fast).deltas[0], -1);
}

// Values that land on a half may round either way.
TEST(Cameras, AreStitchedAsTheClientDoes) {
  for (const std::string scene : {"a", "b"}) {
    const auto view = [&](const std::string& name) {
      return load_image(test_data(fmt::format("cogwam/images/{}_{}.png", scene, name)));
    };
    const Image stitched = cogwam::stitch_cameras(view("head"), view("left_wrist"), view("right_wrist"));
    const Image expected = view("composite");
    ASSERT_EQ(stitched.pixels.size(), expected.pixels.size());
    int differing = 0;
    for (size_t i = 0; i < stitched.pixels.size(); ++i) {
      ASSERT_NEAR(stitched.pixels[i], expected.pixels[i], 1);
      differing += stitched.pixels[i] == expected.pixels[i] ? 0 : 1;
    }
    EXPECT_LT(differing, 100);
  }
}

TEST(Update, IsParsedAsByTheOriginalsExpression) {
  const auto parsed = [](std::string_view body) {
    const std::optional<cogwam::MemoryUpdate> update = cogwam::parse_update(body);
    return update ? update->addition + "|" + update->subtask : "none";
  };
  EXPECT_EQ(parsed("Memory Add: a.\nCurrent Subtask: b."), "a.|b.");
  EXPECT_EQ(parsed("So:\n  MEMORY add:a\nb \n\n\u3000current subtask:\nc\nCurrent Subtask: d"),
            "a\nb|c\nCurrent Subtask: d");
  EXPECT_EQ(parsed("Memory Add: a Current Subtask: b\nCurrent Subtask: c"), "a Current Subtask: b|c");
  for (const char* body : {"", "My Memory Add: a\nCurrent Subtask: b", "Memory Add:\nCurrent Subtask: b",
                           "Memory Add: a\nCurrent Subtask:", "Memory Add: a Current Subtask: b",
                           "</think>\nMemory Add: a\nCurrent Subtask: b"}) {
    EXPECT_EQ(parsed(body), "none") << body;
  }
}

}  // namespace
}  // namespace shoal::testing
