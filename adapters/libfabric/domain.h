/* SPDX-License-Identifier: MIT */
/*
 * A domain. Every call on it or on one of its objects runs between
 * domain_enter() and domain_leave(), which guard all their fields.
 */
#ifndef SHIM_PROVIDER_DOMAIN_H
#define SHIM_PROVIDER_DOMAIN_H

#include <net/if.h>
#include <pthread.h>
#include <sys/queue.h>

#include "provider.h"

struct domain {
	struct fid_domain fid;
	/* Clear under FI_THREAD_DOMAIN, where the user serialises the calls. */
	bool locks;
	/* This is a forked child's copy. */
	bool inherited;
	/* Those that must be woken when they become ready; see waiter.h. */
	LIST_HEAD(, waiter) armed;
	/* Regions whose descriptor matters; see mr_translate(). */
	unsigned int mapped_mrs;
	pthread_mutex_t lock;

	struct fabric *fabric;
	struct shim_context *ctx;
	/* Those that are enabled. */
	LIST_HEAD(, ep) eps;
	/* For regions that name no device: host, or with FI_HMEM unknown. */
	uint32_t kind;
	/*
	 * Each endpoint has a progress thread. That stays inside libshim: it runs
	 * none of our code, and takes none of our locks.
	 */
	bool auto_progress;
	int mr_mode;
	enum fi_av_type av_type;
	struct eq *eq;
	bool reports_mrs;
	/* All the objects that were opened on it. */
	atomic_uint users;
	char name[IF_NAMESIZE];
	/* Among all of the process's, under domain.c's own lock. */
	LIST_ENTRY(domain) link;
};

extern struct fi_ops domain_fid_ops;

static inline struct domain *domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct domain, fid);
}

int domain_open(struct fid_fabric *fabric, struct fi_info *info,
		struct fid_domain **fid, void *context);

/* For calls that would not pass on libshim's own refusal of a forked child. */
int domain_refuse_child(void);

/* Arms the endpoints again, and wakes each armed waiter that is ready. */
__noinline void waiters_rearm(struct domain *domain);

static inline void domain_enter(struct domain *domain)
{
	if (unlikely(domain->locks))
		pthread_mutex_lock(&domain->lock);
}

static inline void domain_unlock(struct domain *domain)
{
	if (unlikely(domain->locks))
		pthread_mutex_unlock(&domain->lock);
}

/* Any call may have taken the event that a sleeper was waiting for. */
static inline void domain_leave(struct domain *domain)
{
	if (unlikely(!LIST_EMPTY(&domain->armed)))
		waiters_rearm(domain);
	domain_unlock(domain);
}

#endif
