#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shoal/request.h"

namespace shoal::server {

// The flags of the same names.
struct ServerOptions {
  std::string host = "127.0.0.1";
  std::optional<int> port;  // 0 takes a free one
  std::optional<std::string> api_key;
  std::vector<std::string> allowed_origins;
  std::optional<std::string> served_model_name;

  int64_t max_body_size = int64_t{64} << 20;  // bytes
  int64_t max_image_pixels = 80'000'000;      // of a request's images together
  int64_t max_images = 64;                    // in a request
  int64_t max_connections = 4096;
  int64_t max_queued_requests = 1024;  // beyond those that the replicas run at once
  double client_timeout = 30;          // seconds

  // For what a request leaves out.
  GenerationOptions generation;
  Observation observation;
};

}  // namespace shoal::server
