// SPDX-License-Identifier: MIT
/* Starting a copy between any two kinds, with pooled events. */
#include <stdlib.h>
#include <string.h>

#include "hmem/ops.h"

struct device_copy {
	struct hmem_copy copy;
	struct list node;
	struct hmem_backend *backend;
	uint32_t device;
	void *event;
};

static int poll_finished(struct hmem_copy *copy)
{
	(void)copy;
	return 0;
}

static const struct hmem_copy finished = { .poll = poll_finished };

static void device_copy_free(struct device_copy *copy)
{
	copy->backend->ops->vendor->event_free(copy->backend, copy->device,
					       copy->event);
	free(copy);
}

static void device_copy_put(struct device_copy *copy)
{
	struct hmem_backend *backend = copy->backend;

	pthread_mutex_lock(&backend->hmem->lock);
	list_add(&copy->node, &backend->idle_copies[copy->device]);
	pthread_mutex_unlock(&backend->hmem->lock);
}

static int poll_device(struct hmem_copy *base)
{
	struct device_copy *copy = container_of(base, struct device_copy, copy);
	int err = copy->backend->ops->vendor->poll(copy->backend, copy->device,
						   copy->event);

	/* An event that saw a failure may keep reporting it. */
	if (!err)
		device_copy_put(copy);
	else if (err != -EAGAIN)
		device_copy_free(copy);
	return err;
}

static int device_copy_get(struct hmem_backend *backend, uint32_t device,
			   struct device_copy **out)
{
	struct list *idle = &backend->idle_copies[device];
	struct device_copy *copy = NULL;
	int err;

	pthread_mutex_lock(&backend->hmem->lock);
	if (!list_empty(idle)) {
		copy = list_first_entry(idle, struct device_copy, node);
		list_del(&copy->node);
	}
	pthread_mutex_unlock(&backend->hmem->lock);

	if (!copy) {
		copy = malloc(sizeof(*copy));
		if (!copy)
			return fail_no_memory();
		copy->copy.poll = poll_device;
		copy->backend = backend;
		copy->device = device;
		err = backend->ops->vendor->event_new(backend, device,
						      &copy->event);
		if (err) {
			free(copy);
			return err;
		}
	}
	*out = copy;
	return 0;
}

void hmem_copy_pool_drain(struct hmem_backend *backend)
{
	for (uint32_t device = 0; device < backend->device_count; device++)
		list_for_each_safe(node, &backend->idle_copies[device])
			device_copy_free(
				container_of(node, struct device_copy, node));
}

int hmem_copy_direct(struct hmem *hmem, const struct hmem_operand *dst,
		     const struct hmem_operand *src, size_t len,
		     struct hmem_copy **out)
{
	const struct hmem_operand *owner = hmem_is_vendor(dst->kind) ? dst :
								       src;
	const struct hmem_operand *other = owner == dst ? src : dst;
	struct hmem_backend *backend = &hmem->backends[owner->kind];
	struct device_copy *copy;
	int err;

	if (!len || !hmem_is_vendor(owner->kind)) {
		if (len)
			memmove(dst->ptr, src->ptr, len);
		*out = (struct hmem_copy *)&finished;
		return 0;
	}
	/* A driver can pin neither a dma-buf's mapping nor read-only pages. */
	if (other->kind != owner->kind &&
	    (other->kind != SHIM_MEM_HOST || other->flags & SHIM_MEM_READ_ONLY))
		return -EXDEV;

	err = device_copy_get(backend, owner->device, &copy);
	if (err)
		return err;
	err = backend->ops->vendor->copy(backend, owner->device, dst, src, len,
					 copy->event);
	if (err)
		device_copy_put(copy);
	else
		*out = &copy->copy;
	return err;
}

static struct hmem_operand operand_of(const void *ptr,
				      const struct shim_mem_info *info)
{
	if (!info)
		return (struct hmem_operand){ .ptr = (void *)ptr,
					      .kind = SHIM_MEM_HOST };
	return (struct hmem_operand){ (void *)ptr, info->kind, info->device,
				      info->flags };
}

int hmem_copy_start(struct shim_context *ctx, void *dst,
		    const struct shim_mem_info *dst_info, const void *src,
		    const struct shim_mem_info *src_info, size_t len,
		    struct hmem_copy **copy)
{
	const struct hmem_operand to = operand_of(dst, dst_info);
	const struct hmem_operand from = operand_of(src, src_info);
	int err;

	if (to.flags & SHIM_MEM_READ_ONLY && len)
		return fail(EACCES, "the memory at %p is read-only", dst);
	err = hmem_copy_direct(ctx->hmem, &to, &from, len, copy);
	if (err == -EXDEV)
		err = hmem_copy_staged(ctx->hmem, &to, &from, len, copy);
	return err;
}

int hmem_copy_poll(struct hmem_copy *copy)
{
	return copy->poll(copy);
}
