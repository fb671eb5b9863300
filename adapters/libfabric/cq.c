// SPDX-License-Identifier: MIT
#include "cq.h"

#include "av.h"
#include "owner.h"

#define FIRST_SIZE (2 * CQ_BATCH)
/* Past this, completions stay in their endpoints, which then refuse work. */
#define BACKLOG_MAX SHIM_OPS_MAX

static const uint64_t op_flags[] = {
	[SHIM_OP_SEND] = FI_SEND | FI_MSG,
	[SHIM_OP_RECV] = FI_RECV | FI_MSG,
	[SHIM_OP_WRITE] = FI_RMA | FI_WRITE,
	[SHIM_OP_READ] = FI_RMA | FI_READ,
	[SHIM_OP_ATOMIC] = FI_ATOMIC | FI_WRITE,
	[SHIM_OP_FETCH] = FI_ATOMIC | FI_READ,
	[SHIM_OP_MULTI_RECV] = FI_MULTI_RECV,
	[SHIM_OP_REMOTE_WRITE] = FI_RMA | FI_REMOTE_WRITE,
};

#define RX_FLAGS (FI_RECV | FI_MULTI_RECV | FI_REMOTE_WRITE)

static struct cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct cq, fid);
}

static inline struct fi_cq_tagged_entry
translate(const struct shim_completion *completion)
{
	uint64_t flags = op_flags[completion->op];

	if (completion->flags & SHIM_MSG_TAGGED && flags & FI_MSG)
		flags ^= FI_MSG | FI_TAGGED;
	if (completion->flags & SHIM_MSG_DATA && flags & RX_FLAGS)
		flags |= FI_REMOTE_CQ_DATA;
	return (struct fi_cq_tagged_entry){
		.op_context = completion->user_data,
		.flags = flags,
		.len = flags == FI_MULTI_RECV ? 0 : completion->len,
		.buf = completion->buf,
		.data = completion->data,
		.tag = completion->tag,
	};
}

static inline bool has_source(const struct ep *ep,
			      const struct shim_completion *completion)
{
	return ep->caps & FI_SOURCE && op_flags[completion->op] & RX_FLAGS;
}

/* Each format is the start of the next. */
static __always_inline void store(enum fi_cq_format format, void *array,
				  size_t at, struct fi_cq_tagged_entry entry)
{
	if (likely(format == FI_CQ_FORMAT_TAGGED))
		((struct fi_cq_tagged_entry *)array)[at] = entry;
	else if (format == FI_CQ_FORMAT_DATA)
		((struct fi_cq_data_entry *)array)[at] =
			(struct fi_cq_data_entry){ entry.op_context,
						   entry.flags, entry.len,
						   entry.buf, entry.data };
	else if (format == FI_CQ_FORMAT_MSG)
		((struct fi_cq_msg_entry *)array)[at] =
			(struct fi_cq_msg_entry){ entry.op_context, entry.flags,
						  entry.len };
	else
		((struct fi_cq_entry *)array)[at].op_context = entry.op_context;
}

static struct cq_event *event_at(const struct cq *cq, uint32_t at)
{
	return &cq->ring[(cq->head + at) & (cq->size - 1)];
}

static void drop_first(struct cq *cq)
{
	/* Starting over keeps a large ring from sweeping through the cache. */
	cq->head = --cq->count ? cq->head + 1 : 0;
}

const struct cq_event *cq_first(const struct cq *cq)
{
	return event_at(cq, 0);
}

void cq_drop_first(struct cq *cq)
{
	cq->errors -= cq_first(cq)->error != 0;
	free(cq_first(cq)->reason);
	drop_first(cq);
}

bool cq_make_room(struct cq *cq)
{
	struct cq_event *ring;
	uint32_t size;

	if (!cq || likely(cq->size - cq->count >= CQ_BATCH))
		return true;
	size = cq->size ? 2 * cq->size : FIRST_SIZE;
	ring = size <= BACKLOG_MAX ? malloc(size * sizeof(*ring)) : NULL;
	if (!ring)
		return false;
	for (uint32_t i = 0; i < cq->count; i++)
		ring[i] = *event_at(cq, i);
	free(cq->ring);
	cq->ring = ring;
	cq->size = size;
	cq->head = 0;
	return true;
}

/* NULL unless the peer is lost. */
static char *reason_for(const struct ep *ep,
			const struct shim_completion *completion)
{
	struct shim_peer_info info;

	if (!completion->peer || completion->error == ENOMSG)
		return NULL;
	info = (struct shim_peer_info){ .struct_size = sizeof(info) };
	if (shim_peer_query(ep->shim, completion->peer, &info) ||
	    info.error != completion->error)
		return NULL;
	return strdup(info.reason);
}

void cq_deliver(struct ep *ep, const struct shim_completion *completion)
{
	struct cq *cq = ep->cqs[op_flags[completion->op] & RX_FLAGS ? RX : TX];
	struct cq_event *event;

	if (!cq)
		return;
	event = event_at(cq, cq->count++);
	*event = (struct cq_event){
		.entry = translate(completion),
		.source = has_source(ep, completion) ?
				  av_source(ep, completion->peer) :
				  FI_ADDR_NOTAVAIL,
		.error = completion->error,
	};
	if (likely(!event->error))
		return;
	cq->errors++;
	event->reason = reason_for(ep, completion);
	/* An MPI passes on only the error's number. */
	if (event->reason)
		FI_WARN(&provider, FI_LOG_CQ, "%s\n", event->reason);
	if (event->error == EMSGSIZE && completion->op == SHIM_OP_RECV)
		event->overflow = completion->msg_len - completion->len;
}

int cq_collect(struct ep *ep)
{
	const bool room = cq_make_room(ep->cqs[TX]) &&
			  cq_make_room(ep->cqs[RX]);
	struct shim_completion batch[CQ_BATCH];
	const int count = shim_poll(ep->shim, batch, room ? CQ_BATCH : 0);

	for (int i = 0; i < count; i++)
		cq_deliver(ep, &batch[i]);
	if (unlikely(ep->has_owner)) {
		if (ep->srx)
			srx_complete(ep);
		owner_report(ep);
	}
	return count;
}

static bool is_bound(const struct ep *ep, const struct cq *cq)
{
	return ep->cqs[TX] == cq || ep->cqs[RX] == cq;
}

/* Returns whether to go on: a full batch may have been for the other queue. */
static bool collect_for(struct cq *cq, struct ep *ep, uint32_t wanted)
{
	return cq_collect(ep) == CQ_BATCH && cq->count < wanted;
}

static void collect_all(struct cq *cq, uint32_t wanted)
{
	struct ep *ep;

	if (cq->only_ep) {
		while (collect_for(cq, cq->only_ep, wanted))
			;
		return;
	}
	LIST_FOREACH(ep, &cq->waiter.domain->eps, link)
		while (is_bound(ep, cq) && collect_for(cq, ep, wanted))
			;
}

bool cq_poll(struct cq *cq)
{
	collect_all(cq, 1);
	return cq->count;
}

void cq_update_endpoints(struct cq *cq)
{
	struct ep *ep, *last = NULL;
	size_t count = 0;

	LIST_FOREACH(ep, &cq->waiter.domain->eps, link) {
		if (is_bound(ep, cq)) {
			last = ep;
			count++;
		}
	}
	cq->only_ep = count == 1 ? last : NULL;
	cq->direct = count == 1 && last->cqs[TX] == last->cqs[RX] &&
				     !last->has_owner && !last->av->has_ids ?
			     last :
			     NULL;
}

static __noinline ssize_t read_backlog(struct cq *cq, void *array, size_t room,
				       fi_addr_t *sources)
{
	size_t count = 0;

	if (cq->waiter.armed_by_user)
		waiter_wake(&cq->waiter);
	/* A reader that lags must not pull in more than it takes out. */
	if (cq->count < CQ_BATCH || !room)
		collect_all(cq, 1);

	for (; count < room && cq->count; count++) {
		const struct cq_event *event = event_at(cq, 0);

		if (event->error)
			break;
		store(cq->format, array, count, event->entry);
		if (sources)
			sources[count] = event->source;
		drop_first(cq);
	}
	if (!count && cq->waiter.domain->inherited)
		return domain_refuse_child();
	if (count || !cq->count)
		return (ssize_t)count ?: -FI_EAGAIN;
	return event_at(cq, 0)->error ? -FI_EAVAIL : 0;
}

/* The backlog is empty, so it has room for what follows an error. */
static __always_inline ssize_t read_direct(struct cq *cq, void *array,
					   size_t room, fi_addr_t *sources)
{
	struct shim_completion batch[CQ_BATCH];
	struct ep *ep = cq->direct;
	const unsigned int max = room < CQ_BATCH ? room : CQ_BATCH;
	int count = shim_poll(ep->shim, batch, max);
	int good;

	if (!count && ep->spin.recv_posted)
		count = spin_poll(&ep->spin, ep->shim, batch, max);
	ep->spin.recv_posted = false;
	if (count <= 0)
		return likely(!count) ? -FI_EAGAIN : fabric_failure(count);
	for (good = 0; good < count && likely(!batch[good].error); good++) {
		store(cq->format, array, good, translate(&batch[good]));
		if (sources)
			sources[good] = has_source(ep, &batch[good]) ?
						peers_find(ep->shim,
							   batch[good].peer) :
						FI_ADDR_NOTAVAIL;
	}
	for (int i = good; unlikely(i < count); i++)
		cq_deliver(ep, &batch[i]);
	return good ?: -FI_EAVAIL;
}

static __always_inline ssize_t read_entries(struct cq *cq, void *array,
					    size_t room, fi_addr_t *sources)
{
	if (likely(cq->direct && !cq->count && room &&
		   !cq->waiter.armed_by_user))
		return read_direct(cq, array, room, sources);
	return read_backlog(cq, array, room, sources);
}

static __always_inline ssize_t cq_readfrom(struct fid_cq *fid, void *array,
					   size_t room, fi_addr_t *sources)
{
	struct cq *cq = cq_of(fid);
	struct domain *domain = cq->waiter.domain;
	ssize_t result;

	domain_enter(domain);
	result = read_entries(cq, array, room, sources);
	domain_leave(domain);
	return result;
}

static ssize_t cq_read(struct fid_cq *fid, void *array, size_t room)
{
	return cq_readfrom(fid, array, room, NULL);
}

struct blocking_read {
	struct cq *cq;
	void *array;
	size_t room;
	fi_addr_t *sources;
};

static ssize_t attempt_read(void *arg)
{
	const struct blocking_read *read = arg;

	return read_entries(read->cq, read->array, read->room, read->sources);
}

/* A threshold is only a hint, and waking early is allowed. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *array, size_t room,
			    fi_addr_t *sources, const void *threshold,
			    int timeout_ms)
{
	struct blocking_read read = { cq_of(fid), array, room, sources };
	const ssize_t result = waiter_block(&read.cq->waiter, timeout_ms,
					    attempt_read, &read);

	return result == -FI_ETIMEDOUT || result == -FI_EINTR ? -FI_EAGAIN :
								result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *array, size_t room,
			const void *threshold, int timeout_ms)
{
	return cq_sreadfrom(fid, array, room, NULL, threshold, timeout_ms);
}

static struct cq_event take_error(struct cq *cq)
{
	struct cq_event event;
	uint32_t at = 0;

	while (!event_at(cq, at)->error)
		at++;
	event = *event_at(cq, at);
	for (; at; at--)
		*event_at(cq, at) = *event_at(cq, at - 1);
	drop_first(cq);
	cq->errors--;
	return event;
}

/*
 * The error data is a line of text. A peek that finds nothing has none, as in other
 * providers: programs read that error with the rest of the entry unset.
 */
void cq_describe_error(struct cq *cq, const struct cq_event *event,
		       struct fi_cq_err_entry *out)
{
	const uint32_t api = cq->waiter.domain->fabric->fid.api_version;
	const bool sized = api >= FI_VERSION(1, 5);
	/* An entry that is used again still names our buffer, and a length. */
	const bool given = sized && out->err_data_size && out->err_data &&
			   out->err_data != cq->err_data;
	const size_t room = given ? out->err_data_size : sizeof(cq->err_data);
	size_t len;

	out->op_context = event->entry.op_context;
	out->flags = event->entry.flags;
	out->len = event->entry.len;
	out->buf = event->entry.buf;
	out->data = event->entry.data;
	out->tag = event->entry.tag;
	out->olen = event->overflow;
	out->err = event->overflow ? FI_ETRUNC : fabric_errno(event->error);
	out->prov_errno = event->error;

	if (!given)
		out->err_data = cq->err_data;
	len = given && event->error == ENOMSG ?
		      0 :
		      text_copy(out->err_data, room,
				event->reason ?: strerror(event->error));
	if (sized)
		out->err_data_size = len < room ? len : room;
	if (api >= ERR_SOURCE_API)
		*err_entry_source(out) = event->source;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out,
			  uint64_t flags)
{
	struct cq *cq = cq_of(fid);
	ssize_t result = -FI_EAGAIN;

	domain_enter(cq->waiter.domain);
	if (!cq->errors)
		collect_all(cq, UINT32_MAX);
	if (cq->errors) {
		const struct cq_event event = take_error(cq);

		cq_describe_error(cq, &event, out);
		free(event.reason);
		result = 1;
	}
	domain_leave(cq->waiter.domain);
	return result;
}

static int cq_signal(struct fid_cq *fid)
{
	return waiter_signal(&cq_of(fid)->waiter);
}

const char *cq_strerror(struct fid_cq *fid, int prov_errno,
			const void *err_data, char *buf, size_t len)
{
	const char *text = err_data && prov_errno != ENOMSG ?
				   err_data :
				   strerror(prov_errno);

	if (!buf || !len || buf == text)
		return text;
	text_copy(buf, len, text);
	return buf;
}

static bool cq_ready(struct waiter *waiter)
{
	return container_of(waiter, struct cq, waiter)->count;
}

static int cq_close(struct fid *fid)
{
	struct cq *cq = cq_from(fid);

	if (cq->users)
		return -FI_EBUSY;
	waiter_destroy(&cq->waiter);
	for (uint32_t i = 0; i < cq->count; i++)
		free(event_at(cq, i)->reason);
	cq->waiter.domain->users--;
	free(cq->ring);
	free(cq);
	return 0;
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	return waiter_control(&cq_from(fid)->waiter, command, arg);
}

static struct fi_ops cq_fid_ops = FID_OPS(cq_close, UNSUPPORTED, cq_control);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(cq_ops),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

struct cq *cq_from(struct fid *fid)
{
	return fid && fid->ops == &cq_fid_ops ?
		       container_of(fid, struct cq, fid.fid) :
		       NULL;
}

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
	    struct fid_cq **fid, void *context)
{
	struct cq *cq;
	int err;

	if (!attr || attr->format > FI_CQ_FORMAT_TAGGED ||
	    attr->size > BACKLOG_MAX ||
	    (attr->wait_obj && attr->wait_cond > FI_CQ_COND_THRESHOLD))
		return -FI_EINVAL;
	if (attr->flags & ~(FI_AFFINITY | FI_PEER))
		return -FI_EBADFLAGS;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->fid.fid = fid_make(FI_CLASS_CQ, &cq_fid_ops, context);
	cq->fid.ops = &cq_ops;
	cq->format = attr->format ?: FI_CQ_FORMAT_CONTEXT;
	cq->waiter.domain = domain_of(domain);
	cq->waiter.ready = cq_ready;

	err = cq_make_room(cq) ? 0 : -FI_ENOMEM;
	if (!err && attr->flags & FI_PEER)
		err = owner_bind_cq(cq, context);
	if (!err)
		err = waiter_init(&cq->waiter, attr->wait_obj, attr->wait_set);
	if (err) {
		free(cq->ring);
		free(cq);
		return err;
	}
	cq->waiter.domain->users++;
	attr->format = cq->format;
	*fid = &cq->fid;
	return 0;
}
