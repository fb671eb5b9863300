// SPDX-License-Identifier: GPL-2.0
/* An endpoint that reaches the case's other process over shared memory. */
#include <poll.h>

#include "hmem/suite/suite.h"

#define WAIT_MS 60000

struct shim_endpoint *ep;
shim_peer_t partner;

void talk_open_on(uint32_t path, uint32_t flags)
{
	const struct shim_endpoint_opts opts = { .struct_size = sizeof(opts),
						 .flags = flags,
						 .paths = path };
	struct shim_address address;

	OK(shim_endpoint_open(ctx, &opts, &ep));
	tell(shim_endpoint_address(ep), sizeof(address), -1);
	hear(&address, sizeof(address));
	OK(shim_peer_add(ep, &address, &partner));
}

void talk_meet(void)
{
	struct pollfd link = { .fd = peer_socket(), .events = POLLIN };
	struct shim_completion stray;
	char byte = 0;

	tell(&byte, 1, -1);
	while (!poll(&link, 1, 1))
		EQUAL(0, shim_poll(ep, &stray, 1));
	hear(&byte, 1);
}

void talk_close(void)
{
	talk_meet();
	OK(shim_endpoint_close(ep));
}

struct shim_completion await(void)
{
	struct shim_completion done;

	EQUAL(1, shim_wait(ep, &done, 1, WAIT_MS));
	return done;
}

void post_send(const void *buf, size_t len)
{
	int err;

	while ((err = shim_send(ep, partner, buf, len, (void *)buf)) == -EAGAIN)
		EQUAL(0, shim_poll(ep, NULL, 0));
	OK(err);
}

static void await_success(size_t len)
{
	struct shim_completion done = await();

	OK(done.error);
	EQUAL(len, done.len);
}

void send_all(const void *buf, size_t len)
{
	post_send(buf, len);
	await_success(len);
}

void recv_all(void *buf, size_t len)
{
	OK(shim_recv(ep, partner, buf, len, buf));
	await_success(len);
}

uint64_t received_directly(void)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	OK(shim_peer_query(ep, partner, &info));
	return info.received[SHIM_PROTOCOL_DIRECT];
}
