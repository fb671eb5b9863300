// SPDX-License-Identifier: MIT
/* Completion queues and counters that report to an owner's. */
#include "owner.h"

#if HAVE_PEER_API

static ssize_t write_event(struct cq *cq, const struct cq_event *event)
{
	const struct fi_cq_tagged_entry *entry = &event->entry;
	const struct fi_ops_cq_owner *ops = cq->owner->owner_ops;
	struct fi_cq_err_entry error = { .src_addr = event->source };

	if (!event->error)
		return ops->write(cq->owner, entry->op_context, entry->flags,
				  entry->len, entry->buf, entry->data,
				  entry->tag, event->source);
	cq_describe_error(cq, event, &error);
	return ops->writeerr(cq->owner, &error);
}

/* What the owner refuses stays in the backlog. */
static void report_completions(struct cq *cq)
{
	while (cq && cq->owner && cq->count &&
	       write_event(cq, cq_first(cq)) >= 0)
		cq_drop_first(cq);
}

static void report_counts(struct cntr *cntr)
{
	struct counts value;

	if (!cntr || !cntr->owner)
		return;
	value = cntr_value(cntr);
	for (; cntr->seen.of[DONE] < value.of[DONE]; cntr->seen.of[DONE]++)
		cntr->owner->owner_ops->inc(cntr->owner);
	for (; cntr->seen.of[FAILED] < value.of[FAILED];
	     cntr->seen.of[FAILED]++)
		cntr->owner->owner_ops->incerr(cntr->owner);
}

void owner_report(struct ep *ep)
{
	for (int i = 0; i < COUNTER_SLOTS; i++)
		report_counts(ep->cntrs[i]);
	for (int i = 0; i < DIRECTIONS; i++)
		report_completions(ep->cqs[i]);
}

static ssize_t progress_cq(struct fid_cq *fid, void *array, size_t room)
{
	struct cq *cq = cq_from(&fid->fid);

	domain_enter(cq->waiter.domain);
	cq_poll(cq);
	report_completions(cq);
	domain_leave(cq->waiter.domain);
	return room ? -FI_ENOSYS : 0;
}

static struct fi_ops_cq cq_ops = {
	.size = sizeof(cq_ops),
	.read = progress_cq,
	.readfrom = UNSUPPORTED,
	.readerr = UNSUPPORTED,
	.sread = UNSUPPORTED,
	.sreadfrom = UNSUPPORTED,
	.signal = UNSUPPORTED,
	.strerror = cq_strerror,
};

int owner_bind_cq(struct cq *cq, void *context)
{
	const struct fi_peer_cq_context *given = context;

	if (!given || !given->cq)
		return refuse(FI_EINVAL,
			      "FI_PEER needs a struct fi_peer_cq_context\n");
	cq->owner = given->cq;
	cq->fid.ops = &cq_ops;
	return 0;
}

static uint64_t progress_cntr(struct fid_cntr *fid)
{
	struct cntr *cntr = cntr_from(&fid->fid);

	domain_enter(cntr->waiter.domain);
	cntr_poll(cntr);
	domain_leave(cntr->waiter.domain);
	return 0;
}

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(cntr_ops),
	.read = progress_cntr,
	.readerr = UNSUPPORTED,
	.add = UNSUPPORTED,
	.set = UNSUPPORTED,
	.wait = UNSUPPORTED,
	.adderr = UNSUPPORTED,
	.seterr = UNSUPPORTED,
};

int owner_bind_cntr(struct cntr *cntr, void *context)
{
	const struct fi_peer_cntr_context *given = context;

	if (!given || !given->cntr)
		return refuse(FI_EINVAL,
			      "FI_PEER needs a struct fi_peer_cntr_context\n");
	cntr->owner = given->cntr;
	cntr->fid.ops = &cntr_ops;
	return 0;
}

#endif
