#include "apps/eval/results/hdf5_file.h"

#include <hdf5.h>

#include <algorithm>
#include <cerrno>
#include <type_traits>

#include "base/error.h"

namespace shoal::eval {

static_assert(std::is_same_v<hid_t, int64_t>);

Hdf5File::Hdf5File(const Path& path) : path_(path) {
  H5dont_atexit();
  H5Eset_auto(H5E_DEFAULT, nullptr, nullptr);
  const Id access = check(H5Pcreate(H5P_FILE_ACCESS));
  // Lustre and NFS may lack flock, and nobody else knows this file's name yet.
  check(H5Pset_file_locking(access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true));
  file_ = check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
  H5Pclose(access);
}

Hdf5File::Id Hdf5File::check(Id status) const {
  if (status < 0) {
    fail("{}: cannot write: {}", path_.string(), errno != 0 ? system_error_text() : "HDF5 failed");
  }
  return status;
}

Hdf5File::Id Hdf5File::text_type(size_t length) const {
  const Id type = check(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(type, length));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

void Hdf5File::write_attribute(const std::string& name, Id type, const void* value) {
  const Id space = check(H5Screate(H5S_SCALAR));
  const Id attribute = check(H5Acreate2(file_, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, type, value));
  check(H5Aclose(attribute));
  H5Sclose(space);
}

void Hdf5File::set_attribute(const std::string& name, int64_t value) {
  write_attribute(name, H5T_NATIVE_INT64, &value);
}

void Hdf5File::set_attribute(const std::string& name, const std::string& text) {
  const Id type = text_type(H5T_VARIABLE);
  const char* characters = text.c_str();
  write_attribute(name, type, static_cast<const void*>(&characters));
  H5Tclose(type);
}

Hdf5File::Column& Hdf5File::add_column(const std::string& name, Id type, int64_t count, bool is_number) {
  constexpr size_t kChunkBytes = size_t{256} << 10;
  const size_t value_bytes = H5Tget_size(type);
  const hsize_t size = count;
  const hsize_t chunk = std::max<hsize_t>(std::min<hsize_t>(kChunkBytes / value_bytes, size), 1);
  const hsize_t max_size = std::max(size, chunk);
  const Id creation = check(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_chunk(creation, 1, &chunk));
  if (is_number) check(H5Pset_shuffle(creation));
  check(H5Pset_deflate(creation, 4));
  check(H5Pset_obj_track_times(creation, false));
  const Id space = check(H5Screate_simple(1, &size, &max_size));
  const Id linking = check(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_create_intermediate_group(linking, 1));
  const Id data_set = check(H5Dcreate2(file_, name.c_str(), type, space, linking, creation, H5P_DEFAULT));
  H5Pclose(linking);
  H5Sclose(space);
  H5Pclose(creation);
  return columns_[name] = {data_set, type, value_bytes, chunk};
}

template <typename T>
void Hdf5File::add_numbers(const std::string& name, int64_t count) {
  const Id whole = sizeof(T) == 4 ? H5T_NATIVE_INT32 : H5T_NATIVE_INT64;
  const Id real = sizeof(T) == 4 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
  add_column(name, check(H5Tcopy(std::is_integral_v<T> ? whole : real)), count, /*is_number=*/true);
}
template void Hdf5File::add_numbers<int32_t>(const std::string&, int64_t);
template void Hdf5File::add_numbers<int64_t>(const std::string&, int64_t);
template void Hdf5File::add_numbers<float>(const std::string&, int64_t);
template void Hdf5File::add_numbers<double>(const std::string&, int64_t);

void Hdf5File::TextSizes::add(std::string_view text) {
  ++count;
  longest = std::max(longest, std::ssize(text));
  total += std::ssize(text);
  has_nul = has_nul || text.find('\0') != std::string_view::npos;
}

void Hdf5File::add_texts(const std::string& name, const TextSizes& sizes) {
  const bool varies = !sizes.has_nul && sizes.count * sizes.longest > (8 * sizes.total) + (int64_t{64} << 20);
  const Id type = text_type(varies ? H5T_VARIABLE : sizes.longest + 1);
  // This keeps a string from ending at its first NUL, but h5dump then prints the padding.
  if (sizes.has_nul) check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  add_column(name, type, sizes.count, /*is_number=*/false).has_varying_length = varies;
}

void Hdf5File::append_text(const std::string& name, std::string text) {
  constexpr size_t kMaxPendingTexts = 1024;
  Column& column = columns_.at(name);
  if (column.has_varying_length) {
    column.pending_texts.push_back(std::move(text));
    if (column.pending_texts.size() == kMaxPendingTexts) flush(column);
    return;
  }
  expect(text.size() <= column.value_bytes, "a text within its column's length");
  text.resize(column.value_bytes);
  append_bytes(column, std::as_bytes(std::span(text)));
}

void Hdf5File::append_bytes(Column& column, std::span<const std::byte> bytes) {
  const size_t chunk_bytes = column.chunk_values * column.value_bytes;
  while (!bytes.empty()) {
    const std::span part = bytes.first(std::min(bytes.size(), chunk_bytes - column.pending.size()));
    column.pending.insert(column.pending.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (column.pending.size() == chunk_bytes) flush(column);
  }
}

void Hdf5File::flush(Column& column) {
  std::vector<const char*> texts(column.pending_texts.size());
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = column.pending_texts[i].c_str();
  const hsize_t start = column.written;
  const hsize_t count = column.has_varying_length ? texts.size() : column.pending.size() / column.value_bytes;
  if (count == 0) return;
  const Id in_memory = check(H5Screate_simple(1, &count, nullptr));
  const Id in_file = check(H5Dget_space(column.data_set));
  check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &start, nullptr, &count, nullptr));
  const void* values =
      column.has_varying_length ? static_cast<const void*>(texts.data()) : column.pending.data();
  check(H5Dwrite(column.data_set, column.type, in_memory, in_file, H5P_DEFAULT, values));
  H5Sclose(in_file);
  H5Sclose(in_memory);
  column.written += count;
  column.pending.clear();
  column.pending_texts.clear();
}

void Hdf5File::close() {
  for (auto& [name, column] : columns_) flush(column);
  check(H5Fflush(file_, H5F_SCOPE_LOCAL));
  for (const auto& [name, column] : columns_) {
    check(H5Dclose(column.data_set));
    H5Tclose(column.type);
  }
  check(H5Fclose(file_));
  File::open_for_writing(path_).sync();
}

}  // namespace shoal::eval
