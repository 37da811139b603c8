#include "engine/wire.h"

#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace shoal {
namespace {

template <typename T, typename Plain>
concept Is = std::is_same_v<std::remove_const_t<T>, Plain>;

// Each type lists its fields once, for both directions.
void fields(auto& stream, Is<ImageInput> auto& image) {
  stream(image.crop_count, image.patches, image.coverage, image.grid);
}
void fields(auto& stream, Is<FamilyTask> auto& task) { stream(task.sequence, task.inputs); }
void fields(auto& stream, Is<ImageUse> auto& use) { stream(use.image, use.rows, use.features, use.adapter); }
void fields(auto& stream, Is<SampleRequest> auto& request) {
  stream(request.sequence, request.row, request.known_token, request.sampling, request.penalties,
         request.biases, request.mask, request.returns_hidden_state);
}
void fields(auto& stream, Is<Sample> auto& sample) {
  stream(sample.sequence, sample.is_sampled, sample.is_finite, sample.token, sample.top_logprobs,
         sample.values);
}
void fields(auto& stream, Is<Step> auto& step) {
  stream(step.token_ids, step.positions, step.rotary_positions, step.vision_rows, step.cache_slots,
         step.adapters, step.block_ends, step.has_images, step.sequences, step.pages, step.copies,
         step.state_copies, step.samples, step.task, step.is_for_draft_model);
}

class Writer {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  Mailbox::Message take() { return std::move(message_); }

 private:
  void put_bytes(const void* data, size_t size) {
    const auto* bytes = static_cast<const std::byte*>(data);
    message_.insert(message_.end(), bytes, bytes + size);
  }

  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      put_bytes(&value, sizeof(T));
    } else {
      fields(*this, value);
    }
  }

  template <typename T>
  void put(const std::vector<T>& values) {
    put(values.size());
    if constexpr (std::is_trivially_copyable_v<T>) {
      put_bytes(values.data(), values.size() * sizeof(T));
    } else {
      for (const T& value : values) put(value);
    }
  }

  template <typename T>
  void put(const std::shared_ptr<const T>& value) {
    put(value != nullptr);
    if (value != nullptr) put(*value);
  }

  Mailbox::Message message_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> message) : unread_(message) {}

  void operator()(auto&... values) { (get(values), ...); }

 private:
  void get_bytes(void* data, size_t size) {
    expect(size <= unread_.size(), "a whole message");
    if (size > 0) std::memcpy(data, unread_.data(), size);
    unread_ = unread_.subspan(size);
  }

  template <typename T>
  void get(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      get_bytes(&value, sizeof(T));
    } else {
      fields(*this, value);
    }
  }

  template <typename T>
  void get(std::vector<T>& values) {
    size_t count = 0;
    get(count);
    values.resize(count);
    if constexpr (std::is_trivially_copyable_v<T>) {
      get_bytes(values.data(), count * sizeof(T));
    } else {
      for (T& value : values) get(value);
    }
  }

  template <typename T>
  void get(std::shared_ptr<const T>& value) {
    bool is_present = false;
    get(is_present);
    if (!is_present) return;
    auto made = std::make_shared<T>();
    get(*made);
    value = std::move(made);
  }

  std::span<const std::byte> unread_;
};

}  // namespace

Mailbox::Message encode_step(const std::optional<Step>& step, bool with_images) {
  Writer write;
  write(step.has_value());
  if (step) write(*step, with_images ? step->images : std::vector<ImageUse>());
  return write.take();
}

std::optional<Step> decode_step(const Mailbox::Message& message) {
  Reader read(message);
  bool has_step = false;
  read(has_step);
  if (!has_step) return std::nullopt;
  Step step;
  read(step, step.images);
  return step;
}

Mailbox::Message encode_result(const ReplicaResult& result) {
  Writer write;
  write(result.replica, result.samples, result.is_of_draft_model);
  return write.take();
}

ReplicaResult decode_result(const Mailbox::Message& message) {
  ReplicaResult result;
  Reader read(message);
  read(result.replica, result.samples, result.is_of_draft_model);
  return result;
}

}  // namespace shoal
