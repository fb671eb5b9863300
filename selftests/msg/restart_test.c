// SPDX-License-Identifier: GPL-2.0
/* An owner of regions that ends, and whose successor takes its place. */
#include "fixture.h"
#include "path/address.h"

#define LEN (64 * KIB)
#define FIXED_KEY 42

struct owner {
	uint32_t paths;
	/* Of its region's pattern. */
	uint32_t seed;
	bool visible;
	bool fixed_key;
	uint32_t port;

	struct test_child child;
	struct shim_address address;
	uint64_t key;
	shim_peer_t peer;
};

static void run_owner(int sock, void *arg)
{
	const struct owner *owner = arg;
	const struct shim_mem_opts visible = { sizeof(visible),
					       .flags = SHIM_MEM_PEER_VISIBLE };
	const struct shim_region_opts fixed = { sizeof(fixed),
						.flags = SHIM_REGION_FIXED_KEY,
						.key = FIXED_KEY };
	struct rig rig = { .paths = owner->paths };
	struct node *node =
		rig_add_stranger(&rig,
				 OPTS(.flags = SHIM_ENDPOINT_AUTO_PROGRESS,
				      .port = owner->port));
	struct shim_region *region;
	void *buf = NULL;
	uint64_t key;

	if (owner->visible)
		MUST(!shim_mem_alloc(node->ctx, LEN, &visible, &buf));
	else
		buf = malloc(LEN);
	pattern_fill(buf, LEN, owner->seed);
	MUST(!shim_region_open(node->ep, buf, LEN,
			       owner->fixed_key ? &fixed : NULL, &region));
	key = shim_region_key(region);
	test_send(sock, shim_endpoint_address(node->ep), SHIM_ADDRESS_SIZE);
	test_send(sock, &key, sizeof(key));
	test_await(sock);
	_exit(0);
}

static void start(struct owner *owner, struct node *node)
{
	owner->child = test_child_start(run_owner, owner);
	MUST(test_recv(owner->child.sock, &owner->address, SHIM_ADDRESS_SIZE));
	MUST(test_recv(owner->child.sock, &owner->key, sizeof(owner->key)));
	MUST(!shim_peer_add(node->ep, &owner->address, &owner->peer));
}

/* Returns a positive errno, whether the call or the completion had it. */
static int copy(FIXTURE_DATA(pair) * self, enum shim_op op, shim_peer_t peer,
		uint64_t key, uint8_t *buf)
{
	const struct shim_msg msg = { sizeof(msg), .peer = peer,
				      .user_data = buf };
	const struct shim_rma_segment halves[] = {
		{ buf + LEN / 2, key, LEN / 2, LEN / 2 },
		{ buf, key, 0, LEN / 2 },
	};
	const int err = (op == SHIM_OP_READ ? shim_read_list : shim_write_list)(
		self->a->ep, &msg, halves, ARRAY_SIZE(halves));

	return -err ?: rig_await(self->rig, self->a, buf).error;
}

/* Several times, since a faster way may take over after a key's first use. */
static void check_region(FIXTURE_DATA(pair) * self, struct owner *owner)
{
	static uint8_t buf[LEN];

	for (int round = 0; round < 3; round++) {
		MUST(!copy(self, SHIM_OP_READ, owner->peer, owner->key, buf));
		MUST(pattern_holds(buf, LEN, owner->seed));
		pattern_fill(buf, LEN, ++owner->seed);
		MUST(!copy(self, SHIM_OP_WRITE, owner->peer, owner->key, buf));
		memset(buf, 0, LEN);
	}
}

static void check_refused(FIXTURE_DATA(pair) * self, shim_peer_t peer,
			  uint64_t key, int error, const char *why)
{
	static uint8_t buf[LEN];

	MUST(copy(self, SHIM_OP_READ, peer, key, buf) == error);
	MUST(copy(self, SHIM_OP_WRITE, peer, key, buf) == error);
	MUST(strstr(node_peer(self->a, peer).reason, why));
}

/* 0 if the path has none. */
static uint32_t free_port(FIXTURE_DATA(pair) * self)
{
	struct shim_endpoint_opts opts = { sizeof(opts),
					   .paths = self->rig->paths };
	struct shim_endpoint *ep;
	struct address address;

	MUST(!shim_endpoint_open(self->a->ctx, &opts, &ep));
	MUST(!address_decode(shim_endpoint_address(ep), &address));
	MUST(!shim_endpoint_close(ep));
	return address.tcp_port[0] << 8 | address.tcp_port[1];
}

static void restart(FIXTURE_DATA(pair) * self, bool visible, bool fixed_key)
{
	struct owner old = { self->rig->paths, 100, .visible = visible,
			     .fixed_key = fixed_key, .port = free_port(self) };
	struct owner new = old;
	shim_peer_t again;

	start(&old, self->a);
	check_region(self, &old);
	test_child_kill(&old.child);

	new.seed = 200;
	start(&new, self->a);
	MUST(new.peer != old.peer);

	/* No call has made progress since the death. */
	check_refused(self, old.peer, old.key, ECONNRESET, "peer");
	check_region(self, &new);
	if (!fixed_key)
		check_refused(self, new.peer, old.key, ENOKEY, "key");

	/* The old address has the same port, but does not lead to the successor. */
	MUST(!shim_peer_add(self->a->ep, &old.address, &again));
	MUST(again == old.peer);
	if (new.port)
		check_refused(self, again, old.key, EACCES, "secret");
	else
		check_refused(self, again, old.key, ECONNREFUSED, "");
	MUST(!shim_peer_remove(self->a->ep, old.peer));
	check_region(self, &new);

	MUST(!test_child_wait(&new.child));
	check_refused(self, new.peer, new.key, ECONNRESET, "peer");
	MUST(!shim_peer_remove(self->a->ep, new.peer));
}

PAIR_TEST(ordinary_regions_of_a_successor_work_and_old_ones_fail)
{
	restart(self, false, false);
	restart(self, false, true);
}

PAIR_TEST(peer_visible_regions_of_a_successor_work_and_old_ones_fail)
{
	restart(self, true, false);
	restart(self, true, true);
}

TEST_HARNESS_MAIN
