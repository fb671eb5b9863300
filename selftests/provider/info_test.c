// SPDX-License-Identifier: GPL-2.0
/* fi_getinfo(3). */
#include <arpa/inet.h>
#include <kselftest_harness.h>

#include "rig.h"

/* FI_PROGRESS_CONTROL_UNIFIED, which libfabric 1.17 lacks. */
#define CONTROL_UNIFIED (FI_PROGRESS_MANUAL + 1)
#define PRIMARY_CAPS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_HMEM | FI_DIRECTED_RECV)

FIXTURE(info)
{
	struct fi_info *hints;
	struct fi_info *found;
};

FIXTURE_SETUP(info)
{
	rig_environment("shm,tcp");
	self->hints = rig_hints();
	self->found = NULL;
}

FIXTURE_TEARDOWN(info)
{
	fi_freeinfo(self->hints);
	fi_freeinfo(self->found);
}

static int ask_at(FIXTURE_DATA(info) * self, const char *node,
		  const char *service, uint64_t flags)
{
	fi_freeinfo(self->found);
	self->found = NULL;
	return fi_getinfo(API, node, service, flags, self->hints, &self->found);
}

static int ask(FIXTURE_DATA(info) * self)
{
	return ask_at(self, NULL, NULL, 0);
}

static int port_of(const void *addr)
{
	return ntohs(((const struct sockaddr_in *)addr)->sin_port);
}

TEST_F(info, offers_everything_without_hints)
{
	const uint64_t caps = PRIMARY_CAPS | FI_SOURCE | FI_MULTI_RECV |
			      FI_LOCAL_COMM | FI_REMOTE_COMM | ALL_RIGHTS;

	ASSERT_EQ(0, fi_getinfo(API, NULL, NULL, 0, NULL, &self->found));
	/* No utility provider has been layered over it. */
	EXPECT_EQ(NULL, self->found->next);
	EXPECT_STREQ("shim", self->found->fabric_attr->prov_name);
	EXPECT_STREQ("lo", self->found->domain_attr->name);
	EXPECT_EQ(caps, self->found->caps & caps);
	EXPECT_EQ(0, self->found->mode);
	EXPECT_EQ(0, self->found->domain_attr->mr_mode);
	EXPECT_EQ(FI_EP_RDM, self->found->ep_attr->type);
	EXPECT_EQ(FI_THREAD_SAFE, self->found->domain_attr->threading);
	EXPECT_EQ(FI_PROGRESS_MANUAL, self->found->domain_attr->data_progress);
	EXPECT_EQ(NULL, self->found->dest_addr);
}

TEST_F(info, gives_only_the_primary_capabilities_asked_for)
{
	for (uint64_t caps = PRIMARY_CAPS; caps;
	     caps = (caps - 1) & PRIMARY_CAPS) {
		if (!(caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)))
			continue;
		self->hints->caps = caps;
		ASSERT_EQ(0, ask(self));
		EXPECT_EQ(caps, self->found->caps & PRIMARY_CAPS);
		EXPECT_EQ(caps & ~FI_DIRECTED_RECV,
			  self->found->tx_attr->caps & PRIMARY_CAPS);
		EXPECT_EQ(caps, self->found->rx_attr->caps & PRIMARY_CAPS);
		EXPECT_FALSE(self->found->caps & FI_SOURCE);
	}
	self->hints->caps = FI_MSG | FI_SEND | FI_RMA | FI_REMOTE_READ;
	ASSERT_EQ(0, ask(self));
	EXPECT_EQ(FI_SEND | FI_REMOTE_READ, self->found->caps & ALL_RIGHTS);
}

#define EXPECT_REFUSED(field, value)              \
	do {                                      \
		self->hints->field = (value);     \
		EXPECT_EQ(-FI_ENODATA, ask(self)) \
		TH_LOG(#field " = " #value);      \
		self->hints->field = 0;           \
	} while (0)

TEST_F(info, refuses_what_it_cannot_do)
{
	EXPECT_REFUSED(caps, FI_MSG | FI_COLLECTIVE);
	EXPECT_REFUSED(caps, FI_MSG | FI_TRIGGER);
	EXPECT_REFUSED(caps, FI_MSG | FI_SOURCE | FI_SOURCE_ERR);
	EXPECT_REFUSED(caps, FI_MSG | FI_SHARED_AV);
	EXPECT_REFUSED(addr_format, FI_SOCKADDR_IN);
	EXPECT_REFUSED(ep_attr->type, FI_EP_MSG);
	EXPECT_REFUSED(ep_attr->type, FI_EP_DGRAM);
	EXPECT_REFUSED(ep_attr->protocol, FI_PROTO_RXM);
	EXPECT_REFUSED(ep_attr->max_msg_size, SIZE_MAX);
	EXPECT_REFUSED(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
	EXPECT_REFUSED(tx_attr->msg_order, FI_ORDER_WAW);
	EXPECT_REFUSED(tx_attr->comp_order, FI_ORDER_STRICT);
	EXPECT_REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
	EXPECT_REFUSED(tx_attr->inject_size, 1 << 20);
	EXPECT_REFUSED(tx_attr->iov_limit, 9);
	EXPECT_REFUSED(tx_attr->rma_iov_limit, 2);
	EXPECT_REFUSED(rx_attr->size, 1 << 30);
	EXPECT_REFUSED(domain_attr->data_progress, CONTROL_UNIFIED + 1);
	EXPECT_REFUSED(domain_attr->control_progress, CONTROL_UNIFIED + 1);
	EXPECT_REFUSED(domain_attr->cq_data_size, 9);
	EXPECT_REFUSED(domain_attr->max_ep_tx_ctx, 2);
	EXPECT_REFUSED(domain_attr->name, "no-such-domain");
	EXPECT_REFUSED(fabric_attr->name, "no-such-fabric");
	EXPECT_EQ(0, ask(self));
}

TEST_F(info, keeps_the_choices_of_the_hints)
{
	self->hints->mode = FI_CONTEXT | FI_CONTEXT2;
	self->hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	self->hints->tx_attr->size = 100000;
	self->hints->rx_attr->op_flags = FI_MULTI_RECV;
	self->hints->ep_attr->mem_tag_format = 0x30ff;
	self->hints->domain_attr->threading = FI_THREAD_COMPLETION;
	self->hints->domain_attr->av_type = FI_AV_MAP;
	ASSERT_EQ(0, ask(self));
	EXPECT_EQ(0, self->found->mode);
	EXPECT_EQ(FI_DELIVERY_COMPLETE, self->found->tx_attr->op_flags);
	EXPECT_LE(100000, self->found->tx_attr->size);
	EXPECT_EQ(FI_MULTI_RECV, self->found->rx_attr->op_flags);
	EXPECT_EQ(0x30ff, self->found->ep_attr->mem_tag_format);
	EXPECT_EQ(FI_THREAD_COMPLETION, self->found->domain_attr->threading);
	EXPECT_EQ(FI_AV_MAP, self->found->domain_attr->av_type);
}

TEST_F(info, offers_unified_progress_fences_and_user_ids)
{
	struct rig rig;

	rig_open(&rig, "shm",
		 &(struct setup){ .caps = FI_MSG | FI_FENCE | FI_AV_USER_ID,
				  .progress = CONTROL_UNIFIED });
	EXPECT_EQ(CONTROL_UNIFIED, rig.a.info->domain_attr->data_progress);
	EXPECT_TRUE(rig.a.info->tx_attr->caps & FI_FENCE);
	EXPECT_TRUE(rig.a.info->domain_attr->caps & FI_AV_USER_ID);
	rig_connect(&rig);
	rig_close(&rig);
}

TEST_F(info, takes_its_own_answer_as_hints)
{
	ASSERT_EQ(0, ask(self));
	fi_freeinfo(self->hints);
	self->hints = fi_dupinfo(self->found);
	ASSERT_EQ(0, ask(self));
	EXPECT_EQ(self->hints->caps, self->found->caps);
}

TEST_F(info, needs_no_mode_of_registration)
{
	static const int modes[][2] = {
		{ 0, 0 },
		{ FI_MR_BASIC, FI_MR_BASIC },
		{ FI_MR_SCALABLE, FI_MR_SCALABLE },
		{ FI_MR_LOCAL | FI_MR_HMEM | FI_MR_ENDPOINT | FI_MR_RAW, 0 },
		{ FI_MR_LOCAL | FI_MR_PROV_KEY, FI_MR_PROV_KEY },
	};
	struct fi_info *old;

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		self->hints->domain_attr->mr_mode = modes[i][0];
		ASSERT_EQ(0, ask(self));
		EXPECT_EQ(modes[i][1], self->found->domain_attr->mr_mode);
	}
	ASSERT_EQ(0, fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, NULL, &old));
	EXPECT_EQ(FI_MR_SCALABLE, old->domain_attr->mr_mode);
	fi_freeinfo(old);
}

TEST_F(info, reports_the_modes_of_an_open_domain)
{
	struct node node;

	node_open_domain(&node, &(struct setup){});
	self->hints->domain_attr->domain = node.domain;
	self->hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
	ASSERT_EQ(0, ask(self));
	EXPECT_EQ(node.domain, self->found->domain_attr->domain);
	EXPECT_EQ(0, self->found->domain_attr->mr_mode);
	EXPECT_EQ(FI_THREAD_DOMAIN, self->found->domain_attr->threading);
	EXPECT_REFUSED(domain_attr->threading, FI_THREAD_SAFE);
	node_close(&node);
}

TEST_F(info, honours_node_and_service)
{
	ASSERT_EQ(0, ask_at(self, "127.0.0.1", "4711", FI_SOURCE));
	EXPECT_EQ(4711, port_of(self->found->src_addr));
	EXPECT_EQ(NULL, self->found->dest_addr);
	ASSERT_EQ(0, ask_at(self, NULL, "4712", FI_SOURCE));
	EXPECT_EQ(4712, port_of(self->found->src_addr));

	ASSERT_EQ(0, ask_at(self, "localhost", "4713", 0));
	EXPECT_STREQ("lo", self->found->domain_attr->name);
	EXPECT_EQ(0, port_of(self->found->src_addr));
	EXPECT_EQ(4713, port_of(self->found->dest_addr));
	EXPECT_EQ(0, ask_at(self, "LocalHost", NULL, 0));

	EXPECT_EQ(-FI_ENODATA, ask_at(self, "localhost", NULL, FI_NUMERICHOST));
	EXPECT_EQ(-FI_ENODATA, ask_at(self, "127.9.9.9", NULL, FI_SOURCE));
	EXPECT_EQ(-FI_ENODATA, ask_at(self, NULL, "65536", FI_SOURCE));
}

TEST_F(info, takes_an_address_as_the_node)
{
	char name[NAME_SIZE], text[256];
	size_t len = sizeof(name), text_len = sizeof(text);
	struct rig rig;

	rig_open(&rig, "shm", &(struct setup){});
	ASSERT_EQ(0, fi_getname(&rig.a.ep->fid, name, &len));
	fi_av_straddr(rig.a.av, name, text, &text_len);
	ASSERT_EQ(0, ask_at(self, text, NULL, 0));
	ASSERT_EQ(len, self->found->dest_addrlen);
	EXPECT_EQ(0, memcmp(name, self->found->dest_addr, len));
	rig_close(&rig);
}

TEST_F(info, offers_nothing_under_a_bad_setting)
{
	static const char *const settings[][2] = {
		{ "SHIM_PATH", "shm,carrier-pigeon" },
		{ "FI_SHIM_CONNECT_TIMEOUT", "soon" },
		{ "FI_SHIM_UNEXPECTED_BYTES", "-1" },
		{ "FI_SHIM_PEERS_MAY_MAP", "2" },
		{ "FI_SHIM_TCP_IFACE", "no-such-if" },
		{ "SHIM_ROUTE", "nonsense" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		setenv(settings[i][0], settings[i][1], 1);
		EXPECT_EQ(-FI_ENODATA, ask(self))
		TH_LOG("%s", settings[i][0]);
		unsetenv(settings[i][0]);
	}
	EXPECT_EQ(0, ask(self));
}

TEST_HARNESS_MAIN
