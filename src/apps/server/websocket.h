#pragma once

#include <boost/beast/http/message.hpp>
#include <boost/beast/http/string_body.hpp>

#include "apps/server/connection.h"
#include "apps/server/service.h"

namespace shoal::server {

// Accepts the upgrade and serves a policy's messages, until the connection ends.
Task<> serve_websocket(Connection& connection, Service& service,
                       const boost::beast::http::request<boost::beast::http::string_body>& upgrade);

}  // namespace shoal::server
