// SPDX-License-Identifier: GPL-2.0
/* fi_av(3), and the source addresses of completions. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(av);

static void get_name(struct node *node, char *name)
{
	MUST(!fi_getname(&node->ep->fid, name, &(size_t){ NAME_SIZE }));
}

/* Sends from @ep to b, and gives the source that b is told. */
static fi_addr_t source_seen(struct rig *rig, struct fid_ep *ep)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	char byte;

	MUST(!fi_recv(rig->b.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	MUST(!RETRY(rig, fi_inject(ep, "x", 1, rig->a.peer)));
	MUST(RETRY(rig, fi_cq_readfrom(rig->b.rx, &entry, 1, &source)) == 1);
	return source;
}

TEST_F(av, table_gives_the_lowest_free_index_and_names_senders)
{
	OPEN_RIG(.av_type = FI_AV_TABLE);
	struct fid_ep *eps[20];
	fi_addr_t freed[] = { 7, 3 };

	EXPECT_EQ(0, b->peer);
	for (size_t i = 0; i < ARRAY_SIZE(eps); i++) {
		eps[i] = node_new_ep(a, &(struct setup){});
		ASSERT_EQ(0, fi_enable(eps[i]));
		EXPECT_EQ(i + 1, node_insert(b, eps[i]));
	}
	ASSERT_EQ(0, fi_av_remove(b->av, freed, 2, 0));
	EXPECT_EQ(3, node_insert(b, eps[6]));
	EXPECT_EQ(7, node_insert(b, eps[2]));

	for (size_t i = 0; i < ARRAY_SIZE(eps); i++) {
		const fi_addr_t index = i == 6 ? 3 : i == 2 ? 7 : i + 1;

		EXPECT_EQ(index, source_seen(rig, eps[i]));
		EXPECT_EQ(0, fi_close(&eps[i]->fid));
	}
}

TEST_F(av, names_a_sender_by_its_user_id)
{
	OPEN_RIG();
	struct fi_cq_tagged_entry entry;
	fi_addr_t addr = 1234, source;
	char name[NAME_SIZE];
	size_t len = sizeof(name);

	ASSERT_EQ(0, fi_getname(&a->ep->fid, name, &len));
	ASSERT_EQ(0, fi_av_remove(b->av, &b->peer, 1, 0));
	EXPECT_EQ(-FI_EINVAL,
		  fi_av_insert(b->av, name, 1, NULL, FI_AV_USER_ID, NULL));
	ASSERT_EQ(1, fi_av_insert(b->av, name, 1, &addr, FI_AV_USER_ID, NULL));
	EXPECT_EQ(0, addr);
	ASSERT_EQ(0, fi_recv(b->ep, NULL, 0, NULL, addr, NULL));
	ASSERT_EQ(0, RETRY(rig, fi_inject(a->ep, NULL, 0, a->peer)));
	ASSERT_EQ(1, RETRY(rig, fi_cq_readfrom(b->rx, &entry, 1, &source)));
	EXPECT_EQ(1234, source);
}

TEST_F(av, map_carries_messages_and_looks_addresses_up)
{
	OPEN_RIG(.av_type = FI_AV_MAP);
	char name[NAME_SIZE], found[NAME_SIZE] = {};
	size_t len = 4;

	EXPECT_EQ(b->peer, source_seen(rig, a->ep));
	get_name(a, name);
	ASSERT_EQ(0, fi_av_lookup(b->av, b->peer, found, &len));
	EXPECT_EQ(NAME_SIZE, len);
	EXPECT_NE(0, memcmp(name, found, len));
	ASSERT_EQ(0, fi_av_lookup(b->av, b->peer, found, &len));
	EXPECT_EQ(0, memcmp(name, found, len));
	EXPECT_EQ(-FI_EINVAL, fi_av_lookup(b->av, 99, found, &len));
}

TEST_F(av, removal_forgets_the_name_but_not_the_connection)
{
	OPEN_RIG();
	char byte;

	EXPECT_EQ(b->peer, source_seen(rig, a->ep));
	ASSERT_EQ(0, fi_av_remove(b->av, &b->peer, 1, 0));
	EXPECT_EQ(-FI_EINVAL, fi_av_remove(b->av, &b->peer, 1, 0));
	EXPECT_EQ(-FI_EINVAL, fi_send(b->ep, "x", 1, NULL, b->peer, NULL));
	EXPECT_EQ(FI_ADDR_NOTAVAIL, source_seen(rig, a->ep));

	b->peer = node_insert(b, a->ep);
	EXPECT_EQ(b->peer, source_seen(rig, a->ep));
	ASSERT_EQ(0, fi_recv(a->ep, &byte, 1, NULL, a->peer, NULL));
	ASSERT_EQ(0, RETRY(rig, fi_inject(b->ep, "y", 1, b->peer)));
	rig_next(rig, a->rx);
	EXPECT_EQ('y', byte);
}

TEST_F(av, an_address_inserted_twice_outlives_one_removal)
{
	OPEN_RIG();
	fi_addr_t first = a->peer;

	a->peer = node_insert(a, b->ep);
	ASSERT_EQ(0, fi_av_remove(a->av, &first, 1, 0));
	EXPECT_EQ(b->peer, source_seen(rig, a->ep));
}

TEST_F(av, an_address_inserted_often_is_named_by_its_newest_entry)
{
	OPEN_RIG();
	fi_addr_t addrs[40] = { b->peer };

	for (size_t i = 1; i < ARRAY_SIZE(addrs); i++)
		addrs[i] = node_insert(b, a->ep);
	ASSERT_EQ(0, fi_av_remove(b->av, addrs + 1, 38, 0));
	EXPECT_EQ(addrs[39], source_seen(rig, a->ep));
	ASSERT_EQ(0, fi_av_remove(b->av, addrs + 39, 1, 0));
	EXPECT_EQ(addrs[0], source_seen(rig, a->ep));
	ASSERT_EQ(0, fi_av_remove(b->av, addrs, 1, 0));
	EXPECT_EQ(FI_ADDR_NOTAVAIL, source_seen(rig, a->ep));
}

TEST_F(av, reports_each_bad_address)
{
	OPEN_RIG();
	char names[3][NAME_SIZE] = {};
	fi_addr_t addrs[3];
	int errors[3];

	get_name(a, names[1]);
	memcpy(names[2], a->info->src_addr, NAME_SIZE);
	EXPECT_EQ(1, fi_av_insert(a->av, names, 3, addrs, FI_SYNC_ERR, errors));
	EXPECT_EQ(FI_ADDR_NOTAVAIL, addrs[0]);
	EXPECT_EQ(1, addrs[1]);
	EXPECT_EQ(FI_ADDR_NOTAVAIL, addrs[2]);
	EXPECT_EQ(FI_EINVAL, errors[0]);
	EXPECT_EQ(0, errors[1]);
	EXPECT_EQ(FI_EADDRNOTAVAIL, errors[2]);
	EXPECT_EQ(0, fi_av_insertsvc(a->av, "127.0.0.1", "7", addrs, 0, NULL));
}

TEST_F(av, inserts_the_text_that_it_prints)
{
	OPEN_RIG();
	char name[NAME_SIZE], text[256];
	size_t len = 8;

	get_name(b, name);
	EXPECT_STREQ("fi_addr", fi_av_straddr(a->av, name, text, &len));
	ASSERT_LT(len, sizeof(text));
	fi_av_straddr(a->av, name, text, &len);
	EXPECT_EQ(strlen(text) + 1, len);

	ASSERT_EQ(0, fi_av_remove(a->av, &a->peer, 1, 0));
	ASSERT_EQ(1, fi_av_insertsvc(a->av, text, NULL, &a->peer, 0, NULL));
	rig_connect(rig);
}

TEST_F(av, reports_to_an_event_queue_if_asked)
{
	OPEN_RIG();
	struct fi_av_attr attr = { .flags = FI_EVENT };
	struct fi_eq_err_entry error = {};
	char names[2][NAME_SIZE] = {};
	struct fi_eq_entry entry;
	struct fid_av *av;
	struct fid_eq *eq;
	uint32_t event;

	get_name(b, names[0]);
	ASSERT_EQ(0, fi_av_open(a->domain, &attr, &av, NULL));
	EXPECT_EQ(FI_AV_TABLE, attr.type);
	EXPECT_EQ(-FI_ENOEQ, fi_av_insert(av, names, 2, NULL, 0, names));
	ASSERT_EQ(0, fi_eq_open(a->fabric, &(struct fi_eq_attr){}, &eq, NULL));
	ASSERT_EQ(0, fi_av_bind(av, &eq->fid, 0));
	EXPECT_EQ(0, fi_av_insert(av, names, 2, NULL, 0, names));

	EXPECT_EQ(-FI_EAVAIL, fi_eq_read(eq, &event, &entry, sizeof(entry), 0));
	ASSERT_EQ(sizeof(error), fi_eq_readerr(eq, &error, 0));
	EXPECT_EQ(1, error.data);
	EXPECT_EQ(FI_EINVAL, error.err);
	ASSERT_EQ(sizeof(entry),
		  fi_eq_read(eq, &event, &entry, sizeof(entry), 0));
	EXPECT_EQ(FI_AV_COMPLETE, event);
	EXPECT_EQ(&av->fid, entry.fid);
	EXPECT_EQ((void *)names, entry.context);
	EXPECT_EQ(1, entry.data);

	EXPECT_EQ(-FI_EBUSY, fi_close(&eq->fid));
	EXPECT_EQ(0, fi_close(&av->fid));
	EXPECT_EQ(0, fi_close(&eq->fid));
}

TEST_HARNESS_MAIN
