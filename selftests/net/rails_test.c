// SPDX-License-Identifier: GPL-2.0
/* Striping over two links on tcp, judged by the bytes that cross each. */
#include <dirent.h>
#include <kselftest_harness.h>
#include <sched.h>
#include <sys/mount.h>

#include "base/pci.h"
#include "conn/rail.h"
#include "endpoint/endpoint.h"
#include "fake/fake.h"
#include "net/rails.h"

#define LARGE (8 * MIB + 12345)
#define RATE "400mbit"
#define BLOCK 3000
#define BLOCKS (LARGE / BLOCK)

FIXTURE(rails)
{
	struct node near, far;
	uint64_t before[2];
};

FIXTURE_SETUP(rails)
{
	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
}

FIXTURE_TEARDOWN(rails)
{
	if (self->near.ep)
		node_close(&self->near);
	if (self->far.ep)
		node_close(&self->far);
}

/* The percentage of the bytes since the last call that took the second link. */
static unsigned int second_share(FIXTURE_DATA(rails) * self)
{
	const uint64_t first = rails_bytes(WIRE) - self->before[0];
	const uint64_t second = rails_bytes(SECOND) - self->before[1];

	self->before[0] += first;
	self->before[1] += second;
	return 100 * second / (first + second ?: 1);
}

#define EXPECT_SHARED(self)                                    \
	do {                                                   \
		const unsigned int share = second_share(self); \
		EXPECT_LE(25, share);                          \
		EXPECT_GE(75, share);                          \
	} while (0)

static void open_both(FIXTURE_DATA(rails) * self, const char *prefix)
{
	rails_add_link(prefix);
	rails_shape(WIRE, RATE);
	rails_shape(SECOND, RATE);
	host_enter(1);
	self->far = node_open_tcp(BOTH);
	self->far.host = 1;
	host_enter(0);
	self->near = node_open_tcp(BOTH);
	self->near.host = 0;
	self->near.enter = self->far.enter = host_enter;
	node_pair(&self->near, &self->far);
	node_transfer(&self->near, &self->far, 1);
}

static void transfer_until_shared(FIXTURE_DATA(rails) * self)
{
	const uint64_t give_up_at = deadline_in(PATIENCE_MS);

	second_share(self);
	do {
		MUST(clock_ns() < give_up_at);
		node_transfer(&self->near, &self->far, LARGE);
	} while (second_share(self) < 25);
}

static struct rails *rails_of(const struct node *node)
{
	return conn_find(conns_of(node->ep), node->peer)->rails;
}

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

TEST_F(rails, only_large_messages_use_both_links)
{
	int descriptors;

	open_both(self, "198.51.100.");
	descriptors = count_descriptors();
	for (size_t len = 1; len <= 256 * KIB; len *= 4)
		node_transfer(&self->near, &self->far, len);
	EXPECT_EQ(descriptors, count_descriptors());
	EXPECT_EQ(NULL, rails_of(&self->far));
	EXPECT_EQ(0, second_share(self));

	node_transfer(&self->near, &self->far, 2 * LARGE);
	EXPECT_SHARED(self);
	node_transfer(&self->far, &self->near, LARGE);
	EXPECT_SHARED(self);
	EXPECT_EQ(LARGE, node_query(&self->near, self->near.peer)
				 .received[SHIM_PROTOCOL_PIPELINE]);
	EXPECT_SAYS(SECOND ": sent ",
		    node_query(&self->near, self->near.peer).reason);
}

TEST_F(rails, links_may_share_a_subnet)
{
	open_both(self, "192.0.2.1");
	transfer_until_shared(self);
}

TEST_F(rails, an_interface_that_leads_nowhere_is_named)
{
	open_both(self, "198.51.100.");
	node_close(&self->far);
	host_enter(1);
	self->far = node_open_tcp(WIRE);
	self->far.host = 1;
	self->far.enter = host_enter;
	node_pair(&self->near, &self->far);
	node_transfer(&self->near, &self->far, LARGE);
	node_transfer(&self->far, &self->near, LARGE);
	EXPECT_EQ(0, second_share(self));
	EXPECT_SAYS(SECOND ": sent 0, received 0, unused: it reaches no",
		    node_query(&self->near, self->near.peer).reason);
}

TEST_F(rails, further_listeners_keep_to_the_ports)
{
	setenv("SHIM_TCP_PORTS", "5000-5000", 1);
	open_both(self, "198.51.100.");
	transfer_until_shared(self);
	host_enter(1);
	host_run("! grep ' 0A ' /proc/net/tcp | grep -v ':1388 '");
}

TEST_F(rails, lists_use_both_links)
{
	static struct shim_rma_segment segments[BLOCKS];
	char *owned = calloc(1, LARGE), *back = calloc(1, LARGE);
	char *out = pattern_new(LARGE, 1);
	struct shim_msg msg = { .struct_size = sizeof(msg) };
	struct shim_region *region;

	open_both(self, "198.51.100.");
	transfer_until_shared(self);
	msg.peer = self->near.peer;
	ASSERT_EQ(0,
		  shim_region_open(self->far.ep, owned, LARGE, NULL, &region));
	for (size_t i = 0; i < BLOCKS; i++)
		segments[i] = (struct shim_rma_segment){
			out + i * BLOCK, shim_region_key(region),
			(BLOCKS - 1 - i) * BLOCK, BLOCK
		};
	ASSERT_EQ(0, shim_write_list(self->near.ep, &msg, segments, BLOCKS));
	EXPECT_EQ(0, node_await(&self->near).error);
	EXPECT_SHARED(self);
	EXPECT_EQ(0, memcmp(owned, out + (BLOCKS - 1) * BLOCK, BLOCK));

	for (size_t i = 0; i < BLOCKS; i++)
		segments[i].buf = back + i * BLOCK;
	ASSERT_EQ(0, shim_read_list(self->near.ep, &msg, segments, BLOCKS));
	EXPECT_EQ(0, node_await(&self->near).error);
	EXPECT_SHARED(self);
	EXPECT_EQ(0, memcmp(out, back, BLOCKS * BLOCK));

	ASSERT_EQ(0, shim_read_list(self->near.ep, &msg, segments, BLOCKS));
	NODE_RUN_UNTIL(&self->near, rails_bytes(SECOND) > self->before[1] + MIB)
		;
	ASSERT_EQ(0, shim_region_close(region));
	free(owned);
	EXPECT_EQ(ENOKEY, node_await(&self->near).error);
	free(back);
	free(out);
}

TEST_F(rails, many_cross_at_once_and_some_are_cut_short)
{
	enum {
		COUNT = 12,
		LEN = 3 * MIB / 2
	};
	struct node *nodes[] = { &self->near, &self->far };
	char *out = pattern_new(LEN, 4), *in[COUNT];

	open_both(self, "198.51.100.");
	transfer_until_shared(self);
	for (size_t i = 0; i < COUNT; i++) {
		struct node *from = nodes[i % 2], *to = nodes[!(i % 2)];

		in[i] = malloc(LEN - i * 9999);
		ASSERT_EQ(0, shim_send(from->ep, from->peer, out, LEN, NULL));
		ASSERT_EQ(0, shim_recv(to->ep, to->peer, in[i], LEN - i * 9999,
				       &in[i]));
	}
	for (size_t i = 0; i < 2 * COUNT; i++) {
		const struct shim_completion done = node_await(nodes[i % 2]);

		EXPECT_EQ(done.user_data && done.user_data != in ? EMSGSIZE : 0,
			  done.error);
	}
	EXPECT_SHARED(self);
	for (size_t i = 0; i < COUNT; i++) {
		EXPECT_TRUE(pattern_matches(in[i], LEN - i * 9999, 4));
		free(in[i]);
	}
	free(out);
}

TEST_F(rails, a_slow_link_gets_little)
{
	open_both(self, "198.51.100.");
	rails_shape(SECOND, "10mbit");
	node_transfer(&self->near, &self->far, 2 * LARGE);
	EXPECT_GE(10, second_share(self));
	rails_shape(SECOND, RATE);
	transfer_until_shared(self);
}

static void set_second(const char *state)
{
	host_enter(0);
	host_run("ip link set " SECOND " %s", state);
}

/* Leaves a message under way on both links. */
static void start_message(FIXTURE_DATA(rails) * self, char *out, char *in)
{
	transfer_until_shared(self);
	MUST(!shim_recv(self->far.ep, self->far.peer, in, LARGE, in));
	MUST(!shim_send(self->near.ep, self->near.peer, out, LARGE, out));
	NODE_RUN_UNTIL(&self->near,
		       rails_bytes(SECOND) > self->before[1] + 256 * KIB)
		;
}

TEST_F(rails, a_lost_link_loses_nothing_and_returns)
{
	char *out = pattern_new(LARGE, 2), *in = calloc(1, LARGE);

	open_both(self, "198.51.100.");
	start_message(self, out, in);
	set_second("down");
	EXPECT_EQ(0, node_await(&self->near).error);
	EXPECT_EQ(0, node_await(&self->far).error);
	EXPECT_TRUE(pattern_matches(in, LARGE, 2));

	/* What the link held must not land now. */
	memset(in, 0, LARGE);
	set_second("up");
	transfer_until_shared(self);
	EXPECT_TRUE(all_zero(in, LARGE));

	set_second("down");
	NODE_RUN_UNTIL(&self->far,
		       strstr(node_query(&self->far, self->far.peer).reason,
			      "unused"))
		node_transfer(&self->near, &self->far, LARGE);
	set_second("up");
	transfer_until_shared(self);
	free(in);
	free(out);
}

TEST_F(rails, an_interface_that_is_made_anew_is_used)
{
	open_both(self, "198.51.100.");
	transfer_until_shared(self);
	host_run("ip link delete " SECOND);
	node_transfer(&self->near, &self->far, LARGE);
	rails_add_link("198.51.100.");
	self->before[1] = 0;
	transfer_until_shared(self);
}

TEST_F(rails, a_cancel_hands_the_buffer_back)
{
	char *out = pattern_new(LARGE, 3), *in = calloc(1, LARGE);

	open_both(self, "198.51.100.");
	for (int sender = 0; sender < 2; sender++) {
		struct node *node = sender ? &self->near : &self->far;

		start_message(self, out, in);
		ASSERT_EQ(0, shim_cancel(node->ep, sender ? out : in));
		EXPECT_EQ(ECANCELED, node_await(&self->far).error);
		memset(in, 0, LARGE);
		EXPECT_EQ(ECANCELED, node_await(&self->near).error);
		node_transfer(&self->near, &self->far, LARGE);
		EXPECT_TRUE(all_zero(in, LARGE));
	}
	start_message(self, out, in);
	node_close(&self->near);
	EXPECT_EQ(ECONNRESET, node_await(&self->far).error);
	free(in);
	free(out);
}

TEST_F(rails, a_bad_frame_costs_only_its_rail)
{
	static const uint8_t types[] = { FRAME_MESSAGE, FRAME_RTS,
					 FRAME_RAILS };

	open_both(self, "198.51.100.");
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		transfer_until_shared(self);
		conn_control(rails_of(&self->near)->at[1].conn,
			     &(struct frame){ .type = types[i] });
		NODE_RUN_UNTIL(&self->far, !rails_of(&self->far)->at[1].conn)
			;
		EXPECT_EQ(SHIM_PEER_CONNECTED,
			  node_query(&self->far, self->far.peer).state);
	}
}

/*
 * Makes a sysfs in the current folder. The first fake GPU shares a switch with
 * SECOND, and the second a host bridge with WIRE.
 */
static void make_sysfs(void)
{
	host_run(
		"mkdir -p bus/pci/devices; "
		"add() { d=devices/pci0000:$1; mkdir -p $d; echo $2 >$d/numa_node; "
		"ln -s ../../../$d bus/pci/devices/; "
		"mkdir -p class/net/$3; ln -s ../../../$d class/net/$3/device; }; "
		"s=10/0000:10:01.0/0000:11:00.0; "
		"add $s/0000:12:00.0/0000:17:00.0 0 a; "
		"add $s/0000:12:01.0/0000:19:00.0 0 " SECOND "; "
		"add 01/0000:01:01.0/0000:18:00.0 0 b; "
		"add 01/0000:01:02.0/0000:03:00.0 0 " WIRE "; "
		"add 80/0000:80:02.0/0000:81:00.0 1 far");
	host_run("mkdir class/net/vlan; ln -s ../" SECOND
		 " class/net/vlan/lower_" SECOND);
}

static bool mount_sysfs(void)
{
	if (unshare(CLONE_NEWNS) ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("sysfs", "/sys", "tmpfs", 0, NULL) || chdir("/sys"))
		return false;
	make_sysfs();
	return true;
}

TEST_F(rails, distances_follow_the_pci_tree)
{
	const uint64_t gpu = pci_address(0, FAKE_PCI_BUS, 0, 0);
	const uint64_t other = pci_address(0, FAKE_PCI_BUS + 1, 0, 0);

	if (!mount_sysfs())
		SKIP(return, "needs a mount namespace");
	EXPECT_EQ(2, pci_distance("/sys", gpu, SECOND));
	EXPECT_EQ(2, pci_distance("/sys", gpu, "vlan"));
	EXPECT_EQ(PCI_HOST_BRIDGE, pci_distance("/sys", other, WIRE));
	EXPECT_EQ(PCI_NUMA_NODE, pci_distance("/sys", gpu, WIRE));
	EXPECT_EQ(PCI_FAR, pci_distance("/sys", gpu, "far"));
	EXPECT_EQ(PCI_FAR, pci_distance("/sys", gpu, "missing"));
	EXPECT_EQ(PCI_FAR, pci_distance("/sys", 1, WIRE));
}

/* Sends from device memory, or to it. Gives the second link's share. */
static unsigned int device_share(FIXTURE_DATA(rails) * self, uint32_t kind,
				 uint32_t device, bool sends)
{
	const struct shim_mem_opts opts = { sizeof(opts), 0, kind, device };
	struct node *owner = sends ? &self->near : &self->far;
	char *host = pattern_new(LARGE, device), *in = calloc(1, LARGE);
	void *memory;

	MUST(!shim_mem_alloc(owner->ctx, LARGE, &opts, &memory));
	MUST(!sends || !shim_mem_copy(owner->ctx, memory, host, LARGE));
	second_share(self);
	MUST(!shim_recv(self->far.ep, self->far.peer, sends ? in : memory,
			LARGE, NULL));
	MUST(!shim_send(self->near.ep, self->near.peer, sends ? memory : host,
			LARGE, NULL));
	MUST(!node_await(&self->near).error && !node_await(&self->far).error);
	MUST(sends || !shim_mem_copy(owner->ctx, in, memory, LARGE));
	MUST(pattern_matches(in, LARGE, device));
	MUST(!shim_mem_free(owner->ctx, memory));
	free(host);
	free(in);
	return second_share(self);
}

TEST_F(rails, device_memory_prefers_the_nearest_nic)
{
	static const uint32_t kinds[] = { SHIM_MEM_CUDA, SHIM_MEM_ROCR,
					  SHIM_MEM_ZE };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		ASSERT_NE(NULL, fake_gpu_load(kinds[i]));
	open_both(self, "198.51.100.");
	if (!mount_sysfs())
		SKIP(return, "needs a mount namespace");
	transfer_until_shared(self);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		EXPECT_LE(80, device_share(self, kinds[i], 0, i % 2));
		EXPECT_GE(5, device_share(self, kinds[i], 1, !(i % 2)));
	}
}

TEST_HARNESS_MAIN
