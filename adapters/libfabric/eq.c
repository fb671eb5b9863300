// SPDX-License-Identifier: MIT
#include "eq.h"

#include <sys/eventfd.h>

#define EVENTS_MAX (1u << 20)
#define EVENT_SIZE_MAX 65536

struct eq_event {
	STAILQ_ENTRY(eq_event) link;
	uint32_t type;
	/* If it is set, @bytes are a struct fi_eq_entry. */
	int error;
	size_t len;
	char bytes[];
};

static struct eq *eq_of(struct fid_eq *fid)
{
	return container_of(fid, struct eq, fid);
}

static int push(struct eq *eq, uint32_t type, const void *bytes, size_t len,
		int error)
{
	struct eq_event *event = malloc(sizeof(*event) + len);
	bool full;

	if (!event)
		return -FI_ENOMEM;
	*event = (struct eq_event){ .type = type, .error = error, .len = len };
	if (len)
		memcpy(event->bytes, bytes, len);

	pthread_mutex_lock(&eq->lock);
	full = eq->count == EVENTS_MAX;
	if (!full) {
		STAILQ_INSERT_TAIL(&eq->events, event, link);
		if (!eq->count++ && eq->waiter.event_fd >= 0)
			eventfd_write(eq->waiter.event_fd, 1);
	}
	pthread_mutex_unlock(&eq->lock);
	if (full)
		free(event);
	return full ? -FI_EAGAIN : 0;
}

static void pop(struct eq *eq)
{
	struct eq_event *event = STAILQ_FIRST(&eq->events);
	eventfd_t count;

	STAILQ_REMOVE_HEAD(&eq->events, link);
	free(event);
	if (!--eq->count && eq->waiter.event_fd >= 0)
		eventfd_read(eq->waiter.event_fd, &count);
}

int eq_report(struct eq *eq, uint32_t event, struct fi_eq_entry entry,
	      int error)
{
	return push(eq, event, &entry, sizeof(entry), error);
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf,
			size_t len, uint64_t flags)
{
	if (len > EVENT_SIZE_MAX || (len && !buf))
		return refuse(FI_EINVAL, "an event has 0 to %d bytes\n",
			      EVENT_SIZE_MAX);
	return push(eq_of(fid), type, buf, len, 0) ?: (ssize_t)len;
}

static ssize_t copy_event(const struct eq_event *event, uint32_t *type,
			  void *buf, size_t len)
{
	if (!event)
		return -FI_EAGAIN;
	if (event->error)
		return -FI_EAVAIL;
	if (event->len > len)
		return -FI_ETOOSMALL;
	if (type)
		*type = event->type;
	if (buf)
		memcpy(buf, event->bytes, event->len);
	return (ssize_t)event->len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf,
		       size_t len, uint64_t flags)
{
	struct eq *eq = eq_of(fid);
	ssize_t result;

	pthread_mutex_lock(&eq->lock);
	result = copy_event(STAILQ_FIRST(&eq->events), type, buf, len);
	if (result >= 0 && !(flags & FI_PEEK))
		pop(eq);
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static void copy_error(const struct eq *eq, const struct eq_event *event,
		       struct fi_eq_err_entry *out)
{
	const bool sized = eq->fabric->fid.api_version >= FI_VERSION(1, 5);
	struct fi_eq_entry entry;

	memcpy(&entry, event->bytes, sizeof(entry));
	out->fid = entry.fid;
	out->context = entry.context;
	out->data = entry.data;
	out->err = event->error;
	out->prov_errno = event->error;
	if (!sized || !out->err_data_size)
		out->err_data = NULL;
	if (sized)
		out->err_data_size = 0;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *out,
			  uint64_t flags)
{
	struct eq *eq = eq_of(fid);
	ssize_t result = -FI_EAGAIN;
	struct eq_event *event;

	pthread_mutex_lock(&eq->lock);
	event = STAILQ_FIRST(&eq->events);
	if (event && event->error) {
		copy_error(eq, event, out);
		result = sizeof(*out);
		if (!(flags & FI_PEEK))
			pop(eq);
	}
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf,
			size_t len, int timeout_ms, uint64_t flags)
{
	const struct waiter *waiter = &eq_of(fid)->waiter;
	const uint64_t deadline = deadline_after(timeout_ms);
	ssize_t result;

	if (waiter->type == FI_WAIT_NONE || waiter->type == FI_WAIT_SET)
		return -FI_EINVAL;
	do {
		result = eq_read(fid, type, buf, len, flags);
	} while (result == -FI_EAGAIN && !waiter_sleep(waiter, deadline));
	return result;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno,
			       const void *err_data, char *buf, size_t len)
{
	text_copy(buf, len, fi_strerror(prov_errno));
	return buf && len ? buf : fi_strerror(prov_errno);
}

static bool eq_ready(struct waiter *waiter)
{
	struct eq *eq = container_of(waiter, struct eq, waiter);
	bool ready;

	pthread_mutex_lock(&eq->lock);
	ready = eq->count;
	pthread_mutex_unlock(&eq->lock);
	return ready;
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = eq_from(fid);

	if (eq->users)
		return -FI_EBUSY;
	while (eq->count)
		pop(eq);
	waiter_destroy(&eq->waiter);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	return waiter_control(&eq_from(fid)->waiter, command, arg);
}

static struct fi_ops eq_fid_ops = FID_OPS(eq_close, UNSUPPORTED, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(eq_ops),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

struct eq *eq_from(struct fid *fid)
{
	return fid && fid->ops == &eq_fid_ops ?
		       container_of(fid, struct eq, fid.fid) :
		       NULL;
}

int eq_bind(struct eq **slot, struct fid *fid)
{
	struct eq *eq = eq_from(fid);

	if (!eq || *slot)
		return refuse(FI_EINVAL, "one event queue can be bound here\n");
	eq->users++;
	*slot = eq;
	return 0;
}

void eq_unbind(struct eq *eq)
{
	if (eq)
		eq->users--;
}

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
	    struct fid_eq **fid, void *context)
{
	struct eq *eq;
	int err;

	if (!attr || attr->size > EVENTS_MAX)
		return -FI_EINVAL;
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return -FI_EBADFLAGS;
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->fid.fid = fid_make(FI_CLASS_EQ, &eq_fid_ops, context);
	eq->fid.ops = &eq_ops;
	pthread_mutex_init(&eq->lock, NULL);
	STAILQ_INIT(&eq->events);
	eq->waiter.ready = eq_ready;
	err = waiter_init(&eq->waiter, attr->wait_obj, attr->wait_set);
	if (err) {
		free(eq);
		return err;
	}
	eq->fabric = container_of(fabric, struct fabric, fid);
	eq->fabric->users++;
	*fid = &eq->fid;
	return 0;
}
