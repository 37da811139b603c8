#pragma once

#include <memory>

#include "apps/server/connection.h"
#include "apps/server/service.h"

namespace shoal::server {

// These two end by an exception when the connection does.
Task<> serve_http(std::shared_ptr<Connection> connection, Service& service);
// Reads no request.
Task<> turn_away(std::shared_ptr<Connection> connection, Response response);

}  // namespace shoal::server
