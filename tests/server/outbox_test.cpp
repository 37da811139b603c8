#include "apps/server/outbox.h"

#include <gtest/gtest.h>

namespace shoal::testing {
namespace {

server::Outbox::Mail mail_of(server::Outbox& outbox) {
  return outbox.take().value_or(server::Outbox::Mail());
}

TEST(Outbox, StreamsEventsInOrderAndEndsAsOpenAiDoes) {
  int wakes = 0;
  server::Outbox outbox([&] { ++wakes; });
  EXPECT_FALSE(outbox.take());
  outbox.send_event("1");
  outbox.send_event("2");
  EXPECT_GT(wakes, 0);
  EXPECT_EQ(mail_of(outbox).response.body, "data: 1\n\ndata: 2\n\n");

  outbox.finish({.body = "3"});
  const server::Outbox::Mail last = mail_of(outbox);
  EXPECT_TRUE(last.is_last);
  EXPECT_EQ(last.response.body, "data: 3\n\ndata: [DONE]\n\n");
}

TEST(Outbox, GivesItsSeatBackAndDropsMailOnceTheClientHasGone) {
  server::Quota seats(1);
  server::Quota::Share seat(seats);
  ASSERT_TRUE(seat.grow(1));
  server::Outbox outbox([] {});
  outbox.hold_until_closed(std::move(seat));
  outbox.abandon();
  EXPECT_EQ(seats.used(), 0);
  outbox.finish({.body = "late"});
  EXPECT_FALSE(outbox.take());
}

}  // namespace
}  // namespace shoal::testing
