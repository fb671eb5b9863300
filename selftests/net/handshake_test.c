// SPDX-License-Identifier: GPL-2.0
/* Connecting: proofs, versions, and failures at each step. */
#include <kselftest_harness.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/allocations.h"
#include "net/raw.h"

#define DEADLINE_MS 300
#define UNAUTHENTICATED_MAX 256

static struct node open_impatient(void)
{
	return node_open((struct shim_endpoint_opts){
		.paths = SHIM_PATH_TCP,
		.connect_timeout_ms = DEADLINE_MS,
	});
}

static void expect_reachable(struct node *node)
{
	struct node client = node_open_tcp(NULL);

	node_add(&client, node_address(node));
	node_transfer(&client, node, 100);
	node_close(&client);
}

static void send_to(struct node *node, const struct address *address)
{
	const struct shim_address bytes = bytes_of(address);

	MUST(!shim_send(node->ep, node_add(node, &bytes), "x", 1, NULL));
}

enum fault {
	HANG_UP,
	FALL_SILENT,
	STOP_HALFWAY,
	WRONG_MAGIC,
	WRONG_STEP,
};

FIXTURE(step)
{
	struct node node;
	int fds;
};

FIXTURE_VARIANT(step)
{
	/* How many of the test's own two messages are good. */
	int good;
	enum fault fault;
	int error;
};

#define FAULT(name, ...)                                           \
	FIXTURE_VARIANT_ADD(step, first_##name){ 0, __VA_ARGS__ }; \
	FIXTURE_VARIANT_ADD(step, second_##name)                   \
	{                                                          \
		1, __VA_ARGS__                                     \
	}

FAULT(hangs_up, HANG_UP, ECONNREFUSED);
FAULT(is_missing, FALL_SILENT, ETIMEDOUT);
FAULT(is_cut_short, STOP_HALFWAY, ETIMEDOUT);
FAULT(has_wrong_magic, WRONG_MAGIC, EPROTO);
FAULT(is_out_of_order, WRONG_STEP, EPROTO);

FIXTURE_SETUP(step)
{
	/* Only where the deadline is the outcome may it be short. */
	self->node = variant->error == ETIMEDOUT ? open_impatient() :
						   node_open_tcp(NULL);
	self->fds = test_fd_count(0);
}

FIXTURE_TEARDOWN(step)
{
	node_close(&self->node);
}

static void commit(struct raw *raw, enum fault fault)
{
	if (fault == HANG_UP)
		shutdown(raw->sock, SHUT_WR);
	if (fault == STOP_HALFWAY)
		test_send(raw->sock, &raw->next, sizeof(raw->next) / 2);
	raw->next.magic ^= fault == WRONG_MAGIC;
	raw->next.step += fault == WRONG_STEP;
	if (fault >= WRONG_MAGIC)
		raw_send(raw);
	raw_await_end(raw);
}

TEST_F(step, of_the_listener_fails_the_send)
{
	struct node later = node_open_tcp(NULL);
	struct address address = address_of(node_address(&later));
	const int listener = raw_listen(&address);
	const int fds = test_fd_count(0) - 1;
	const uint64_t start = clock_ns();
	struct raw raw;

	send_to(&self->node, &address);
	raw_start_server(&raw, &self->node, listener, &address);
	close(listener);
	raw_receive(&raw);
	if (variant->good) {
		raw_send(&raw);
		raw_receive(&raw);
	}
	commit(&raw, variant->fault);

	EXPECT_EQ(variant->error, node_await(&self->node).error);
	if (variant->error == ETIMEDOUT)
		EXPECT_GE(ms_since(start), DEADLINE_MS);
	EXPECT_LT(ms_since(start), DEADLINE_MS + 2000);
	EXPECT_EQ(fds, test_fd_count(0));

	/* The same peer, now at its true port. */
	node_add(&self->node, node_address(&later));
	node_transfer(&self->node, &later, 100);
	node_close(&later);
}

TEST_F(step, of_a_client_costs_nothing)
{
	struct raw raw;

	raw_start_client(&raw, &self->node);
	if (variant->good) {
		raw_send(&raw);
		raw_receive(&raw);
	}
	commit(&raw, variant->fault);
	EXPECT_EQ(self->fds, test_fd_count(0));
	expect_reachable(&self->node);
}

TEST(a_listener_that_never_accepts_times_out)
{
	struct node node = open_impatient(), other = node_open_tcp(NULL);
	struct address address = address_of(node_address(&other));
	struct shim_peer_info info;
	int fds;

	raw_listen(&address);
	fds = test_fd_count(0);
	send_to(&node, &address);
	EXPECT_EQ(ETIMEDOUT, node_await(&node).error);
	info = node_query(&node, node.peer);
	EXPECT_SAYS("did not answer within 300 ms", info.reason);
	EXPECT_EQ(fds, test_fd_count(0));
	node_close(&node);
	node_close(&other);
}

TEST(a_wrong_secret_is_refused_by_both_ends)
{
	struct node a = node_open_tcp(NULL), b = node_open_tcp(NULL);
	struct address address = address_of(node_address(&b));
	struct shim_peer_info info;
	struct raw raw;
	char byte;

	address.secret[SECRET_SIZE - 1] ^= 1;
	a.partner = &b;
	send_to(&a, &address);
	EXPECT_EQ(EACCES, node_await(&a).error);
	info = node_query(&a, a.peer);
	EXPECT_SAYS("secret", info.reason);

	raw_start_client(&raw, &b);
	raw_send(&raw);
	raw_receive(&raw);
	raw.next.proof[0] ^= 1;
	raw_send(&raw);
	NODE_RUN_UNTIL(&b, raw_readable(raw.sock))
		;
	EXPECT_EQ(0, read(raw.sock, &byte, 1));
	node_close(&a);
	node_close(&b);
}

TEST(a_recorded_handshake_cannot_be_replayed)
{
	struct node node = node_open_tcp(NULL);
	struct handshake_msg recorded[2], challenge;
	struct raw first, second;
	char byte;

	raw_start_client(&first, &node);
	recorded[0] = first.next;
	raw_send(&first);
	raw_receive(&first);
	recorded[1] = first.next;

	raw_start_client(&second, &node);
	test_send(second.sock, recorded, sizeof(recorded));
	raw_read(&second, &challenge, sizeof(challenge));
	NODE_RUN_UNTIL(&node, raw_readable(second.sock))
		;
	EXPECT_EQ(0, read(second.sock, &byte, 1));
	node_close(&node);
}

/* Returns whether the endpoint answers @pair on a new socket. */
static bool is_paired(struct node *node, const struct handshake_msg *pair)
{
	const int sock = raw_connect(node);
	struct handshake_msg reply;
	bool answered;

	test_send(sock, pair, sizeof(*pair));
	NODE_RUN_UNTIL(node, raw_readable(sock))
		;
	answered = read(sock, &reply, sizeof(reply)) == sizeof(reply);
	close(sock);
	return answered;
}

TEST(a_second_socket_needs_a_proof_of_its_own_link)
{
	struct node node = node_open_tcp(NULL);
	struct handshake_msg forged;
	struct raw raw, other;

	raw_be_admitted(&raw, &node);
	raw_be_admitted(&other, &node);
	forged = raw.next;
	forged.proof[0] ^= 1;
	EXPECT_FALSE(is_paired(&node, &forged));
	forged = raw.next;
	forged.id = other.next.id;
	EXPECT_FALSE(is_paired(&node, &forged));

	EXPECT_TRUE(is_paired(&node, &raw.next));
	EXPECT_FALSE(is_paired(&node, &raw.next));
	EXPECT_TRUE(is_paired(&node, &other.next));
	node_close(&node);
}

TEST(a_client_that_brings_no_second_socket_times_out)
{
	struct node node = open_impatient();
	const int fds = test_fd_count(0);
	struct raw raw;

	raw_be_admitted(&raw, &node);
	raw_await_end(&raw);
	EXPECT_EQ(fds, test_fd_count(0));
	node_close(&node);
}

TEST(another_wire_version_is_refused_by_number)
{
	struct node node = node_open_tcp(NULL), other = node_open_tcp(NULL);
	struct address address = address_of(node_address(&other));
	const int listener = raw_listen(&address);
	struct shim_peer_info info;
	struct handshake_msg reply;
	char both[64];
	struct raw raw;

	send_to(&node, &address);
	raw_start_server(&raw, &node, listener, &address);
	raw_receive(&raw);
	raw.next.version = 77;
	raw_send(&raw);
	EXPECT_EQ(EPROTONOSUPPORT, node_await(&node).error);
	snprintf(both, sizeof(both), "version 77, and this libshim version %d",
		 WIRE_VERSION);
	info = node_query(&node, node.peer);
	EXPECT_SAYS(both, info.reason);

	/* A client is told the server's version, so that it can do the same. */
	raw_start_client(&raw, &node);
	raw.next.version = 77;
	raw_send(&raw);
	raw_read(&raw, &reply, sizeof(reply));
	EXPECT_EQ(WIRE_VERSION, reply.version);
	raw_await_end(&raw);
	node_close(&node);
	node_close(&other);
}

struct recording {
	size_t len;
	char bytes[4096];
};

static void relay(int from, int to, struct recording *seen)
{
	char *end = seen->bytes + seen->len;
	const ssize_t len = recv(from, end, sizeof(seen->bytes) - seen->len,
				 MSG_DONTWAIT);

	if (len > 0) {
		test_send(to, end, len);
		seen->len += len;
	}
}

static bool shows_part_of(const struct recording *seen, const struct node *node)
{
	const struct address address = address_of(node_address(node));

	for (int i = 0; i + 6 <= SECRET_SIZE; i++)
		if (memmem(seen->bytes, seen->len, address.secret + i, 6))
			return true;
	return false;
}

TEST(no_secret_crosses_the_wire)
{
	struct node a = node_open_tcp(NULL), b = node_open_tcp(NULL);
	struct address detour = address_of(node_address(&b));
	const int listener = raw_listen(&detour);
	struct recording seen[2] = {};
	struct shim_completion done;
	int to_a[2], to_b[2], count = 0;
	char byte = 0;

	ASSERT_EQ(0, shim_recv(b.ep, SHIM_PEER_ANY, &byte, 1, NULL));
	send_to(&a, &detour);
	NODE_RUN_UNTIL(&a, shim_poll(b.ep, &done, 1)) {
		if (count < 2 && raw_readable(listener)) {
			to_a[count] = accept(listener, NULL, NULL);
			to_b[count++] = raw_connect(&b);
		}
		for (int i = 0; i < count; i++) {
			relay(to_a[i], to_b[i], &seen[0]);
			relay(to_b[i], to_a[i], &seen[1]);
		}
	}
	EXPECT_EQ('x', byte);
	for (int i = 0; i < 2; i++) {
		EXPECT_GE(seen[i].len, 3 * sizeof(struct handshake_msg));
		EXPECT_FALSE(shows_part_of(&seen[i], &a));
		EXPECT_FALSE(shows_part_of(&seen[i], &b));
	}
	node_close(&a);
	node_close(&b);
}

TEST(simultaneous_calls_leave_one_connection)
{
	for (unsigned int round = 0; round < 32; round++) {
		struct node nodes[] = { node_open_tcp(NULL),
					node_open_tcp(NULL) };
		const int fds = test_fd_count(0);
		unsigned int seed = round;
		char got[2] = {};

		node_pair(&nodes[0], &nodes[1]);
		EXPECT_EQ(fds, test_fd_count(0));
		for (int i = 0; i < 2; i++) {
			MUST(!shim_recv(nodes[i].ep, nodes[i].peer, &got[i], 1,
					NULL));
			MUST(!shim_send(nodes[i].ep, nodes[i].peer, &"ab"[i], 1,
					NULL));
		}
		/* Each round interleaves the two handshakes in another way. */
		for (int i = 0; i < 16; i++)
			shim_poll(nodes[rand_r(&seed) % 2].ep, NULL, 0);
		for (int i = 0; i < 4; i++)
			EXPECT_EQ(0, node_await(&nodes[i % 2]).error);
		EXPECT_EQ(0, memcmp(got, "ba", 2));
		NODE_RUN_UNTIL(&nodes[0], test_fd_count(0) == fds + 4)
			;
		node_close(&nodes[0]);
		node_close(&nodes[1]);
	}
}

TEST(each_failed_allocation_while_connecting_leaks_nothing)
{
	bool reached = true;

	if (!test_fail_allocation(0))
		SKIP(return, "AddressSanitizer owns the allocator");
	for (unsigned long nth = 1; reached; nth++) {
		const int fds = test_fd_count(0);
		struct node a = open_impatient(), b = node_open_tcp(NULL);
		unsigned long before;
		int err;

		node_pair(&a, &b);
		before = test_allocation_count();
		test_fail_allocation(nth);
		err = -shim_send(a.ep, a.peer, "x", 1, NULL) ?:
			      node_await(&a).error;
		reached = test_allocation_count() - before >= nth;
		test_fail_allocation(0);
		if (err)
			EXPECT_EQ(ENOMEM, err) TH_LOG("allocation %lu", nth);
		node_close(&a);
		node_close(&b);
		ASSERT_EQ(fds, test_fd_count(0));
	}
}

struct crowd {
	const struct node *node;
	int count;
};

/* Every other one says a little, and then all stay silent. */
static void call_and_stay(int sock, void *arg)
{
	const struct crowd *crowd = arg;

	for (int i = 0; i < crowd->count; i++)
		test_send(raw_connect(crowd->node), "GET / HTTP/1.1\r\n",
			  i % 2 * 16);
	test_notify(sock);
	test_await(sock);
}

TEST(unauthenticated_connections_cost_little_and_keep_nobody_out)
{
	struct node node = node_open_tcp(NULL), client = node_open_tcp(NULL);
	struct crowd crowd = { &node, 900 };
	struct test_child child;
	size_t heap;
	int fds;

	node_add(&client, node_address(&node));
	node_transfer(&client, &node, 100);
	child = test_child_start(call_and_stay, &crowd);
	heap = heap_in_use();
	fds = test_fd_count(0);
	NODE_RUN_UNTIL(&node, raw_readable(child.sock))
		ASSERT_LE(test_fd_count(0), fds + UNAUTHENTICATED_MAX);

	node_transfer(&client, &node, 100);
	expect_reachable(&node);
	/* The last client's link has a send queue until its end is noticed. */
	NODE_RUN_UNTIL(&node, test_fd_count(0) <= fds + UNAUTHENTICATED_MAX)
		;
	EXPECT_LT(heap_in_use(), heap + UNAUTHENTICATED_MAX * KIB);

	EXPECT_EQ(0, test_child_wait(&child));
	NODE_RUN_UNTIL(&node, test_fd_count(0) < fds)
		;
	node_close(&node);
	node_close(&client);
}

TEST(a_listener_without_descriptors_sleeps_and_recovers)
{
	struct node node = node_open_tcp(NULL);
	struct test_child child = node_start_client(&node, SHIM_PATH_TCP);
	struct pollfd wake = { shim_endpoint_fd(node.ep), POLLIN, 0 };
	const uint64_t end = deadline_in(700);
	int turns = 0;

	test_fd_limit(64);
	test_use_up_fds(0);
	test_notify(child.sock);
	for (; clock_ns() < end; turns++) {
		if (!shim_endpoint_arm(node.ep))
			poll(&wake, 1, deadline_left_ms(end));
		node_progress(&node);
	}
	EXPECT_LT(turns, 20);

	test_fd_limit(128);
	node_recv_pattern(&node, 100, 1);
	EXPECT_EQ(0, test_child_wait(&child));
	node_close(&node);
}

TEST(unauthenticated_connections_give_up_the_last_descriptors)
{
	struct node node = node_open_tcp(NULL);
	struct crowd crowd = { &node, 4 };
	struct test_child silent = test_child_start(call_and_stay, &crowd);
	struct test_child child = node_start_client(&node, SHIM_PATH_TCP);

	ASSERT_TRUE(test_await(silent.sock));
	test_fd_limit(64);
	test_use_up_fds(crowd.count);
	test_notify(child.sock);
	node_recv_pattern(&node, 100, 1);
	test_fd_limit(128);
	EXPECT_EQ(0, test_child_wait(&child));
	EXPECT_EQ(0, test_child_wait(&silent));
	node_close(&node);
}

TEST_HARNESS_MAIN
