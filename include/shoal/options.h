#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shoal/precision.h"

namespace shoal {

enum class DeviceChoice : uint8_t {
  automatic,  // GPUs if every rank has one to itself
  cpu,
  cuda,
};

// What the planner makes the most of.
enum class Objective : uint8_t {
  latency,     // one request's time
  throughput,  // tokens per second under full load
};

// Which model to run, and how to spread it. The fields are the command-line flags of the same names.
struct EngineOptions {
  std::string model;  // a folder, or org/name in the Hugging Face cache
  std::optional<std::string> tokenizer;
  std::optional<std::string> name_map;  // for weights under Paddle's automatic names
  std::optional<std::string> base_vlm;  // these two complete a CogWAM policy
  std::optional<std::string> dino;
  std::optional<QuantType> quantize;
  Precision precision = Precision::fast;
  DeviceChoice device = DeviceChoice::automatic;
  std::optional<int> threads;            // per rank
  double gpu_memory_utilization = 0.95;  // of what is free at the start
  bool enforce_eager = false;            // no CUDA graphs
  bool enable_prefix_caching = true;
  bool reproducible = false;         // the same bits whatever the layout, threads, batch and cache
  int64_t speculate = 0;             // the most tokens to draft in a step; see `draft_model`
  std::optional<std::string> trace;  // a file for the ranks' timeline

  // Those left out are planned.
  std::optional<int> tp;
  std::optional<int> pp;
  std::optional<int> dp;
  std::optional<Objective> optimize;  // latency, unless a command has many requests
  bool allow_paging = false;          // on CPUs, weights that do not fit may be read again at every step

  std::optional<int64_t> max_model_len;
  std::optional<int64_t> max_num_seqs;  // per replica
  std::optional<int64_t> max_num_batched_tokens;
  std::optional<int64_t> kv_cache_tokens;  // per replica; fewer if memory is short
  std::optional<int64_t> max_crops;
  std::optional<int64_t> min_pixels;  // of an image, for vision encoders that take any size
  std::optional<int64_t> max_pixels;
  std::optional<int64_t> max_request_pixels;  // what a request's own limits may come to, if more

  std::optional<std::string> revision;       // a branch, tag or commit of a model in the Hugging Face cache
  std::optional<std::string> chat_template;  // a Jinja file, or the template itself
  // Options of one family that have no field here, by name and as their flags take them.
  std::map<std::string, std::string> family_options;

  // A small model with the same tokenizer, named like `model`. It drafts in place of prompt lookup, and then
  // a `speculate` of 0 means the default.
  std::optional<std::string> draft_model;
  bool fixed_draft_length = false;  // it then always drafts `speculate` tokens

  // LoRA adapters as peft saves them: one for all requests, and others as NAME=PATH for requests to name.
  std::optional<std::string> lora;
  std::vector<std::string> lora_modules;
  std::optional<std::string> weight_format;  // a quant_method, which the checkpoint must have

  // Whether tensor-parallel ranks hold whole experts, or a part of each one's width. Planned if left out.
  std::optional<bool> enable_expert_parallel;
};

}  // namespace shoal
