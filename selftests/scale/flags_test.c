// SPDX-License-Identifier: GPL-2.0
/* An endpoint with too many rings in use to poll them all. */
#include <kselftest_harness.h>
#include <poll.h>

#include "crowd.h"
#include "endpoint/endpoint.h"
#include "path/shm/shm.h"

#define SENDERS 40
#define PATIENCE_MS 30000

struct circle {
	struct shim_context *ctx;
	struct shim_endpoint *hub;
	struct shim_endpoint *senders[SENDERS];
	shim_peer_t to_hub[SENDERS];
	shim_peer_t ids[SENDERS];
};

static struct shm_link *link_of(struct circle *circle, int sender)
{
	return shm_link_of(
		conn_find(conns_of(circle->hub), circle->ids[sender])->link);
}

static void send_from(struct circle *circle, int sender)
{
	MUST(!shim_recv(circle->hub, SHIM_PEER_ANY, NULL, 0, NULL));
	MUST(!shim_send(circle->senders[sender], circle->to_hub[sender], NULL,
			0, NULL));
}

/* Returns how many polls of the hub it took. */
static int receive_from(struct circle *circle, int sender)
{
	const uint64_t deadline = deadline_in(PATIENCE_MS);
	struct shim_completion done;
	int polls = 1;

	for (; !shim_poll(circle->hub, &done, 1); polls++)
		MUST(!shim_poll(circle->senders[sender], NULL, 0) &&
		     clock_ns() < deadline);
	MUST(!done.error);
	circle->ids[sender] = done.peer;
	await_success(circle->senders[sender]);
	return polls;
}

static void take_turns_until_flagged(struct circle *circle, int sender)
{
	const uint64_t deadline = deadline_in(PATIENCE_MS);

	while (!link_of(circle, sender)->flag) {
		MUST(clock_ns() < deadline);
		for (int i = 0; i < SENDERS; i++) {
			send_from(circle, i);
			MUST(receive_from(circle, i) == 1);
		}
	}
}

FIXTURE(crowd)
{
	struct circle *circle;
};

FIXTURE_SETUP(crowd)
{
	static struct circle circle;

	self->circle = &circle;
	MUST(!shim_context_open(NULL, &circle.ctx));
	circle.hub = open_endpoint(circle.ctx, SHIM_PATH_SHM);
	for (int i = 0; i < SENDERS; i++) {
		circle.senders[i] = open_endpoint(circle.ctx, SHIM_PATH_SHM);
		MUST(!shim_peer_add(circle.senders[i],
				    shim_endpoint_address(circle.hub),
				    &circle.to_hub[i]));
		send_from(&circle, i);
		receive_from(&circle, i);
	}
	take_turns_until_flagged(&circle, 0);
}

FIXTURE_TEARDOWN(crowd)
{
	for (int i = 0; i < SENDERS; i++)
		EXPECT_EQ(0, shim_endpoint_close(self->circle->senders[i]));
	EXPECT_EQ(0, shim_endpoint_close(self->circle->hub));
	EXPECT_EQ(0, shim_context_close(self->circle->ctx));
}

TEST_F(crowd, the_first_poll_finds_a_frame_behind_its_flag)
{
	for (int i = 0; i < SENDERS; i++) {
		take_turns_until_flagged(self->circle, i);
		send_from(self->circle, i);
		EXPECT_EQ(1, receive_from(self->circle, i));
	}
}

TEST_F(crowd, garbled_flags_lose_no_frame_and_no_wake_up)
{
	struct circle *circle = self->circle;
	struct shm_doorbell_page *doorbell_page =
		link_of(circle, 0)->path->doorbell_page;
	struct pollfd wake = { shim_endpoint_fd(circle->hub), POLLIN, 0 };

	memset(doorbell_page->flags, 0xff, sizeof(doorbell_page->flags));
	EXPECT_EQ(0, shim_poll(circle->hub, NULL, 0));

	take_turns_until_flagged(circle, 0);
	send_from(circle, 0);
	memset(doorbell_page->flags, 0, sizeof(doorbell_page->flags));
	receive_from(circle, 0);

	take_turns_until_flagged(circle, 0);
	while (shim_endpoint_arm(circle->hub))
		;
	send_from(circle, 0);
	memset(doorbell_page, 0, sizeof(*doorbell_page));
	EXPECT_EQ(1, poll(&wake, 1, 0));
	EXPECT_EQ(1, receive_from(circle, 0));
}

TEST_F(crowd, a_ring_with_most_of_the_traffic_is_polled_again)
{
	const uint64_t deadline = deadline_in(PATIENCE_MS);

	while (link_of(self->circle, 0)->flag) {
		ASSERT_LT(clock_ns(), deadline);
		for (int i = 0; i < 2 * SENDERS; i++) {
			send_from(self->circle, i < SENDERS ? i : 0);
			receive_from(self->circle, i < SENDERS ? i : 0);
		}
	}
}

TEST_F(crowd, a_peer_may_be_removed_with_its_flag_up)
{
	struct circle *circle = self->circle;

	ASSERT_EQ(0, shim_send(circle->senders[0], circle->to_hub[0], NULL, 0,
			       NULL));
	ASSERT_EQ(0, shim_peer_remove(circle->hub, circle->ids[0]));
	send_from(circle, 1);
	EXPECT_EQ(1, receive_from(circle, 1));
}

TEST_HARNESS_MAIN
