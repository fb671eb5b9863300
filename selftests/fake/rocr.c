// SPDX-License-Identifier: GPL-2.0
/* A fake libhsa-runtime64.so.1: its agents, signals and copies. */
#include <string.h>

#include "fake/rocr_fake.h"

struct signal {
	hsa_signal_value_t value;
	struct fence fence;
};

unsigned int inits;

hsa_status_t hsa_init(void)
{
	ENTER();
	if (!driver_start())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	inits++;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down(void)
{
	ENTER();
	if (!inits)
		return violation(HSA_STATUS_ERROR_NOT_INITIALIZED,
				 "it is shut down");
	if (--inits)
		return HSA_STATUS_SUCCESS;
	chunks_trim();
	if (fake_gpu.objects)
		return BAD_ARGUMENT("memory, signals or callbacks remain");
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **text)
{
	STARTED();
	*text = status ? "the fake runtime refused" : "success";
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_system_get_info(hsa_system_info_t name, void *value)
{
	STARTED();
	if (name != ROCR_SYSTEM_INFO_HAS_VMEM || is_rocm_5())
		return HSA_STATUS_ERROR_INVALID_ARGUMENT;
	*(bool *)value = true;
	return HSA_STATUS_SUCCESS;
}

/* Callbacks run without the driver's lock. */
static hsa_status_t check_started(void)
{
	STARTED();
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void *),
				void *data)
{
	hsa_status_t status =
		check_started() ?: callback((hsa_agent_t){ CPU_AGENT }, data);

	for (long i = 0; !status && i < fake_gpu.devices; i++)
		status = callback((hsa_agent_t){ GPU_AGENT + i }, data);
	return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t name,
				void *value)
{
	STARTED();
	switch ((int)name) {
	case HSA_AGENT_INFO_DEVICE:
		*(hsa_device_type_t *)value = is_gpu(agent) ?
						      HSA_DEVICE_TYPE_GPU :
						      HSA_DEVICE_TYPE_CPU;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_UUID:
		/* As consumer cards answer. */
		memcpy(value, "GPU-XX", sizeof("GPU-XX"));
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_DOMAIN:
		*(uint32_t *)value = 0;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_BDFID:
		*(uint32_t *)value =
			is_gpu(agent) ?
				(FAKE_PCI_BUS + physical(device_of(agent)))
					<< 8 :
				0;
		return HSA_STATUS_SUCCESS;
	default:
		return BAD_ARGUMENT("an unsupported attribute");
	}
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
	hsa_agent_t agent,
	hsa_status_t (*callback)(hsa_amd_memory_pool_t, void *), void *data)
{
	hsa_status_t status = check_started();

	for (int i = 0; !status && is_gpu(agent) && i < POOLS; i++)
		status =
			callback((hsa_amd_memory_pool_t){ agent.handle * POOLS +
							  i },
				 data);
	return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
					  hsa_amd_memory_pool_info_t name,
					  void *value)
{
	unsigned int type = pool.handle % POOLS;

	STARTED();
	switch (name) {
	case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
		*(hsa_amd_segment_t *)value = type == POOL_GROUP ?
						      HSA_AMD_SEGMENT_GROUP :
						      HSA_AMD_SEGMENT_GLOBAL;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED:
		*(bool *)value = type != POOL_GROUP;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
		if (type == POOL_GROUP)
			return BAD_ARGUMENT("a group pool has no global flags");
		*(uint32_t *)value =
			type == POOL_FINE ?
				HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED :
				HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
		return HSA_STATUS_SUCCESS;
	default:
		return BAD_ARGUMENT("an unsupported attribute");
	}
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(
	hsa_agent_t agent, hsa_amd_memory_pool_t pool,
	hsa_amd_agent_memory_pool_info_t name, void *value)
{
	hsa_amd_memory_pool_access_t *access = value;

	STARTED();
	if (!is_gpu(agent) || !is_gpu(owner_of(pool)) ||
	    name != HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS)
		return BAD_ARGUMENT("a bad agent, pool or attribute");
	if (agent.handle == owner_of(pool).handle)
		*access = HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT;
	else if (fake_gpu.no_peer_access)
		*access = HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
	else
		*access = HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT;
	return HSA_STATUS_SUCCESS;
}

static struct signal *signal_of(hsa_signal_t handle, bool idle)
{
	struct signal *signal = (struct signal *)(uintptr_t)handle.handle;

	if (!object_valid(SIGNAL, signal) ||
	    (idle && !list_empty(&signal->fence.copies)))
		return violation(NULL,
				 "a bad signal, or one that a copy is using");
	return signal;
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t count,
			       const hsa_agent_t *consumers,
			       hsa_signal_t *handle)
{
	struct signal *signal;

	STARTED();
	if (count && !consumers)
		return BAD_ARGUMENT("no consumers");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	signal = object_new(SIGNAL, sizeof(*signal));
	signal->value = value;
	fence_init(&signal->fence);
	fake_gpu.events_made++;
	handle->handle = (uintptr_t)signal;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_signal_destroy(hsa_signal_t handle)
{
	struct signal *signal;

	STARTED();
	signal = signal_of(handle, true);
	if (!signal)
		return HSA_STATUS_ERROR_INVALID_SIGNAL;
	object_free(signal);
	return HSA_STATUS_SUCCESS;
}

void hsa_signal_store_screlease(hsa_signal_t handle, hsa_signal_value_t value)
{
	struct signal *signal;

	ENTER();
	signal = signal_of(handle, true);
	if (signal)
		signal->value = value;
}

hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t handle)
{
	struct signal *signal;

	ENTER();
	signal = signal_of(handle, false);
	if (!signal)
		return -1;
	if (!list_empty(&signal->fence.copies) && fence_poll(&signal->fence))
		signal->value = signal->fence.failed ? -1 : signal->value - 1;
	return signal->value;
}

/* The GPU that holds the memory fills it, and the call waits [Runtime::FillMemory]. */
hsa_status_t hsa_amd_memory_fill(void *ptr, uint32_t value, size_t count)
{
	struct engine engine = { 0 };
	const struct block *block;
	struct fence fence;

	STARTED();
	block = block_find(ptr);
	if (!block || value || (uintptr_t)ptr % sizeof(value))
		return HSA_STATUS_ERROR_INVALID_ARGUMENT;
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	fence_init(&fence);
	engine.device = block->device;
	if (!zero_submit(&engine, &fence, ptr, count * sizeof(value)))
		return HSA_STATUS_ERROR_INVALID_ALLOCATION;
	fence_wait(&fence);
	return HSA_STATUS_SUCCESS;
}

/* Host memory must be locked for all of its length. */
static const struct block *copy_end(const char *ptr, size_t size)
{
	const struct block *block = block_find(ptr);

	if (block && block->type == BLOCK_PINNED &&
	    !range_fits(ptr - block->base, size, block->size))
		return NULL;
	return block;
}

static unsigned int mask_of(hsa_agent_t agent)
{
	return is_gpu(agent) ? 1u << device_of(agent) : 0;
}

/*
 * The source's GPU copies, or else the destination's [Runtime::CopyMemory]. Only
 * a signal orders copies: each lands when its own is found complete.
 */
hsa_status_t hsa_amd_memory_async_copy(void *dst, hsa_agent_t dst_agent,
				       const void *src, hsa_agent_t src_agent,
				       size_t size, uint32_t wait_count,
				       const hsa_signal_t *waits,
				       hsa_signal_t handle)
{
	static struct engine engines[FAKE_DEVICES] = { { .device = 0 },
						       { .device = 1 } };
	const struct block *to, *from;
	struct signal *signal;
	unsigned int access;

	STARTED();
	(void)waits;
	/* Copies may miss each other's decrements [BlitSdma::SubmitCommand]. */
	signal = signal_of(handle, true);
	if (!signal)
		return HSA_STATUS_ERROR_INVALID_SIGNAL;
	if (!size || wait_count || signal->value < 1)
		return BAD_ARGUMENT("the signal would never show the end");
	to = copy_end(dst, size);
	from = copy_end(src, size);
	access = mask_of(dst_agent) | mask_of(src_agent);
	if (!to || !from || !access)
		return BAD_ARGUMENT(
			"a bad agent, or memory that no agent can reach");
	if (access & ~(to->access & from->access))
		return BAD_ARGUMENT("both agents must reach both buffers");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	/* [GpuAgent::GetBlitObject] */
	fake_gpu.kernel_copies += dst_agent.handle == src_agent.handle;
	fence_init(&signal->fence);
	return copy_submit(&engines[device_of(is_gpu(src_agent) ? src_agent :
								  dst_agent)],
			   &signal->fence, dst, src, size) ?
		       HSA_STATUS_SUCCESS :
		       HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
