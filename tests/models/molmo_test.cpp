#include <gmock/gmock.h>

#include "models/molmo/crops.h"
#include "models/molmo/points.h"
#include "models/molmo2/points.h"
#include "support/files.h"
#include "weights/safetensors.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::FloatNear;
using ::testing::IsEmpty;
using ::testing::Pointwise;

molmo::CropConfig crop_config(std::string_view folder) {
  return molmo::read_config({JsonObject::load(test_data(folder) / "config.json"), test_data(folder)}).crops;
}

std::vector<float> from_upstream(const std::string& name) {
  const SafetensorsFile results(test_data("molmo/expected.safetensors"));
  return StoredTensor{name, &results.file(), results.tensors().at(name)}.read_floats();
}

ImageInput crops_of(const std::string& name) {
  const molmo::CropConfig config = crop_config("molmo/model");
  const Image image = load_image(test_data("molmo/images") / (name + ".png"));
  return molmo::cut_crops(config, image, molmo::choose_tiling(config, image.width, image.height));
}

TEST(MolmoCrops, HaveUpstreamsPixelsAndMasks) {
  EXPECT_THAT(crops_of("wide").patches, Pointwise(FloatNear(1e-4F), from_upstream("image_wide.pixels")));
  for (const std::string image : {"wide", "tall", "large"}) {
    EXPECT_THAT(crops_of(image).coverage,
                Pointwise(FloatNear(1e-6F), from_upstream("image_" + image + ".image_masks")));
  }
}

TEST(MolmoCrops, TileRealSizesAsUpstreamDoes) {
  struct Case {
    int64_t width;
    int64_t height;
    molmo::Tiling tiling;
    size_t tokens;
  };
  const molmo::CropConfig config = crop_config("full-size/molmo");
  for (const Case& known : {Case{100, 80, {1, 1}, 316},
                            {337, 336, {1, 2}, 412},
                            {640, 480, {2, 3}, 740},
                            {1024, 1024, {3, 3}, 972},
                            {1920, 1080, {3, 4}, 1196},
                            {600, 2000, {6, 2}, 1252},
                            {4000, 100, {1, 1}, 316}}) {
    EXPECT_EQ(molmo::choose_tiling(config, known.width, known.height), known.tiling) << known.width;
    size_t tokens = 0;
    for (const molmo::FeatureGrid& grid : molmo::arrange_features(config, known.tiling)) {
      tokens += 2 + (grid.size() * (grid.front().size() + 1));
    }
    EXPECT_EQ(tokens, known.tokens) << known.width;
  }
}

TEST(MolmoPoints, AreInPixelsOfTheOriginal) {
  const auto parse = [](std::string_view completion) { return molmo::parse_points(completion, 200, 1000); };
  EXPECT_THAT(parse(R"(The exit: <point x="50.0" y="25.5" alt="box">box</point>)"),
              ElementsAre(FieldsAre(100, 255)));
  EXPECT_THAT(parse(R"(<points x1="0" y1="100" x2=" 7.5" y2="1" x3="101" y3="5" x4="9" y4="3)"),
              ElementsAre(FieldsAre(0, 1000), FieldsAre(15, 10)));
  EXPECT_THAT(parse(R"(There are none. x="" y="" x="1.2.3" y="4" x)"), IsEmpty());
}

TEST(Molmo2Points, AreInPixelsOfTheirOwnImage) {
  const auto parse = [](const std::string& completion, const std::vector<molmo2::ImageSize>& images) {
    Result result = {.text = completion};
    molmo2::add_points_of_text(images, result);
    return result;
  };
  const Result one =
      parse(R"(It is <points alt="a door" coords="1 1 500 025 2 1000 000 3 1001 500">here</points>.)",
            {{200, 1000}});
  EXPECT_THAT(one.points, ElementsAre(FieldsAre(100, 25), FieldsAre(200, 0)));
  EXPECT_THAT(one.point_images, IsEmpty());

  const Result two = parse(
      "<points coords=\"2 1 100 100;1 2 100 100\t3 3 100 100\">a</points> <points coords=\"2 1 500 500\"/>",
      {{200, 1000}, {50, 10}});
  EXPECT_THAT(two.points, ElementsAre(FieldsAre(5, 1), FieldsAre(20, 100), FieldsAre(25, 5)));
  EXPECT_THAT(two.point_images, ElementsAre(1, 0, 1));

  for (const char* none : {"There are none.", R"(<points coords="1 1 500 100)", R"(<points coords="">)",
                           R"(<points coords="1 1 5 x">)"}) {
    EXPECT_THAT(parse(none, {{200, 1000}}).points, IsEmpty()) << none;
  }
}

}  // namespace
}  // namespace shoal::testing
