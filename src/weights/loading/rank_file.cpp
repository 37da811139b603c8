#include "weights/loading/rank_file.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "weights/formats/bitsandbytes.h"
#include "weights/loading/slicing.h"

namespace shoal {
namespace {

// The entries that hold one slice of a matrix, but for the group scales, whose count varies.
struct MatrixEntries {
  MatrixEntries(const RankShard& share, TensorId id)
      : name(share.table[id].name),
        pieces(cut_into_pieces(share.table[id], share.storage[id], share.slice(id))) {
    const Storage& storage = share.storage[id];
    for (const PieceCut& piece : pieces) {
      const std::string prefix = fmt::format("{}.{}.", name, values.size());
      const Window& window = piece.window;
      if (const std::optional<Quantization>& quantization = storage.quantization) {
        const Shape spans = {
            window.rows,
            quantization->form().for_window(window.first, window.stride, {}).spans_in(window.width)};
        values.push_back(
            {prefix + "codes", "U8", {window.rows, window.width * bits_of(quantization->codes) / 8}});
        scales.push_back({prefix + "scales",
                          quantization->nested ? "U8" : std::string(name_of(quantization->scale_dtype)),
                          spans});
        if (quantization->has_zero_points) zero_points.push_back({prefix + "zero_points", "I8", spans});
      } else {
        values.push_back(
            {prefix + "values", std::string(name_of(storage.dtype)), {window.rows, window.width}});
      }
    }
  }

  TensorEntry codebook() const { return {name + ".levels", "F32", {16}}; }
  TensorEntry scale_codebook() const { return {name + ".scale_levels", "F32", {kScaleCodebookSize}}; }
  TensorEntry scale_offset() const { return {name + ".scale_offset", "F32", {1}}; }
  TensorEntry group_size() const { return {name + ".group_size", "I64", {1}}; }
  TensorEntry group_scales(int64_t count) const { return {name + ".group_scales", "F32", {count}}; }

  std::string name;
  std::vector<PieceCut> pieces;
  std::vector<TensorEntry> values;  // by piece
  std::vector<TensorEntry> scales;  // these two by piece, if it has any
  std::vector<TensorEntry> zero_points;
};

TensorEntry order_entry(const RankShard& share, TensorId id) {
  return {share.table[id].name + ".input_order", "I32", {share.slice(id).columns.size()}};
}

TensorEntry floats_entry(const RankShard& share, TensorId id) {
  const Slice slice = share.slice(id);
  return {share.table[id].name, "F32", {slice.row_count(), slice.columns.size()}};
}

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

void write_pieces(const MatrixEntries& entries, const PieceReader& read, const TensorSink& sink) {
  constexpr int64_t kBatchValues = int64_t{16} << 20;
  for (size_t index = 0; index < entries.pieces.size(); ++index) {
    const Window& window = entries.pieces[index].window;
    const int64_t batch_rows = ceil_div(kBatchValues, window.width);
    for (int64_t batch = 0; batch < ceil_div(window.rows, batch_rows); ++batch) {
      const Range rows = nth_run(batch, batch_rows, window.rows);
      const auto write = [&](const TensorEntry& entry, const Memory& memory) {
        sink(entry.name, rows.begin * (entry.byte_count() / window.rows), memory.bytes());
      };
      const MatrixPiece part = read(window.row_range(rows));
      write(entries.values[index], part.values);
      if (part.quantized) write(entries.scales[index], part.quantized->scales);
      if (!entries.zero_points.empty()) write(entries.zero_points[index], part.block_scales().zero_points);
    }
  }
}

void add_matrix(const Checkpoint& checkpoint, const RankShard& share, TensorId id, int threads,
                std::vector<TensorGroup>& groups) {
  const MatrixEntries entries(share, id);
  const PieceReader read = piece_reader(checkpoint, share.table[id], share.storage[id], threads);
  TensorGroup& pieces = groups.emplace_back(
      TensorGroup{entries.values, [=](const TensorSink& sink) { write_pieces(entries, read, sink); }});
  pieces.entries.insert(pieces.entries.end(), entries.scales.begin(), entries.scales.end());
  pieces.entries.insert(pieces.entries.end(), entries.zero_points.begin(), entries.zero_points.end());
  if (share.storage[id].is_reordered()) {
    const std::vector<int32_t> order =
        read_input_order(checkpoint, share.table[id], share.storage[id], share.slice(id));
    groups.push_back(TensorGroup::from_bytes(order_entry(share, id), std::as_bytes(std::span(order))));
  }

  const MatrixPiece first_row = read(entries.pieces.front().window.row_range({0, 1}));
  if (!first_row.quantized || first_row.quantized->codes != CodeType::codebook4) return;
  groups.push_back(TensorGroup::from_bytes(entries.codebook(), bytes_of(first_row.quantized->codebook)));
  if (const std::optional<NestedScales>& nested = first_row.quantized->nested) {
    const int64_t count = nested->group_scales.size() / size_of(DType::f32);
    groups.push_back(TensorGroup::from_bytes(entries.scale_codebook(), nested->codebook.bytes()));
    groups.push_back(TensorGroup::from_bytes(entries.scale_offset(), bytes_of(nested->offset)));
    groups.push_back(TensorGroup::from_bytes(entries.group_size(), bytes_of(nested->group_size)));
    groups.push_back(TensorGroup::from_bytes(entries.group_scales(count), nested->group_scales.bytes()));
  }
}

class RankFile final : public SliceSource {
 public:
  RankFile(const Path& path, const std::map<std::string, std::string>& marks, const RankShard& held)
      : SliceSource(held), file_(path) {
    if (file_.metadata() != marks) {
      fail("{}: belongs to another conversion or rank than {} says; copy both again", path.string(),
           kSplitManifestFile);
    }
    for (TensorId id = 0; id < std::ssize(held.table); ++id) {
      if (!held.holds(id)) continue;
      if (held.table[id].is_held_as_floats()) {
        find(floats_entry(held, id));
      } else {
        runs(id);
      }
    }
  }

  Matrix matrix(TensorId id) const override {
    const Slice slice = share().slice(id);
    Matrix matrix = {.outputs = slice.row_count(), .inputs = slice.columns.size()};
    if (slice.empty()) return matrix;
    const MatrixEntries entries(share(), id);
    const std::optional<BlockScales> tables = read_tables(entries, id);
    for (size_t index = 0; index < entries.pieces.size(); ++index) {
      const PieceCut& cut = entries.pieces[index];
      MatrixPiece piece = {.values = read(entries.values[index])};
      if (tables) {
        piece.quantized =
            tables->for_window(cut.window.first, cut.window.stride, read(entries.scales[index]));
        if (!entries.zero_points.empty()) piece.quantized->zero_points = read(entries.zero_points[index]);
      } else {
        piece.dtype = share().storage[id].dtype;
      }
      matrix.pieces.push_back(cut.shape(std::move(piece)));
    }
    return matrix;
  }

  std::vector<int32_t> input_order(TensorId id) const override {
    const StoredTensor stored = find(order_entry(share(), id));
    std::vector<int32_t> order(stored.header.shape.front());
    stored.read_at(0, std::as_writable_bytes(std::span(order)));
    const Range inputs = {0, share().table[id].columns.size};
    if (!std::ranges::all_of(order, [&](int32_t input) { return inputs.contains(input); })) {
      fail("{} names an input that the matrix lacks; convert the original again", stored.place());
    }
    return order;
  }

  std::vector<float> floats(TensorId id) const override {
    return share().slice(id).empty() ? std::vector<float>() : find(floats_entry(share(), id)).read_floats();
  }

  std::vector<FileRun> runs(TensorId id) const override {
    const MatrixEntries entries(share(), id);
    std::vector<FileRun> runs;
    for (const std::vector<TensorEntry>* part : {&entries.values, &entries.scales, &entries.zero_points}) {
      for (const TensorEntry& entry : *part) runs.push_back({&file_.file(), find(entry).header.bytes});
    }
    return runs;
  }

  std::vector<const File*> files() const override { return {&file_.file()}; }

  BlockSum digest(TensorId id) const override {
    const std::string& name = share().table[id].name;
    BlockSum sum;
    for (auto entry = file_.tensors().lower_bound(name);
         entry != file_.tensors().end() && entry->first.starts_with(name); ++entry) {
      sum +=
          digest_blocks({entry->first, &file_.file(), entry->second}, [](int64_t, int64_t) { return true; });
    }
    return sum;
  }

 private:
  StoredTensor find(const TensorEntry& entry) const {
    const auto found = file_.tensors().find(entry.name);
    if (found == file_.tensors().end() || found->second.dtype != entry.dtype ||
        found->second.shape != entry.shape) {
      fail("{}: lacks {} as {} {}, which config.json and {} imply; convert the original again",
           file_.file().name(), entry.name, entry.dtype, describe(entry.shape), kSplitManifestFile);
    }
    return {entry.name, &file_.file(), found->second};
  }

  Memory read(const TensorEntry& entry) const {
    const int64_t count = element_count(entry.shape);
    return read_window(find(entry), {0, count, 1, count}, element_size(entry.dtype));
  }

  std::optional<BlockScales> read_tables(const MatrixEntries& entries, TensorId id) const {
    const std::optional<Quantization>& quantization = share().storage[id].quantization;
    if (!quantization) return std::nullopt;
    BlockScales tables = quantization->form();
    if (quantization->has_codebook()) tables.codebook = read_codebook(find(entries.codebook()));
    if (!quantization->nested) return tables;
    const int64_t group_size = *read(entries.group_size()).data<int64_t>();
    if (!std::has_single_bit<uint64_t>(group_size) || group_size > (int64_t{1} << 32)) {
      fail("{} must be a power of two", find(entries.group_size()).place());
    }
    const int64_t scale_count = ceil_div(element_count(share().table[id].shape), tables.span);
    tables.nested = {.codebook = read(entries.scale_codebook()),
                     .group_scales = read(entries.group_scales(ceil_div(scale_count, group_size) + 1)),
                     .offset = *read(entries.scale_offset()).data<float>(),
                     .group_size = group_size};
    return tables;
  }

  SafetensorsFile file_;
};

}  // namespace

std::vector<TensorGroup> rank_file_tensors(const Checkpoint& checkpoint, const RankShard& share,
                                           int threads) {
  std::vector<TensorGroup> groups;
  for (TensorId id = 0; id < std::ssize(share.table); ++id) {
    if (!share.holds(id)) continue;
    if (share.table[id].is_held_as_floats()) {
      const std::vector<float> values = read_floats(checkpoint, share.table[id], share.slice(id));
      groups.push_back(TensorGroup::from_bytes(floats_entry(share, id), std::as_bytes(std::span(values))));
    } else {
      add_matrix(checkpoint, share, id, threads, groups);
    }
  }
  return groups;
}

std::unique_ptr<SliceSource> open_rank_file(const Path& folder, const SplitManifest& manifest,
                                            const RankShard& share, int place) {
  const Path path = folder / manifest.division.file_of(place);
  if (!path_exists(path)) fail("{}: this rank's file is missing; copy it to the rank's node", path.string());
  return std::make_unique<RankFile>(path, manifest.marks_of(place), share);
}

}  // namespace shoal
