// SPDX-License-Identifier: MIT
/*
 * The owner's end of access to regions. Remote keys can be guessed, so each link
 * has a protection domain of its own, which holds only its region QPs and the
 * regions that its peer has named. Windows would not do: they end with their QP,
 * and cannot cover device memory.
 */
#include <stdlib.h>
#include <string.h>

#include "path/verbs/verbs.h"

struct verbs_owner {
	struct ibv_pd *pd;
	struct verbs_queue queues[VERBS_REGION_QPS];
	struct list regions;
};

struct rdma_region {
	struct list by_owner;
	struct verbs_registration *registration;
};

static int need_owner(struct verbs_link *link)
{
	struct verbs_device *device = &link->path->device;
	struct verbs_owner *owner;

	if (link->owner)
		return 0;
	if (!device->read_depth)
		return fail(EOPNOTSUPP, "the NIC has no RDMA reads");
	owner = calloc(1, sizeof(*owner));
	if (!owner)
		return fail_no_memory();
	owner->pd = device->ibv.alloc_pd(device->context);
	if (!owner->pd) {
		free(owner);
		return fail(ENOSPC, "the NIC has no protection domain left");
	}
	list_init(&owner->regions);
	link->owner = owner;
	return 0;
}

int verbs_serve(struct link *base, const struct rdma_range *range,
		uint32_t access, bool may_remap, struct rdma_key *key,
		struct rdma_region **out)
{
	struct verbs_link *link = verbs_link_of(base);
	struct rdma_region *region;
	int err = need_owner(link);

	if (err)
		return err;
	region = malloc(sizeof(*region));
	if (!region)
		return fail_no_memory();
	err = verbs_memory_get_region(&link->path->memory, link->owner->pd,
				      range, access, may_remap,
				      &region->registration);
	if (err) {
		free(region);
		return err;
	}
	key->word[0] = region->registration->iova;
	key->word[1] = region->registration->mr->rkey;
	list_add_tail(&region->by_owner, &link->owner->regions);
	*out = region;
	return 0;
}

void verbs_revoke(struct rdma_region *region)
{
	verbs_memory_put(region->registration);
	list_del(&region->by_owner);
	free(region);
}

int verbs_owner_on_request(struct verbs_link *link,
			   const struct verbs_ctrl *ctrl)
{
	struct verbs_device *device = &link->path->device;
	struct verbs_queue *queue;
	struct verbs_ctrl reply;

	if (!link->owner || ctrl->number >= VERBS_REGION_QPS ||
	    !ctrl->read_depth)
		return verbs_ctrl_out_of_turn();
	queue = &link->owner->queues[ctrl->number];
	verbs_queue_close(queue);
	*queue = (struct verbs_queue){
		.pd = link->owner->pd,
		.read_depth = min_u64(ctrl->read_depth, device->read_depth),
		.send_depth = 1,
	};

	memset(&reply, 0, sizeof(reply));
	reply.type = CTRL_REGION_QP_REPLY;
	reply.number = ctrl->number;
	if (verbs_queue_open(queue, device) ||
	    verbs_queue_connect(queue, &link->their_port, &ctrl->queue)) {
		verbs_queue_close(queue);
	} else {
		reply.queue = queue->name;
		reply.read_depth = queue->read_depth;
	}
	verbs_ctrl_send(link, &reply);
	return 0;
}

void verbs_owner_close(struct verbs_link *link)
{
	struct verbs_owner *owner = link->owner;

	if (!owner)
		return;
	/* These go first, or the peer would take its regions for closed. */
	for (int i = 0; i < VERBS_REGION_QPS; i++)
		verbs_queue_close(&owner->queues[i]);
	list_for_each_safe(pos, &owner->regions)
		verbs_revoke(container_of(pos, struct rdma_region, by_owner));
	link->path->device.ibv.dealloc_pd(owner->pd);
	free(owner);
}
