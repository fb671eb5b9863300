// SPDX-License-Identifier: MIT
#include "cntr.h"

#include "owner.h"

static const struct {
	uint64_t flag;
	enum shim_op ops[2];
} slots[COUNTER_SLOTS] = {
	{ FI_SEND, { SHIM_OP_SEND } },
	{ FI_RECV, { SHIM_OP_RECV } },
	{ FI_WRITE, { SHIM_OP_WRITE, SHIM_OP_ATOMIC } },
	{ FI_READ, { SHIM_OP_READ, SHIM_OP_FETCH } },
	{ FI_REMOTE_WRITE, { SHIM_OP_REMOTE_WRITE } },
	{ FI_REMOTE_READ, { SHIM_OP_REMOTE_READ } },
};

static struct cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct cntr, fid);
}

static void counts_add(struct counts *sum, struct counts more)
{
	sum->of[DONE] += more.of[DONE];
	sum->of[FAILED] += more.of[FAILED];
}

static bool counts_differs(struct counts a, struct counts b)
{
	return a.of[DONE] != b.of[DONE] || a.of[FAILED] != b.of[FAILED];
}

static struct counts count_slot(const struct ep *ep, int slot)
{
	struct counts sum = {};

	for (size_t i = 0; i < count_of(slots[slot].ops) && slots[slot].ops[i];
	     i++) {
		struct counts one = {};

		shim_counter_read(ep->shim, slots[slot].ops[i], &one.of[DONE],
				  &one.of[FAILED]);
		counts_add(&sum, one);
	}
	return sum;
}

void cntr_read_counts(const struct ep *ep, struct counts counts[COUNTER_SLOTS])
{
	for (int i = 0; i < COUNTER_SLOTS; i++)
		counts[i] = count_slot(ep, i);
}

void cntr_save_counts(const struct ep *ep,
		      const struct counts counts[COUNTER_SLOTS])
{
	for (int i = 0; i < COUNTER_SLOTS; i++)
		if (ep->cntrs[i])
			counts_add(&ep->cntrs[i]->base, counts[i]);
}

uint64_t cntr_bound_for(const struct ep *ep)
{
	uint64_t flags = 0;

	for (int i = 0; i < COUNTER_SLOTS; i++)
		flags |= ep->cntrs[i] ? slots[i].flag : 0;
	return flags;
}

int cntr_bind(struct cntr *cntr, struct ep *ep, uint64_t flags)
{
	if (!flags || flags & ~(MSG_MODIFIERS | RMA_MODIFIERS))
		return -FI_EBADFLAGS;
	if (cntr->waiter.domain != ep->domain)
		return -FI_EDOMAIN;
	if (flags & cntr_bound_for(ep))
		return refuse(FI_EINVAL, "a counter is bound already\n");
	for (int i = 0; i < COUNTER_SLOTS; i++) {
		if (flags & slots[i].flag) {
			ep->cntrs[i] = cntr;
			ep->has_owner |= cntr->owner != NULL;
			cntr->users++;
		}
	}
	return 0;
}

void cntr_count_receive(const struct ep *ep, int error)
{
	for (int i = 0; i < COUNTER_SLOTS; i++)
		if (slots[i].flag == FI_RECV && ep->cntrs[i])
			ep->cntrs[i]->base.of[error ? FAILED : DONE]++;
}

struct counts cntr_value(const struct cntr *cntr)
{
	struct counts value = cntr->base;
	struct ep *ep;

	LIST_FOREACH(ep, &cntr->waiter.domain->eps, link)
		for (int i = 0; i < COUNTER_SLOTS; i++)
			if (ep->cntrs[i] == cntr)
				counts_add(&value, count_slot(ep, i));
	return value;
}

static struct counts progress(struct cntr *cntr)
{
	struct ep *ep;

	LIST_FOREACH(ep, &cntr->waiter.domain->eps, link)
		if (ep_signals(ep, &cntr->waiter))
			cq_collect(ep);
	return cntr_value(cntr);
}

/* A change that one thread sees first must still wake the others. */
static struct counts read_value(struct cntr *cntr)
{
	const struct counts value = progress(cntr);

	if (counts_differs(value, cntr->seen) || cntr->waiter.armed_by_user)
		waiter_wake(&cntr->waiter);
	cntr->seen = value;
	return value;
}

static bool cntr_ready(struct waiter *waiter)
{
	const struct cntr *cntr = container_of(waiter, struct cntr, waiter);

	return counts_differs(cntr_value(cntr), cntr->seen);
}

bool cntr_poll(struct cntr *cntr)
{
	const struct counts before = cntr->polled;

	cntr->polled = progress(cntr);
	return counts_differs(cntr->polled, before);
}

static uint64_t read_outcome(struct fid_cntr *fid, enum outcome outcome)
{
	struct cntr *cntr = cntr_of(fid);
	uint64_t value;

	domain_enter(cntr->waiter.domain);
	value = read_value(cntr).of[outcome];
	domain_leave(cntr->waiter.domain);
	return value;
}

static int change(struct fid_cntr *fid, enum outcome outcome, uint64_t amount,
		  bool replace)
{
	struct cntr *cntr = cntr_of(fid);

	domain_enter(cntr->waiter.domain);
	/* One reading, since a progress thread may change the counts meanwhile. */
	cntr->polled = cntr_value(cntr);
	if (replace)
		amount -= cntr->polled.of[outcome];
	cntr->base.of[outcome] += amount;
	cntr->polled.of[outcome] += amount;
	domain_leave(cntr->waiter.domain);
	return 0;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return read_outcome(fid, DONE);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return read_outcome(fid, FAILED);
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, DONE, value, false);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, FAILED, value, false);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, DONE, value, true);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, FAILED, value, true);
}

struct blocking_count {
	struct cntr *cntr;
	uint64_t threshold;
	bool started;
	uint64_t failed;
};

static ssize_t attempt_count(void *arg)
{
	struct blocking_count *count = arg;
	struct counts value;

	/* An error that nobody has looked at yet ends the wait too. */
	if (!count->started)
		count->failed = count->cntr->seen.of[FAILED];
	count->started = true;
	value = read_value(count->cntr);
	if (value.of[DONE] >= count->threshold)
		return 0;
	return value.of[FAILED] != count->failed ? -FI_EAVAIL : -FI_EAGAIN;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	struct blocking_count count = { .cntr = cntr_of(fid),
					.threshold = threshold };

	return (int)waiter_block(&count.cntr->waiter, timeout_ms, attempt_count,
				 &count);
}

static int cntr_close(struct fid *fid)
{
	struct cntr *cntr = cntr_from(fid);

	if (cntr->users)
		return -FI_EBUSY;
	waiter_destroy(&cntr->waiter);
	cntr->waiter.domain->users--;
	free(cntr);
	return 0;
}

/* A counter has no flags to get or set. */
static int cntr_control(struct fid *fid, int command, void *arg)
{
	uint64_t *flags = arg;

	if (command == FI_GETOPSFLAG && flags) {
		*flags = 0;
		return 0;
	}
	if (command == FI_SETOPSFLAG && flags)
		return *flags ? -FI_EBADFLAGS : 0;
	return waiter_control(&cntr_from(fid)->waiter, command, arg);
}

static struct fi_ops cntr_fid_ops = FID_OPS(cntr_close, UNSUPPORTED,
					    cntr_control);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(cntr_ops),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

struct cntr *cntr_from(struct fid *fid)
{
	return fid && fid->ops == &cntr_fid_ops ?
		       container_of(fid, struct cntr, fid.fid) :
		       NULL;
}

int cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
	      struct fid_cntr **fid, void *context)
{
	struct cntr *cntr;
	int err;

	if (!attr || attr->flags & ~FI_PEER ||
	    attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_EINVAL;
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid.fid = fid_make(FI_CLASS_CNTR, &cntr_fid_ops, context);
	cntr->fid.ops = &cntr_ops;
	cntr->waiter.domain = domain_of(domain);
	cntr->waiter.ready = cntr_ready;
	err = attr->flags & FI_PEER ? owner_bind_cntr(cntr, context) : 0;
	if (!err)
		err = waiter_init(&cntr->waiter, attr->wait_obj,
				  attr->wait_set);
	if (err) {
		free(cntr);
		return err;
	}
	cntr->waiter.domain->users++;
	*fid = &cntr->fid;
	return 0;
}
