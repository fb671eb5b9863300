// SPDX-License-Identifier: MIT
/*
 * Giving an endpoint to another library's receive queue. The owner's calls on a
 * thread-safe one pass through here, to take the lock.
 */
#include "base/sized.h"
#include "endpoint/endpoint.h"

static struct shim_endpoint *endpoint_fed_by(struct shim_feeder *feeder)
{
	return container_of(feeder->data, struct shim_endpoint, proto);
}

/* In a forked child the lock may be held for ever, so these calls do nothing. */
static void hold(struct shim_feeder *feeder)
{
	struct shim_endpoint *ep = endpoint_fed_by(feeder);

	if (!endpoint_lock(ep))
		ep->threads.feeder_holder = pthread_self();
}

static void release(struct shim_feeder *feeder)
{
	struct shim_endpoint *ep = endpoint_fed_by(feeder);

	if (endpoint_check(ep))
		return;
	ep->threads.feeder_holder = 0;
	threads_unlock(ep, true);
}

/* Without a @target, discards the message. */
static void start(struct shim_feeder *feeder,
		  const struct shim_envelope *envelope,
		  struct shim_target *target)
{
	struct shim_endpoint *ep = endpoint_fed_by(feeder);
	const struct shim_feeder_ops *ops = ep->threads.feeder_ops;
	const bool held = ep->threads.feeder_holder == pthread_self();
	bool tagged;

	if (held ? endpoint_check(ep) : endpoint_lock(ep))
		return;
	tagged = envelope->flags & SHIM_MSG_TAGGED;
	if (target)
		(tagged ? ops->start_tag : ops->start_msg)(feeder, envelope,
							   target);
	else
		(tagged ? ops->discard_tag : ops->discard_msg)(feeder,
							       envelope);
	if (!held)
		threads_unlock(ep, true);
}

static void discard(struct shim_feeder *feeder,
		    const struct shim_envelope *envelope)
{
	start(feeder, envelope, NULL);
}

static const struct shim_feeder_ops locked_ops = {
	.struct_size = sizeof(locked_ops),
	.start_msg = start,
	.start_tag = start,
	.discard_msg = discard,
	.discard_tag = discard,
	.lock = hold,
	.unlock = release,
};

static int check_owner_ops(const struct shim_feeder *feeder)
{
	struct shim_owner_ops ops;
	int err = sized_read(&ops, sizeof(ops),
			     feeder ? feeder->owner_ops : NULL);

	if (err)
		return err;
	if (!ops.match || !ops.queue || !ops.withdraw || !ops.received ||
	    !ops.lost)
		return fail(EINVAL, "the owner lacks a callback");
	return flags_check(ops.flags, 0, "flags");
}

static int feed(struct shim_endpoint *ep, struct shim_feeder *feeder)
{
	if (ep->refuses_receives || ep->proto.conns.peer_slots || ep->cq.size)
		return fail(
			EBUSY,
			"the endpoint is in use; give it an owner right after opening it");
	ep->refuses_receives = true;
	proto_feed(&ep->proto, feeder);
	if (endpoint_has_lock(ep)) {
		ep->threads.feeder_ops = feeder->ops;
		feeder->ops = &locked_ops;
	}
	return 0;
}

int shim_endpoint_feed(struct shim_endpoint *ep, struct shim_feeder *feeder)
{
	return endpoint_call(ep, check_owner_ops(feeder) ?: feed(ep, feeder));
}
