// SPDX-License-Identifier: MIT
/*
 * A library with a receive queue of its own, which uses the shm path to feed
 * it. This one has room for one receive and a few early messages; a real one
 * would also feed it from its own transports.
 */
#include <shim/shim.h>
#include <stdio.h>
#include <stdlib.h>

struct early {
	struct shim_envelope envelope;
	/* The one to ask for the bytes; NULL if this entry is free. */
	struct shim_feeder *feeder;
};

struct queue {
	struct shim_target *posted;
	uint64_t posted_tag;
	int received;
	struct early early[16];
};

static void check(int result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s\n", shim_last_error());
	exit(1);
}

static struct shim_target *match(struct shim_feeder *feeder,
				 const struct shim_envelope *envelope)
{
	struct queue *queue = feeder->owner_data;
	struct shim_target *target = queue->posted;

	if (!(envelope->flags & SHIM_MSG_TAGGED) ||
	    envelope->tag != queue->posted_tag)
		return NULL;
	queue->posted = NULL;
	return target;
}

static void *keep(struct shim_feeder *feeder,
		  const struct shim_envelope *envelope)
{
	struct queue *queue = feeder->owner_data;

	for (int i = 0; i < 16; i++) {
		if (queue->early[i].feeder)
			continue;
		queue->early[i] = (struct early){ *envelope, feeder };
		return &queue->early[i];
	}
	return NULL;
}

static void withdraw(struct shim_feeder *feeder, void *queued, int error)
{
	(void)feeder;
	(void)error;
	((struct early *)queued)->feeder = NULL;
}

static void received(struct shim_feeder *feeder, struct shim_target *target,
		     const struct shim_envelope *envelope, size_t len,
		     int error)
{
	struct queue *queue = feeder->owner_data;

	printf("tag %d: %.*s\n", (int)envelope->tag, error ? 0 : (int)len,
	       (char *)target->iov->iov_base);
	queue->received++;
}

static void lost(struct shim_feeder *feeder, shim_peer_t peer, int error)
{
	/* Its receives name no peer, so none has to fail. */
	(void)feeder;
	(void)peer;
	(void)error;
}

static void receive(struct queue *queue, struct shim_endpoint *ep, uint64_t tag)
{
	char text[64];
	const struct iovec iov = { text, sizeof(text) };
	struct shim_target target = { .iov = &iov, .iov_count = 1 };
	const int before = queue->received;

	queue->posted = &target;
	queue->posted_tag = tag;
	for (int i = 0; i < 16 && queue->posted; i++) {
		struct early *early = &queue->early[i];
		struct shim_feeder *feeder = early->feeder;

		if (feeder && match(feeder, &early->envelope)) {
			early->feeder = NULL;
			feeder->ops->start_tag(feeder, &early->envelope,
					       &target);
		}
	}
	while (queue->received == before)
		check(shim_poll(ep, NULL, 0));
	queue->posted = NULL;
}

int main(void)
{
	static const struct shim_owner_ops ops = {
		.struct_size = sizeof(ops),
		.match = match,
		.queue = keep,
		.withdraw = withdraw,
		.received = received,
		.lost = lost,
	};
	const struct shim_endpoint_opts opts = { .struct_size = sizeof(opts),
						 .paths = SHIM_PATH_SHM };
	struct queue queue = { 0 };
	struct shim_feeder feeder = { .owner_ops = &ops, .owner_data = &queue };
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t self;

	check(shim_context_open(NULL, &ctx));
	check(shim_endpoint_open(ctx, &opts, &ep));
	check(shim_endpoint_feed(ep, &feeder));

	check(shim_peer_add(ep, shim_endpoint_address(ep), &self));
	check(shim_tsend(ep, self, "queued", 6, 1, NULL));
	check(shim_tsend(ep, self, "matched", 7, 2, NULL));
	receive(&queue, ep, 2);
	receive(&queue, ep, 1);

	check(shim_endpoint_close(ep));
	check(shim_context_close(ctx));
	return 0;
}
