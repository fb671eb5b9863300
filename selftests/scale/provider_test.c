// SPDX-License-Identifier: GPL-2.0
/* The provider's memory for each address, and its limits. */
#include <kselftest_harness.h>

#include "absent.h"
#include "crowd.h"
#include "provider/rig.h"

#define MOST (1u << 20)
#define UNCONTACTED_PEER_MAX 256

static void open_node(struct node *node)
{
	rig_environment("shm");
	node_open_domain(node, &(struct setup){});
}

/* Inserts addresses until there are @count, from @first. */
static void insert_absent(struct node *node, char *name, uint32_t first,
			  uint32_t count)
{
	for (uint32_t i = first; i < count; i++) {
		fi_addr_t at;

		make_absent(name, i);
		MUST(fi_av_insert(node->av, name, 1, &at, 0, NULL) == 1 &&
		     at == i);
	}
}

static void enable(struct node *node, char *name)
{
	size_t len = NAME_SIZE;

	node->ep = node_new_ep(node, &(struct setup){});
	MUST(!fi_enable(node->ep) && !fi_getname(&node->ep->fid, name, &len));
}

TEST(an_address_that_was_never_contacted_costs_under_256_bytes)
{
	/* The second is just past a doubling of the tables. */
	const uint32_t counts[] = { 0, 65537, 100000 };
	struct node node = {};
	char name[NAME_SIZE];
	size_t before;

	open_node(&node);
	enable(&node, name);
	before = resident_bytes();
	for (size_t i = 1; i < ARRAY_SIZE(counts); i++) {
		size_t each;

		insert_absent(&node, name, counts[i - 1], counts[i]);
		each = (resident_bytes() - before) / counts[i];
		TH_LOG("%zu bytes each among %u", each, counts[i]);
		EXPECT_LT(each, UNCONTACTED_PEER_MAX);
	}
	node_close(&node);
}

TEST(a_full_address_vector_refuses_until_one_is_removed)
{
	struct node node = {};
	char name[NAME_SIZE];
	fi_addr_t at = 7;
	int error = 0;

	open_node(&node);
	enable(&node, name);
	node_close_ep(&node);
	insert_absent(&node, name, 0, MOST);
	EXPECT_EQ(0, fi_av_insert(node.av, name, 1, NULL, FI_SYNC_ERR, &error));
	EXPECT_EQ(FI_ENOSPC, error);
	ASSERT_EQ(0, fi_av_remove(node.av, &at, 1, 0));
	insert_absent(&node, name, at, at + 1);
	node_close(&node);
}

TEST(queues_are_bounded_in_entries_and_events_in_size)
{
	struct fi_eq_attr attr = { .size = MOST + 1, .flags = FI_WRITE };
	static char event[64 * KIB + 1];
	struct node node = {};
	struct fid_cq *cq;
	struct fid_eq *eq;
	uint32_t type;

	open_node(&node);
	EXPECT_EQ(-FI_EINVAL,
		  fi_cq_open(node.domain,
			     &(struct fi_cq_attr){ .size = MOST + 1 }, &cq,
			     NULL));
	EXPECT_EQ(-FI_EINVAL, fi_eq_open(node.fabric, &attr, &eq, NULL));
	attr.size = MOST;
	ASSERT_EQ(0, fi_eq_open(node.fabric, &attr, &eq, NULL));

	EXPECT_EQ(-FI_EINVAL, fi_eq_write(eq, 0, event, sizeof(event), 0));
	EXPECT_EQ(64 * KIB, fi_eq_write(eq, 0, event, 64 * KIB, 0));
	for (uint32_t i = 1; i < MOST; i++)
		MUST(fi_eq_write(eq, 0, event, 1, 0) == 1);
	EXPECT_EQ(-FI_EAGAIN, fi_eq_write(eq, 0, event, 1, 0));
	EXPECT_EQ(64 * KIB, fi_eq_read(eq, &type, event, sizeof(event), 0));
	EXPECT_EQ(1, fi_eq_write(eq, 0, event, 1, 0));
	EXPECT_EQ(0, fi_close(&eq->fid));
	node_close(&node);
}

TEST_HARNESS_MAIN
