#include "models/smolvlm/tiles.h"

#include <algorithm>
#include <utility>

#include "models/shared/image_processor.h"

namespace shoal::smolvlm {
namespace {

Option<EngineOptions> splitting_option() {
  return family_option<EngineOptions>(
      "do_image_splitting", takes::truth(),
      "For SmolVLM, whether an image is also shown as tiles, or only as a whole (default: the checkpoint's)",
      kProcessorKwarg);
}

struct Size {
  int64_t width = 0;
  int64_t height = 0;
};

// Keeps the shape, in transformers' arithmetic: the shorter side is rounded down.
Size with_longest_edge(Size size, int64_t edge) {
  const double aspect = static_cast<double>(size.width) / static_cast<double>(size.height);
  if (size.width >= size.height) return {edge, static_cast<int64_t>(static_cast<double>(edge) / aspect)};
  return {static_cast<int64_t>(static_cast<double>(edge) * aspect), edge};
}

Size scaled(Size original, int64_t longest_edge) {
  Size size = with_longest_edge(original, longest_edge);
  int64_t& shorter = original.width >= original.height ? size.height : size.width;
  shorter = std::max<int64_t>(round_up(shorter, 2), 1);
  return size;
}

Size in_whole_tiles(Size size, int64_t tile) {
  const Size stretched = with_longest_edge(size, round_up(std::max(size.width, size.height), tile));
  return {round_up(std::max<int64_t>(stretched.width, 1), tile),
          round_up(std::max<int64_t>(stretched.height, 1), tile)};
}

}  // namespace

OptionTable<EngineOptions> tiling_options() { return {longest_edge_option(), splitting_option()}; }

Tiler Tiler::read(const ModelSource& source, const PatchFormat& patches) {
  constexpr int64_t kUsualTile = 364;
  const JsonObject processor = load_processor(source.folder);
  processor.require_neutral("do_resize", "true");
  const auto read_edge = [&](std::string_view key, int64_t usual) {
    return processor.has(key) ? processor.object(key).count("longest_edge", std::nullopt, kMaxEdge) : usual;
  };
  // Without a processor's file, as in a folder for `plan`, the tiles are taken to suit the encoder.
  const int64_t usual_tile = processor.keys().empty()
                                 ? source.config.object("vision_config").count("image_size", 224, kMaxEdge)
                                 : kUsualTile;
  return {.patches = with_colours(patches, processor),
          .filter = read_filter(processor, Filter::lanczos),
          .longest_edge = longest_edge_option()
                              .value_in<int64_t>(source.options)
                              .value_or(read_edge("size", std::min(4 * usual_tile, kMaxEdge))),
          .tile_size = read_edge("max_image_size", usual_tile),
          .splits = splitting_option()
                        .value_in<bool>(source.options)
                        .value_or(processor.get("do_image_splitting", true))};
}

TileGrid Tiler::grid_for(int64_t width, int64_t height) const {
  const Size size = in_whole_tiles(scaled({width, height}, longest_edge), tile_size);
  const TileGrid grid = {size.height / tile_size, size.width / tile_size};
  return splits && grid.rows * grid.columns > 1 ? grid : TileGrid();
}

// Rounding a side up to an even length can add a pixel.
int64_t Tiler::max_crops() const {
  const int64_t across = ceil_div(round_up(longest_edge, 2), tile_size);
  return splits ? TileGrid{across, across}.crop_count() : 1;
}

// Each resizing rounds to bytes, so none of transformers' can be left out.
ImageInput Tiler::cut(const Image& image) const {
  const auto resized = [&](Image from, Size size) {
    return resize(std::move(from), size.width, size.height, filter, Resizer::pillow_13);
  };
  const Size size = scaled({image.width, image.height}, longest_edge);
  Image whole = resized(image, size);
  if (splits) whole = resized(std::move(whole), in_whole_tiles(size, tile_size));

  const TileGrid grid = grid_for(image.width, image.height);
  ImageInput input;
  input.patches.reserve(grid.crop_count() * crop_patches() * patches.values());
  for (int64_t tile = 0; tile < grid.rows * grid.columns; ++tile) {
    add_crop(whole.square_at(tile % grid.columns * tile_size, tile / grid.columns * tile_size, tile_size),
             patches, input);
  }
  add_crop(resized(std::move(whole), {tile_size, tile_size}), patches, input);
  return input;
}

}  // namespace shoal::smolvlm
