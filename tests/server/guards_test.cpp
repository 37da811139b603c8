#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "apps/server/api_key.h"
#include "apps/server/fields.h"
#include "apps/server/origin_guard.h"
#include "apps/server/quota.h"
#include "apps/server/response.h"
#include "engine/request_keys.h"
#include "models/cogwam/message_pack.h"
#include "support/files.h"

namespace shoal::testing {
namespace {

using namespace std::string_literals;

TEST(ApiKey, AdmitsOnlyTheWholeKeyUnderAKnownScheme) {
  const server::ApiKey key("secret");
  for (const char* header : {"Bearer secret", "bearer  secret ", "Api-Key secret"}) {
    EXPECT_TRUE(key.admits(header)) << header;
  }
  for (const char* header : {"", "secret", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret"}) {
    EXPECT_FALSE(key.admits(header)) << header;
  }
  EXPECT_THAT([] { server::ApiKey(" "); }, is_rejected_with("--api-key is empty"));
}

TEST(OriginGuard, OnLoopbackAnswersOnlyItsOwnNamesAndPages) {
  const server::OriginGuard guard({});
  for (const char* host : {"", "localhost:8000", "127.0.0.1", "[::1]:8000"}) {
    EXPECT_FALSE(guard.objection_to(host, "")) << host;
  }
  for (const char* host : {"other.example", "localhost.other.example", "192.0.2.1:8000"}) {
    EXPECT_TRUE(guard.objection_to(host, "")) << host;
  }
  EXPECT_FALSE(guard.objection_to("localhost:8000", "http://localhost:8000"));
  EXPECT_TRUE(guard.objection_to("localhost:8000", "http://localhost:3000"));
}

TEST(OriginGuard, TakesOriginsWithCommasOrAsJson) {
  for (const char* origins :
       {"https://a.example/, https://B.example", R"(["https://a.example", "https://b.example"])"}) {
    const server::OriginGuard guard({.allowed_origins = {origins}});
    EXPECT_TRUE(guard.allows("https://b.example"));
    EXPECT_FALSE(guard.allows("http://b.example"));
    EXPECT_FALSE(guard.objection_to("a.example", "https://a.example"));
  }
}

TEST(Quota, RefusesWhatExceedsItAndTakesBackWhatIsDropped) {
  server::Quota quota(10);
  {
    server::Quota::Share first(quota);
    EXPECT_TRUE(first.grow(7));
    EXPECT_FALSE(server::Quota::Share(quota).grow(4));
    const server::Quota::Share moved = std::move(first);
    EXPECT_EQ(quota.used(), 7);
  }
  EXPECT_EQ(quota.used(), 0);
}

TEST(Fields, ThatWouldChangeTheAnswerAreRefusedByName) {
  const auto check = [](const char* body) {
    return [body] { server::refuse_other_fields(server::parse_body(body), {option_keys()}); };
  };
  EXPECT_NO_THROW(check(R"({"max_new_tokens": 3, "user": "a", "tools": [], "echo": null})")());
  EXPECT_THAT(check(R"({"temprature": 1})"), is_rejected_with("write temperature"));
  EXPECT_THAT(check(R"({"use_beam_search": true})"), is_rejected_with("make it false"));
  EXPECT_THAT(check(R"({"raw": true})"), is_rejected_with("raw is not supported"));
}

TEST(Refusal, NamesTheKeyAtFaultInOpenAisShape) {
  const server::Response response = server::Refusal::of(BadKey("top_p", "too high")).to_json();
  EXPECT_EQ(response.status, 400);
  EXPECT_EQ(Json::parse(response.body).at("error").at("param"), "top_p");
  EXPECT_EQ(server::Refusal::of(server::UnknownModel("none such")).status, 404);
}

TEST(MessagePack, TakesBinaryKeysAndKeepsBinaryValues) {
  // [{b"\xc4\xa2": b"x"}, b"y"], whose key holds the very byte that marks binary data.
  EXPECT_EQ(cogwam::unpack("\x92\x81\xC4\x02\xC4\xA2\xC4\x01x\xC4\x01y"),
            Json::array({Json{{"\xC4\xA2", Json::binary({'x'})}}, Json::binary({'y'})}));
  const Json array = cogwam::NumpyArray::from_floats(std::vector{1.0F, 2.0F}, {2});
  EXPECT_EQ(cogwam::unpack(cogwam::pack({{"state", array}})).at("state"), array);
}

TEST(MessagePack, IsRefusedIfCutShortOrBeyondItsLimits) {
  for (const std::string& bytes :
       {""s, "\xDD\xFF\xFF\xFF\xFF"s, "\xC6\xFF\xFF\xFF\xFF"s, "\x01\x02"s, std::string(100, '\x91'),
        "\xDD\x00\x10\x00\x00"s + std::string(1 << 20, '\x01')}) {
    EXPECT_THAT([&] { cogwam::unpack(bytes); }, is_rejected_with("MessagePack"));
  }
}

}  // namespace
}  // namespace shoal::testing
