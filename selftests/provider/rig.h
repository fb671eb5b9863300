/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Two endpoints of the provider, reached through libfabric as any program
 * reaches them. They share nothing but the process, and SHIM_PATH leaves their
 * bytes only one way to go.
 */
#ifndef SELFTESTS_PROVIDER_RIG_H
#define SELFTESTS_PROVIDER_RIG_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "common/process.h"

#define API FI_VERSION(1, 17)
#define NAME_SIZE 64
/* For what must happen, however loaded the machine is. */
#define PATIENCE_MS 20000

#define PLAIN_CAPS                                                    \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | \
	 FI_SOURCE | FI_MULTI_RECV | FI_RMA_EVENT)
#define ALL_RIGHTS                                                 \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | \
	 FI_REMOTE_WRITE)

/* Zeros give PLAIN_CAPS, FI_THREAD_DOMAIN and one tagged queue. */
struct setup {
	uint32_t api;
	uint64_t caps;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_av_type av_type;
	int mr_mode;
	uint64_t tx_flags;
	enum fi_cq_format format;
	enum fi_wait_obj wait;
	/* A queue for each direction. */
	bool split;
	bool selective;
	/* One for each of FI_SEND to FI_REMOTE_READ; see enum counter. */
	bool counters;
};

enum counter {
	SENDS,
	RECVS,
	WRITES,
	READS,
	WRITTEN,
	READ_FROM,
	COUNTERS
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	/* The same, unless they are split. */
	struct fid_cq *tx;
	struct fid_cq *rx;
	struct fid_cntr *counters[COUNTERS];
	struct fid_ep *ep;
	/* The other node. */
	fi_addr_t peer;
};

struct rig {
	struct node a;
	struct node b;
};

/* Points libfabric at the provider, and confines it to loopback and @path. */
void rig_environment(const char *path);
/* Asks for the provider, and no more. */
struct fi_info *rig_hints(void);

/* Opens everything but the endpoint. */
void node_open_domain(struct node *node, const struct setup *setup);
/* Opens and binds an endpoint, which is not yet enabled. */
struct fid_ep *node_new_ep(struct node *node, const struct setup *setup);
/* Inserts the address of @ep. */
fi_addr_t node_insert(struct node *node, struct fid_ep *ep);
struct fid_mr *node_register(struct node *node, void *buf, size_t len,
			     uint64_t rights);
void node_close_ep(struct node *node);
/* Closes whatever is open. */
void node_close(struct node *node);

/* The nodes know each other, but have not connected yet. */
void rig_open(struct rig *rig, const char *path, const struct setup *setup);
void rig_close(struct rig *rig);

/* Makes progress on both nodes, and takes no completion. */
void rig_progress(struct rig *rig);
/* The same, for long enough that anything under way would have ended. */
void rig_settle(struct rig *rig);

/* Repeats a call for as long as it gives -FI_EAGAIN, and gives its result. */
#define RETRY(rig, call)                                                    \
	({                                                                  \
		const long long end_ = now_ms() + PATIENCE_MS;              \
		ssize_t result_;                                            \
		while ((result_ = (call)) == -FI_EAGAIN && now_ms() < end_) \
			rig_progress(rig);                                  \
		result_;                                                    \
	})

/* Each waits for the next entry of a tagged queue, which must be of its kind. */
struct fi_cq_tagged_entry rig_next(struct rig *rig, struct fid_cq *cq);
struct fi_cq_err_entry rig_next_error(struct rig *rig, struct fid_cq *cq);
bool cq_is_empty(struct fid_cq *cq);

/* Sends a byte from a to b, and leaves no completion behind. */
void rig_connect(struct rig *rig);

long long now_ms(void);
void fill(void *buf, size_t len, unsigned int seed);
bool holds(const void *buf, size_t len, unsigned int seed);

/* Declares a fixture with a rig, whose cases run on shm and on tcp. */
#define RIG_FIXTURE(name)                        \
	FIXTURE(name)                            \
	{                                        \
		struct rig rig;                  \
	};                                       \
	FIXTURE_VARIANT(name)                    \
	{                                        \
		const char *path;                \
	};                                       \
	FIXTURE_VARIANT_ADD(name, shm){ "shm" }; \
	FIXTURE_VARIANT_ADD(name, tcp){ "tcp" }; \
	FIXTURE_SETUP(name)                      \
	{                                        \
	}                                        \
	FIXTURE_TEARDOWN(name)                   \
	{                                        \
		if (!_metadata->exit_code)       \
			rig_close(&self->rig);   \
	}                                        \
	struct name##_end

/* Opens the fixture's rig, and declares "rig", "a" and "b". */
#define OPEN_RIG(...)                                                          \
	struct rig *rig = &self->rig;                                          \
	struct node *a __attribute__((unused)) = &rig->a;                      \
	struct node *b __attribute__((unused)) =                               \
		(rig_open(rig, variant->path, &(struct setup){ __VA_ARGS__ }), \
		 &rig->b)

#endif
