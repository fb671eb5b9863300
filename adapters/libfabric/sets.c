// SPDX-License-Identifier: MIT
#include "sets.h"

#include "cntr.h"
#include "cq.h"
#include "eq.h"

struct members {
	/* Taken before a domain's lock. */
	pthread_mutex_t lock;
	void **all;
	size_t count;
};

struct wait_set {
	struct fid_wait fid;
	struct fabric *fabric;
	/* Watches the descriptors of the members, which are waiters. */
	struct waiter waiter;
	struct members members;
};

struct poll_set {
	struct fid_poll fid;
	struct domain *domain;
	/* The fids of completion queues and counters. */
	struct members members;
	/* Where to start, so that a short array starves no member. */
	size_t next;
};

static size_t members_find(const struct members *members, const void *member)
{
	size_t at = 0;

	while (at < members->count && members->all[at] != member)
		at++;
	return at;
}

static int members_add(struct members *members, void *member)
{
	void **all = NULL;
	int err = -FI_EALREADY;

	pthread_mutex_lock(&members->lock);
	if (members_find(members, member) == members->count) {
		all = reallocarray(members->all, members->count + 1,
				   sizeof(*all));
		err = all ? 0 : -FI_ENOMEM;
	}
	if (all) {
		members->all = all;
		all[members->count++] = member;
	}
	pthread_mutex_unlock(&members->lock);
	return err;
}

static int members_remove(struct members *members, const void *member)
{
	bool found;
	size_t at;

	pthread_mutex_lock(&members->lock);
	at = members_find(members, member);
	found = at < members->count;
	if (found)
		members->all[at] = members->all[--members->count];
	pthread_mutex_unlock(&members->lock);
	return found ? 0 : -FI_EINVAL;
}

static int members_destroy(struct members *members)
{
	if (members->count)
		return -FI_EBUSY;
	pthread_mutex_destroy(&members->lock);
	free(members->all);
	return 0;
}

static int wait_set_try(struct wait_set *set)
{
	int err = 0;

	pthread_mutex_lock(&set->members.lock);
	for (size_t i = 0; i < set->members.count; i++)
		err = waiter_try(set->members.all[i]) ?: err;
	pthread_mutex_unlock(&set->members.lock);
	return err;
}

static int wait_set_wait(struct fid_wait *fid, int timeout_ms)
{
	struct wait_set *set = container_of(fid, struct wait_set, fid);
	const uint64_t deadline = deadline_after(timeout_ms);
	int err = 0;

	while (!err) {
		err = wait_set_try(set);
		if (err)
			return err == -FI_EAGAIN ? 0 : err;
		err = waiter_sleep(&set->waiter, deadline);
	}
	return err;
}

static int wait_set_close(struct fid *fid)
{
	struct wait_set *set = container_of(fid, struct wait_set, fid.fid);

	if (members_destroy(&set->members))
		return -FI_EBUSY;
	waiter_destroy(&set->waiter);
	set->fabric->users--;
	free(set);
	return 0;
}

static int wait_set_control(struct fid *fid, int command, void *arg)
{
	struct wait_set *set = container_of(fid, struct wait_set, fid.fid);

	return waiter_control(&set->waiter, command, arg);
}

static struct fi_ops wait_set_fid_ops = FID_OPS(wait_set_close, UNSUPPORTED,
						wait_set_control);

static struct fi_ops_wait wait_set_ops = {
	.size = sizeof(wait_set_ops),
	.wait = wait_set_wait,
};

int wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		  struct fid_wait **fid)
{
	struct wait_set *set;
	int err;

	if (!attr || attr->flags || attr->wait_obj == FI_WAIT_NONE ||
	    attr->wait_obj == FI_WAIT_SET)
		return -FI_EINVAL;
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	err = waiter_init(&set->waiter, attr->wait_obj, NULL);
	if (err) {
		free(set);
		return err;
	}
	set->fid.fid = fid_make(FI_CLASS_WAIT, &wait_set_fid_ops, NULL);
	set->fid.ops = &wait_set_ops;
	pthread_mutex_init(&set->members.lock, NULL);
	set->fabric = container_of(fabric, struct fabric, fid);
	set->fabric->users++;
	*fid = &set->fid;
	return 0;
}

int wait_set_join(struct fid_wait *fid, struct waiter *member)
{
	if (!fid || fid->fid.ops != &wait_set_fid_ops)
		return refuse(FI_EINVAL, "FI_WAIT_SET needs a wait set\n");
	member->set = container_of(fid, struct wait_set, fid);
	return members_add(&member->set->members, member) ?:
		       waiter_watch(&member->set->waiter, member->epoll_fd);
}

void wait_set_leave(struct waiter *member)
{
	waiter_unwatch(&member->set->waiter, member->epoll_fd);
	members_remove(&member->set->members, member);
}

static int try_one(struct fid *fid)
{
	if (fid->ops == &wait_set_fid_ops)
		return wait_set_try(
			container_of(fid, struct wait_set, fid.fid));
	if (cq_from(fid))
		return waiter_try(&cq_from(fid)->waiter);
	if (cntr_from(fid))
		return waiter_try(&cntr_from(fid)->waiter);
	return eq_from(fid) ? waiter_try(&eq_from(fid)->waiter) : -FI_EINVAL;
}

int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = try_one(fids[i]);
	return err;
}

static int poll_set_poll(struct fid_poll *fid, void **contexts, int room)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid);
	int count = 0;

	pthread_mutex_lock(&set->members.lock);
	domain_enter(set->domain);
	for (size_t i = 0; i < set->members.count && count < room; i++) {
		struct fid *member =
			set->members.all[set->next++ % set->members.count];

		if (cq_from(member) ? cq_poll(cq_from(member)) :
				      cntr_poll(cntr_from(member)))
			contexts[count++] = member->context;
	}
	domain_leave(set->domain);
	pthread_mutex_unlock(&set->members.lock);
	return count;
}

/* NULL unless @member is a completion queue or a counter of the set's domain. */
static atomic_uint *users_of(const struct poll_set *set, struct fid *member)
{
	struct cntr *cntr = cntr_from(member);
	struct cq *cq = cq_from(member);

	if (cq && cq->waiter.domain == set->domain)
		return &cq->users;
	return cntr && cntr->waiter.domain == set->domain ? &cntr->users : NULL;
}

static int poll_set_add(struct fid_poll *fid, struct fid *member,
			uint64_t flags)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid);
	atomic_uint *users = users_of(set, member);
	int err = users ? members_add(&set->members, member) : -FI_EINVAL;

	if (!err)
		++*users;
	return err;
}

static int poll_set_del(struct fid_poll *fid, struct fid *member,
			uint64_t flags)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid);
	atomic_uint *users = users_of(set, member);
	int err = users ? members_remove(&set->members, member) : -FI_EINVAL;

	if (!err)
		--*users;
	return err;
}

static int poll_set_close(struct fid *fid)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid.fid);

	if (members_destroy(&set->members))
		return -FI_EBUSY;
	set->domain->users--;
	free(set);
	return 0;
}

static struct fi_ops poll_set_fid_ops = FID_OPS(poll_set_close, UNSUPPORTED,
						UNSUPPORTED);

static struct fi_ops_poll poll_set_ops = {
	.size = sizeof(poll_set_ops),
	.poll = poll_set_poll,
	.poll_add = poll_set_add,
	.poll_del = poll_set_del,
};

int poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		  struct fid_poll **fid)
{
	struct poll_set *set;

	if (attr && attr->flags)
		return -FI_EINVAL;
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid.fid = fid_make(FI_CLASS_POLL, &poll_set_fid_ops, NULL);
	set->fid.ops = &poll_set_ops;
	pthread_mutex_init(&set->members.lock, NULL);
	set->domain = domain_of(domain);
	set->domain->users++;
	*fid = &set->fid;
	return 0;
}
