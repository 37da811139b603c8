#include "models/llama/llama.h"

#include <algorithm>

namespace shoal {
namespace {

// transformers loads a Mistral with layer_types as a Ministral, and saves it so.
bool is_mistral(const std::string& type) { return type == "mistral" || type == "ministral"; }

Dialect attention_dialect(const std::string& type, const JsonObject& config) {
  const Bias attention_bias = bias_if(config.get("attention_bias", false));
  if (is_mistral(type)) return {.kv_heads = 8, .rope = {131072}};
  if (type == "qwen2") return {.kv_heads = 32, .rope = {32768}, .input_bias = Bias::with};
  if (type == "qwen3") {
    return {.kv_heads = 32,
            .head_size = 128,
            .rope = {32768},
            .input_bias = attention_bias,
            .output_bias = attention_bias,
            .has_head_norms = true};
  }
  return {.input_bias = attention_bias, .output_bias = attention_bias};
}

std::unique_ptr<Model> describe_llama(const ModelSource& source) {
  return text_model(describe_text_decoder(
      source, llama_dialect(source.config.required<std::string>("model_type"), source.config)));
}

}  // namespace

Dialect llama_dialect(const std::string& type, const JsonObject& config) {
  Dialect dialect = attention_dialect(type, config);
  const bool uses_window = is_mistral(type) || (type != "llama" && config.get("use_sliding_window", false));
  const int64_t first_sliding = is_mistral(type) ? 0 : config.get<int64_t>("max_window_layers", 28);
  dialect.window = read_windows(config, uses_window ? read_window_size(config) : std::nullopt,
                                [=](int64_t layer) { return layer >= first_sliding; });
  dialect.feed_forward = dense_mlp(config, bias_if(type == "llama" && config.get("mlp_bias", false)));
  return dialect;
}

Dialect nested_llama_dialect(const JsonObject& text, const std::string& usual_type) {
  const auto type = text.get("model_type", usual_type);
  if (std::ranges::count(llama_family().model_types, type) == 0) {
    text.reject("model_type", fmt::format("is {}, but the decoder must be a Llama or of its family", type));
  }
  return llama_dialect(type, text);
}

Family llama_family() {
  return {.model_types = {"llama", "ministral", "mistral", "qwen2", "qwen3"}, .describe = describe_llama};
}

}  // namespace shoal
