// SPDX-License-Identifier: GPL-2.0
/* fi_endpoint(3): the states, options and lifetimes. */
#include <arpa/inet.h>
#include <kselftest_harness.h>
#include <rdma/fi_collective.h>

#include "libfabric/compat.h"
#include "rig.h"

RIG_FIXTURE(endpoint);

TEST_F(endpoint, works_only_once_it_is_bound_and_enabled)
{
	OPEN_RIG();
	struct fid_ep *ep;
	char byte;

	ASSERT_EQ(0, fi_endpoint(a->domain, a->info, &ep, NULL));
	EXPECT_EQ(-FI_EOPBADSTATE, fi_send(ep, "x", 1, NULL, a->peer, NULL));
	EXPECT_EQ(-FI_EOPBADSTATE,
		  fi_recv(ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	EXPECT_EQ(-FI_ENOAV, fi_enable(ep));
	EXPECT_EQ(-FI_EDOMAIN, fi_ep_bind(ep, &b->av->fid, 0));
	EXPECT_EQ(0, fi_ep_bind(ep, &a->av->fid, 0));
	EXPECT_EQ(-FI_ENOCQ, fi_enable(ep));
	EXPECT_EQ(-FI_EBADFLAGS, fi_ep_bind(ep, &a->tx->fid, 0));
	EXPECT_EQ(0, fi_ep_bind(ep, &a->tx->fid, FI_TRANSMIT | FI_RECV));
	EXPECT_EQ(-FI_EINVAL, fi_ep_bind(ep, &a->tx->fid, FI_RECV));
	EXPECT_EQ(0, fi_enable(ep));
	EXPECT_EQ(-FI_EOPBADSTATE, fi_ep_bind(ep, &a->av->fid, 0));

	/* It knows the addresses that were inserted before it was there. */
	ASSERT_EQ(0, fi_recv(b->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	ASSERT_EQ(0, fi_send(ep, "x", 1, NULL, a->peer, &ep));
	EXPECT_EQ(&ep, rig_next(rig, a->tx).op_context);
	rig_next(rig, b->rx);
	EXPECT_EQ('x', byte);
	EXPECT_EQ(0, fi_close(&ep->fid));
}

TEST_F(endpoint, keeps_what_it_uses_from_closing)
{
	OPEN_RIG(.counters = true);

	EXPECT_EQ(-FI_EBUSY, fi_close(&a->av->fid));
	EXPECT_EQ(-FI_EBUSY, fi_close(&a->tx->fid));
	EXPECT_EQ(-FI_EBUSY, fi_close(&a->counters[SENDS]->fid));
	EXPECT_EQ(-FI_EBUSY, fi_close(&a->domain->fid));
	EXPECT_EQ(-FI_EBUSY, fi_close(&a->fabric->fid));
	rig_connect(rig);
}

TEST_F(endpoint, leaves_no_descriptor_behind)
{
	OPEN_RIG();
	int fds;

	rig_close(rig);
	fds = test_fd_count(0);
	rig_open(rig, variant->path,
		 &(struct setup){ .wait = FI_WAIT_FD, .counters = true });
	rig_connect(rig);
	rig_close(rig);
	EXPECT_EQ(fds, test_fd_count(0));
}

TEST_F(endpoint, drops_pending_work_on_close_but_keeps_completions)
{
	OPEN_RIG(.counters = true);
	char byte;

	rig_connect(rig);
	ASSERT_EQ(0, fi_recv(a->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, &byte));
	ASSERT_EQ(0, fi_send(a->ep, "x", 1, NULL, a->peer, a));
	node_close_ep(a);
	EXPECT_EQ(a, rig_next(rig, a->tx).op_context);
	EXPECT_TRUE(cq_is_empty(a->rx));
	EXPECT_EQ(2, fi_cntr_read(a->counters[SENDS]));
	EXPECT_EQ(0, fi_cntr_readerr(a->counters[RECVS]));

	/* The sender's end is no error, and its message is still there. */
	rig_settle(rig);
	EXPECT_TRUE(cq_is_empty(b->rx));
	ASSERT_EQ(0, fi_recv(b->ep, &byte, 1, NULL, b->peer, NULL));
	rig_next(rig, b->rx);
	EXPECT_EQ('x', byte);
}

TEST_F(endpoint, fails_only_the_operations_that_need_a_lost_peer)
{
	OPEN_RIG();
	struct fi_cq_err_entry error;
	char directed, any, text[256];

	rig_connect(rig);
	ASSERT_EQ(0, fi_recv(b->ep, &any, 1, NULL, FI_ADDR_UNSPEC, &any));
	ASSERT_EQ(0, fi_trecv(b->ep, &directed, 1, NULL, b->peer, 1, 0,
			      &directed));
	node_close_ep(a);
	error = rig_next_error(rig, b->rx);
	EXPECT_EQ(&directed, error.op_context);
	EXPECT_EQ(FI_ECONNRESET, error.err);
	EXPECT_STREQ(error.err_data,
		     fi_cq_strerror(b->rx, error.prov_errno, error.err_data,
				    text, sizeof(text)));
	EXPECT_TRUE(cq_is_empty(b->rx));
	EXPECT_EQ(-FI_ECONNRESET, fi_send(b->ep, "x", 1, NULL, b->peer, NULL));
}

TEST_F(endpoint, gives_the_size_of_its_name)
{
	OPEN_RIG();
	char name[2 * NAME_SIZE];
	size_t len = 0;

	EXPECT_EQ(-FI_ETOOSMALL, fi_getname(&a->ep->fid, NULL, &len));
	EXPECT_EQ(NAME_SIZE, len);
	len = sizeof(name);
	EXPECT_EQ(0, fi_getname(&a->ep->fid, name, &len));
	EXPECT_EQ(NAME_SIZE, len);
}

TEST_F(endpoint, has_aliases_with_flags_of_their_own)
{
	OPEN_RIG(.selective = true);
	uint64_t flags = FI_TRANSMIT;
	struct fid_ep *loud;

	EXPECT_EQ(-FI_EINVAL, fi_ep_alias(a->ep, &loud, FI_COMPLETION));
	ASSERT_EQ(0, fi_ep_alias(a->ep, &loud, FI_TRANSMIT | FI_COMPLETION));
	ASSERT_EQ(0, fi_control(&loud->fid, FI_GETOPSFLAG, &flags));
	EXPECT_EQ(FI_COMPLETION, flags);
	ASSERT_EQ(0, fi_send(a->ep, "x", 1, NULL, a->peer, NULL));
	ASSERT_EQ(0, fi_send(loud, "y", 1, NULL, a->peer, &loud));
	EXPECT_EQ(&loud, rig_next(rig, a->tx).op_context);
	EXPECT_EQ(-FI_EBUSY, fi_close(&a->ep->fid));
	EXPECT_EQ(0, fi_close(&loud->fid));

	flags = FI_TRANSMIT | FI_COMPLETION;
	ASSERT_EQ(0, fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags));
	ASSERT_EQ(0, fi_send(a->ep, "z", 1, NULL, a->peer, &flags));
	EXPECT_EQ(&flags, rig_next(rig, a->tx).op_context);
}

TEST_F(endpoint, checks_its_options)
{
	OPEN_RIG();
	struct fid *fid = &a->ep->fid;
	size_t value = 4096, len = 1;

	EXPECT_EQ(0, fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			       &value, sizeof(value)));
	EXPECT_EQ(-FI_EINVAL, fi_setopt(fid, FI_OPT_ENDPOINT,
					FI_OPT_MIN_MULTI_RECV, &value, 1));
	value = 0;
	EXPECT_EQ(-FI_ETOOSMALL,
		  fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value,
			    &len));
	EXPECT_EQ(0, fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			       &value, &len));
	EXPECT_EQ(4096, value);
	EXPECT_EQ(0, fi_getopt(fid, FI_OPT_ENDPOINT, OPT_INJECT_TAGGED_SIZE,
			       &value, &len));
	EXPECT_EQ(a->info->tx_attr->inject_size, value);
	EXPECT_EQ(-FI_ENOPROTOOPT,
		  fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value,
			    &len));
	EXPECT_EQ(-FI_ENOPROTOOPT,
		  fi_setopt(fid, 77, FI_OPT_MIN_MULTI_RECV, &value, len));
}

static int forbid_shared_memory(struct fid_ep *ep)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED,
			 &(bool){ false }, sizeof(bool));
}

/* Node a may use either path, and b only the variant's. */
TEST_F(endpoint, uses_no_shared_memory_where_that_is_forbidden)
{
	OPEN_RIG();
	char byte = 0;

	EXPECT_EQ(-FI_EOPBADSTATE, forbid_shared_memory(a->ep));
	node_close(a);
	rig_environment("shm,tcp");
	node_open_domain(a, &(struct setup){});
	a->ep = node_new_ep(a, &(struct setup){});
	ASSERT_EQ(0, forbid_shared_memory(a->ep));
	ASSERT_EQ(0, fi_enable(a->ep));
	a->peer = node_insert(a, b->ep);

	ASSERT_EQ(0, fi_recv(b->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	if (!strcmp(variant->path, "tcp")) {
		ASSERT_EQ(0, RETRY(rig, fi_inject(a->ep, "x", 1, a->peer)));
		rig_next(rig, b->rx);
		EXPECT_EQ('x', byte);
	} else {
		EXPECT_EQ(-FI_EHOSTUNREACH,
			  RETRY(rig, fi_inject(a->ep, "x", 1, a->peer)));
	}
}

TEST_F(endpoint, refuses_the_calls_that_it_lacks)
{
	OPEN_RIG();
	struct fid_pep *pep;
	struct fid_ep *ep;

	EXPECT_EQ(-FI_ENOSYS, fi_passive_ep(a->fabric, a->info, &pep, NULL));
	EXPECT_EQ(-FI_ENOSYS, fi_scalable_ep(a->domain, a->info, &ep, NULL));
	EXPECT_EQ(-FI_ENOSYS, fi_srx_context(a->domain, NULL, &ep, NULL));
	EXPECT_EQ(-FI_ENOSYS, fi_connect(a->ep, NULL, NULL, 0));
	EXPECT_EQ(-FI_ENOSYS, fi_barrier(a->ep, 0, NULL));
	a->info->ep_attr->type = FI_EP_MSG;
	EXPECT_EQ(-FI_EINVAL, fi_endpoint(a->domain, a->info, &ep, NULL));
}

TEST(listens_on_the_port_of_its_source_address)
{
	struct sockaddr_in source = { .sin_family = AF_INET };
	const int sock = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t len = sizeof(source);
	struct node node;

	source.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	ASSERT_EQ(0, bind(sock, (struct sockaddr *)&source, len));
	ASSERT_EQ(0, listen(sock, 1));
	ASSERT_EQ(0, getsockname(sock, (struct sockaddr *)&source, &len));

	rig_environment("tcp");
	node_open_domain(&node, &(struct setup){});
	memcpy(node.info->src_addr, &source, len);
	node.ep = node_new_ep(&node, &(struct setup){});
	EXPECT_EQ(-FI_EADDRINUSE, fi_enable(node.ep));
	close(sock);
	EXPECT_EQ(0, fi_enable(node.ep));
	node_close(&node);
}

TEST_HARNESS_MAIN
