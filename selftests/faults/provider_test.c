// SPDX-License-Identifier: GPL-2.0
/* Failing each call while libfabric opens and closes the provider's objects. */
#include <kselftest_harness.h>
#include <limits.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

/* libfabric has one of its own. */
#undef container_of

#include "base/clock.h"
#include "faults/sweep/sweep.h"

#define API FI_VERSION(1, 17)

/* libfabric has no last error: the provider logs the cause. */
#define FI_STEP(call)                                       \
	do {                                                \
		int result;                                 \
                                                            \
		sweep_step(#call);                          \
		while ((result = (call)) < 0)               \
			sweep_blame(-result, "in the log"); \
	} while (0)

struct objects {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_wait *wait;
	struct fid_eq *eq;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *counter;
	struct fid_mr *mr;
	struct fid_ep *ep, *alias;
	struct fid_poll *poll;
	fi_addr_t self;
};

/* libfabric turns any provider's failure into "no match". */
static void get_info(const char *node, uint64_t flags, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int err;

	REQUIRE(hints);
	hints->caps = FI_TAGGED | FI_RMA;
	hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
	hints->ep_attr->type = FI_EP_RDM;
	sweep_step("fi_getinfo");
	err = fi_getinfo(API, node, NULL, flags, hints, info);
	if (err == -FI_ENODATA && sweep_failed_call())
		err = fi_getinfo(API, node, NULL, flags, hints, info);
	REQUIRE(!err);
	fi_freeinfo(hints);
}

static int insert_self(struct objects *all)
{
	char name[SHIM_ADDRESS_SIZE];
	size_t len = sizeof(name);
	int err = fi_getname(&all->ep->fid, name, &len), error = 0;

	if (!err)
		err = fi_av_insert(all->av, name, 1, &all->self, FI_SYNC_ERR,
				   &error);
	return err == 1 ? 0 : err ?: -(error ?: FI_EOTHER);
}

static void open_all(struct objects *all)
{
	static char region[64];
	struct fi_wait_attr wait = { .wait_obj = FI_WAIT_FD };
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED,
				 .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr counter = { .wait_obj = FI_WAIT_SET };

	get_info("127.0.0.1", FI_SOURCE, &all->info);
	fi_freeinfo(all->info);
	get_info("127.0.0.1", 0, &all->info);
	fi_freeinfo(all->info);
	get_info(NULL, 0, &all->info);
	FI_STEP(fi_fabric(all->info->fabric_attr, &all->fabric, NULL));
	FI_STEP(fi_wait_open(all->fabric, &wait, &all->wait));
	FI_STEP(fi_eq_open(all->fabric, &eq, &all->eq, NULL));
	FI_STEP(fi_domain(all->fabric, all->info, &all->domain, NULL));
	FI_STEP(fi_av_open(all->domain, &av, &all->av, NULL));
	FI_STEP(fi_cq_open(all->domain, &cq, &all->cq, NULL));
	counter.wait_set = all->wait;
	FI_STEP(fi_cntr_open(all->domain, &counter, &all->counter, NULL));
	FI_STEP(fi_mr_reg(all->domain, region, sizeof(region), FI_REMOTE_WRITE,
			  0, 1, 0, &all->mr, NULL));
	FI_STEP(fi_endpoint(all->domain, all->info, &all->ep, NULL));
	FI_STEP(fi_ep_bind(all->ep, &all->av->fid, 0));
	FI_STEP(fi_ep_bind(all->ep, &all->eq->fid, 0));
	FI_STEP(fi_ep_bind(all->ep, &all->cq->fid, FI_TRANSMIT | FI_RECV));
	FI_STEP(fi_ep_bind(all->ep, &all->counter->fid, FI_SEND));
	FI_STEP(fi_enable(all->ep));
	FI_STEP(insert_self(all));
	FI_STEP(fi_ep_alias(all->ep, &all->alias, FI_TRANSMIT));
	FI_STEP(fi_poll_open(all->domain, &(struct fi_poll_attr){},
			     &all->poll));
	FI_STEP(fi_poll_add(all->poll, &all->cq->fid, 0));
}

/* Whatever failed on the way, the objects must now work. */
static void send_to_self(const struct objects *all)
{
	const uint64_t deadline = deadline_in(SWEEP_PATIENCE_MS);
	struct fi_cq_tagged_entry entry;
	char got[6] = "";
	ssize_t result;

	sweep_pause();
	REQUIRE(!fi_trecv(all->ep, got, sizeof(got), NULL, FI_ADDR_UNSPEC, 1, 0,
			  NULL));
	while ((result = fi_tsend(all->ep, "hello", sizeof(got), NULL,
				  all->self, 1, NULL)) == -FI_EAGAIN &&
	       clock_ns() < deadline)
		fi_cq_read(all->cq, NULL, 0);
	REQUIRE(!result);
	for (int i = 0; i < 2; i++)
		REQUIRE(fi_cq_sread(all->cq, &entry, 1, NULL,
				    SWEEP_PATIENCE_MS) == 1);
	REQUIRE(!strcmp(got, "hello") && fi_cntr_read(all->counter) == 1);
}

static void open_and_close(const void *arg)
{
	struct objects all = {};

	(void)arg;
	open_all(&all);
	send_to_self(&all);
	FI_STEP(fi_poll_del(all.poll, &all.cq->fid, 0));
	FI_STEP(fi_close(&all.poll->fid));
	FI_STEP(fi_close(&all.alias->fid));
	FI_STEP(fi_close(&all.ep->fid));
	FI_STEP(fi_close(&all.mr->fid));
	FI_STEP(fi_close(&all.counter->fid));
	FI_STEP(fi_close(&all.cq->fid));
	FI_STEP(fi_close(&all.av->fid));
	FI_STEP(fi_close(&all.domain->fid));
	FI_STEP(fi_close(&all.eq->fid));
	FI_STEP(fi_close(&all.wait->fid));
	FI_STEP(fi_close(&all.fabric->fid));
	fi_freeinfo(all.info);
}

FIXTURE(provider){};

FIXTURE_SETUP(provider)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s/selftests/faults/provider",
		 getenv("BUILD_DIR") ?: "build");
	ASSERT_EQ(0, setenv("FI_PROVIDER_PATH", folder, 1));
	ASSERT_EQ(0, setenv("FI_PROVIDER", "shim", 1));
	ASSERT_EQ(0, setenv("SHIM_TCP_IFACE", "lo", 1));
	ASSERT_EQ(0, setenv("SHIM_PATH", "shm,tcp", 1));
}

FIXTURE_TEARDOWN(provider)
{
}

TEST_F_TIMEOUT(provider, open_and_close, SWEEP_TIMEOUT_S)
{
	EXPECT_GT(sweep(&(struct sequence){ .run = open_and_close }), 0);
}

TEST_HARNESS_MAIN
