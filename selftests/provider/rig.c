// SPDX-License-Identifier: GPL-2.0
#include "rig.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#define SETTLE_MS 30

static const uint64_t counter_flags[COUNTERS] = {
	FI_SEND, FI_RECV, FI_WRITE, FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ,
};

long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static unsigned char byte_at(size_t at, unsigned int seed)
{
	return at * 11 + (at >> 8) * 5 + (at >> 16) + seed * 37 + 1;
}

void fill(void *buf, size_t len, unsigned int seed)
{
	for (size_t i = 0; i < len; i++)
		((unsigned char *)buf)[i] = byte_at(i, seed);
}

bool holds(const void *buf, size_t len, unsigned int seed)
{
	for (size_t i = 0; i < len; i++)
		if (((const unsigned char *)buf)[i] != byte_at(i, seed))
			return false;
	return true;
}

void rig_environment(const char *path)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s/lib",
		 getenv("BUILD_DIR") ?: "build");
	MUST(!setenv("FI_PROVIDER_PATH", getenv("PROVIDER_DIR") ?: folder, 1));
	MUST(!setenv("FI_PROVIDER", "shim", 1));
	MUST(!setenv("SHIM_TCP_IFACE", "lo", 1));
	MUST(!setenv("SHIM_PATH", path, 1));
}

/* libfabric is slow to start its own providers, so the cases share one start. */
__attribute__((constructor)) static void start_libfabric(void)
{
	struct fi_info *all;

	rig_environment("shm");
	MUST(!fi_getinfo(API, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &all));
	fi_freeinfo(all);
}

struct fi_info *rig_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	MUST(hints);
	hints->fabric_attr->prov_name = strdup("shim");
	return hints;
}

static struct fid_cq *open_cq(struct node *node, const struct setup *setup)
{
	struct fi_cq_attr attr = {
		.format = setup->format ?: FI_CQ_FORMAT_TAGGED,
		.wait_obj = setup->wait,
	};
	struct fid_cq *cq;

	MUST(!fi_cq_open(node->domain, &attr, &cq, node));
	return cq;
}

void node_open_domain(struct node *node, const struct setup *setup)
{
	struct fi_cntr_attr cntr_attr = { .wait_obj = setup->wait };
	struct fi_av_attr av_attr = { .type = setup->av_type };
	struct fi_info *hints = rig_hints();

	hints->caps = setup->caps ?: PLAIN_CAPS;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = setup->tx_flags;
	hints->domain_attr->threading = setup->threading ?: FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = setup->progress;
	hints->domain_attr->control_progress = setup->progress;
	hints->domain_attr->mr_mode = setup->mr_mode;
	*node = (struct node){};
	MUST(!fi_getinfo(setup->api ?: API, NULL, NULL, 0, hints, &node->info));
	fi_freeinfo(hints);
	MUST(!strcmp(node->info->fabric_attr->prov_name, "shim"));

	MUST(!fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	MUST(!fi_domain(node->fabric, node->info, &node->domain, NULL));
	MUST(!fi_av_open(node->domain, &av_attr, &node->av, NULL));
	node->tx = open_cq(node, setup);
	node->rx = setup->split ? open_cq(node, setup) : node->tx;
	for (int i = 0; setup->counters && i < COUNTERS; i++)
		MUST(!fi_cntr_open(node->domain, &cntr_attr, &node->counters[i],
				   &node->counters[i]));
}

struct fid_ep *node_new_ep(struct node *node, const struct setup *setup)
{
	const uint64_t flags = setup->selective ? FI_SELECTIVE_COMPLETION : 0;
	struct fid_ep *ep;

	MUST(!fi_endpoint(node->domain, node->info, &ep, NULL));
	MUST(!fi_ep_bind(ep, &node->av->fid, 0));
	MUST(!fi_ep_bind(ep, &node->tx->fid, FI_TRANSMIT | flags));
	MUST(!fi_ep_bind(ep, &node->rx->fid, FI_RECV | flags));
	for (int i = 0; setup->counters && i < COUNTERS; i++)
		MUST(!fi_ep_bind(ep, &node->counters[i]->fid,
				 counter_flags[i]));
	return ep;
}

fi_addr_t node_insert(struct node *node, struct fid_ep *ep)
{
	char name[NAME_SIZE];
	size_t len = sizeof(name);
	fi_addr_t addr;

	MUST(!fi_getname(&ep->fid, name, &len));
	MUST(fi_av_insert(node->av, name, 1, &addr, 0, NULL) == 1);
	return addr;
}

struct fid_mr *node_register(struct node *node, void *buf, size_t len,
			     uint64_t rights)
{
	static atomic_uint last_key;
	struct fid_mr *mr;

	MUST(!fi_mr_reg(node->domain, buf, len, rights, 0, ++last_key, 0, &mr,
			NULL));
	return mr;
}

void node_close_ep(struct node *node)
{
	MUST(!node->ep || !fi_close(&node->ep->fid));
	node->ep = NULL;
}

void node_close(struct node *node)
{
	if (!node->info)
		return;
	node_close_ep(node);
	for (int i = 0; i < COUNTERS; i++)
		MUST(!node->counters[i] || !fi_close(&node->counters[i]->fid));
	MUST(node->rx == node->tx || !fi_close(&node->rx->fid));
	MUST(!fi_close(&node->tx->fid));
	MUST(!fi_close(&node->av->fid));
	MUST(!fi_close(&node->domain->fid));
	MUST(!fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
	*node = (struct node){};
}

void rig_open(struct rig *rig, const char *path, const struct setup *setup)
{
	struct node *nodes[] = { &rig->a, &rig->b };

	rig_environment(path);
	for (int i = 0; i < 2; i++) {
		node_open_domain(nodes[i], setup);
		nodes[i]->ep = node_new_ep(nodes[i], setup);
		MUST(!fi_enable(nodes[i]->ep));
	}
	for (int i = 0; i < 2; i++)
		nodes[i]->peer = node_insert(nodes[i], nodes[!i]->ep);
}

void rig_close(struct rig *rig)
{
	node_close(&rig->a);
	node_close(&rig->b);
}

void rig_progress(struct rig *rig)
{
	if (rig->a.tx)
		fi_cq_read(rig->a.tx, NULL, 0);
	if (rig->b.tx)
		fi_cq_read(rig->b.tx, NULL, 0);
}

void rig_settle(struct rig *rig)
{
	const long long end = now_ms() + SETTLE_MS;

	for (int i = 0; i < 100 || now_ms() < end; i++)
		rig_progress(rig);
}

/* Leaves @cq's own node to the read, so that both ways of reading get used. */
static ssize_t read_one(struct rig *rig, struct fid_cq *cq,
			struct fi_cq_tagged_entry *entry)
{
	struct rig others = *rig;

	if (cq == rig->a.tx || cq == rig->a.rx)
		others.a.tx = NULL;
	if (cq == rig->b.tx || cq == rig->b.rx)
		others.b.tx = NULL;
	return RETRY(&others, fi_cq_read(cq, entry, 1));
}

struct fi_cq_tagged_entry rig_next(struct rig *rig, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry = {};
	const ssize_t result = read_one(rig, cq, &entry);
	struct fi_cq_err_entry error = {};

	if (result == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		fprintf(stderr, "# error %d: %s\n", error.err,
			(char *)error.err_data);
	MUST(result == 1);
	return entry;
}

struct fi_cq_err_entry rig_next_error(struct rig *rig, struct fid_cq *cq)
{
	struct fi_cq_err_entry error = {};
	struct fi_cq_tagged_entry entry;

	MUST(read_one(rig, cq, &entry) == -FI_EAVAIL);
	MUST(fi_cq_readerr(cq, &error, 0) == 1);
	return error;
}

bool cq_is_empty(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	return fi_cq_read(cq, &entry, 1) == -FI_EAGAIN;
}

void rig_connect(struct rig *rig)
{
	char byte = 0;
	const struct fi_msg msg = { .msg_iov = &(struct iovec){ &byte, 1 },
				    .iov_count = 1,
				    .addr = FI_ADDR_UNSPEC };

	MUST(!RETRY(rig, fi_inject(rig->a.ep, "c", 1, rig->a.peer)));
	MUST(!fi_recvmsg(rig->b.ep, &msg, FI_COMPLETION));
	rig_next(rig, rig->b.rx);
	MUST(byte == 'c');
}
