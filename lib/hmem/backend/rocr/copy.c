// SPDX-License-Identifier: MIT
/* ROCr's copies, and the locked host memory that they need. */
#include <stdlib.h>

#include "hmem/backend/rocr/rocr.h"

/* With SVM, which is the default, ROCr keeps no record of locked memory. */
struct pin {
	struct range range;
	/* Where the agents see it. */
	char *address;
	size_t users;
};

static hsa_signal_t signal_of(void *event)
{
	return (hsa_signal_t){ (uintptr_t)event };
}

int rocr_event_new(struct hmem_backend *backend, uint32_t device, void **event)
{
	struct rocr *rocr = backend->state;
	hsa_signal_t signal = { 0 };
	int err = rocr_call(rocr, hsa_signal_create, 0, 0, NULL, &signal);

	(void)device;
	*event = (void *)(uintptr_t)signal.handle;
	return err;
}

void rocr_event_free(struct hmem_backend *backend, uint32_t device, void *event)
{
	struct rocr *rocr = backend->state;

	(void)device;
	rocr->hsa_signal_destroy(signal_of(event));
}

static struct pin *pin_at(const struct rocr *rocr, const void *ptr, size_t len)
{
	struct range *range = range_find(&rocr->pins, (uintptr_t)ptr, len);

	return range ? container_of(range, struct pin, range) : NULL;
}

static int pin_add(struct rocr *rocr, void *ptr, size_t len)
{
	struct pin *pin = malloc(sizeof(*pin));
	void *address;
	int err;

	if (!pin)
		return fail_no_memory();
	err = rocr_call(rocr, hsa_amd_memory_lock, ptr, len, NULL, 0, &address);
	if (!err) {
		*pin = (struct pin){ { (uintptr_t)ptr, len }, address, 1 };
		if (range_insert(&rocr->pins, &pin->range))
			return 0;
		rocr->hsa_amd_memory_unlock(ptr);
		err = fail_no_memory();
	}
	free(pin);
	return err;
}

int rocr_host_register(struct hmem_backend *backend, void *ptr, size_t len)
{
	struct rocr *rocr = backend->state;
	struct pin *pin;
	int err = 0;

	pthread_rwlock_wrlock(&rocr->pins_lock);
	pin = pin_at(rocr, ptr, len);
	if (!pin)
		err = pin_add(rocr, ptr, len);
	else if (pin->range.start == (uintptr_t)ptr && len <= pin->range.len)
		pin->users++;
	else
		err = fail(
			EINVAL,
			"%zu bytes at %p overlap a registered range; register one range that holds both",
			len, ptr);
	pthread_rwlock_unlock(&rocr->pins_lock);
	return err;
}

void rocr_host_unregister(struct hmem_backend *backend, void *ptr)
{
	struct rocr *rocr = backend->state;
	struct pin *pin;

	pthread_rwlock_wrlock(&rocr->pins_lock);
	pin = pin_at(rocr, ptr, 1);
	if (pin && !--pin->users) {
		rocr->hsa_amd_memory_unlock(ptr);
		range_remove(&rocr->pins, &pin->range);
		free(pin);
	}
	pthread_rwlock_unlock(&rocr->pins_lock);
}

static void *pinned_address(struct rocr *rocr, const void *ptr, size_t len)
{
	const struct pin *pin;
	void *address = NULL;

	pthread_rwlock_rdlock(&rocr->pins_lock);
	pin = pin_at(rocr, ptr, 1);
	if (pin &&
	    range_fits((uintptr_t)ptr - pin->range.start, len, pin->range.len))
		address = pin->address + ((uintptr_t)ptr - pin->range.start);
	pthread_rwlock_unlock(&rocr->pins_lock);
	return address;
}

int rocr_address_for(const struct rocr *rocr, uint32_t device, const void *ptr,
		     size_t len, void **address)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	hsa_agent_t *agents = NULL;
	hsa_status_t status;
	uint32_t count = 0;
	uintptr_t offset;

	status = rocr->hsa_amd_pointer_info(ptr, &about, malloc, &count,
					    &agents);
	if (status)
		return status == HSA_STATUS_ERROR_OUT_OF_RESOURCES ?
			       fail_no_memory() :
			       -EXDEV;
	*address = NULL;
	offset = (uintptr_t)ptr -
		 (uintptr_t)(about.type == HSA_EXT_POINTER_TYPE_LOCKED ?
				     about.hostBaseAddress :
				     about.agentBaseAddress);
	if (about.type != HSA_EXT_POINTER_TYPE_UNKNOWN &&
	    range_fits(offset, len, about.sizeInBytes))
		while (count--)
			if (agents[count].handle == rocr->agents[device].handle)
				*address = (char *)about.agentBaseAddress +
					   offset;
	free(agents);
	return *address ? 0 : -EXDEV;
}

static int device_address(struct rocr *rocr, uint32_t device,
			  const struct hmem_operand *end, size_t len,
			  bool write, void **address)
{
	*address = end->ptr;
	if (end->kind != SHIM_MEM_ROCR) {
		*address = pinned_address(rocr, end->ptr, len);
		if (*address)
			return 0;
	} else if (end->device == device) {
		return 0;
	} else if (end->flags & SHIM_MEM_VMM) {
		return rocr_vmem_reaches(rocr, device, end->ptr, len, write) ?
			       0 :
			       -EXDEV;
	}
	return rocr_address_for(rocr, device, end->ptr, len, address);
}

static hsa_agent_t agent_of(const struct rocr *rocr,
			    const struct hmem_operand *end)
{
	return end->kind == SHIM_MEM_ROCR ? rocr->agents[end->device] :
					    rocr->cpu;
}

/*
 * Two different agents select a DMA engine, and one GPU as both a kernel, which
 * competes with the program's. Each GPU that is named must reach both ends.
 */
int rocr_copy(struct hmem_backend *backend, uint32_t device,
	      const struct hmem_operand *dst, const struct hmem_operand *src,
	      size_t len, void *event)
{
	struct rocr *rocr = backend->state;
	hsa_agent_t source = agent_of(rocr, src);
	void *to, *from, *unused;
	const int err = device_address(rocr, device, dst, len, true, &to) ?:
				device_address(rocr, device, src, len, false,
					       &from);

	if (err)
		return err;
	if (src->kind == SHIM_MEM_ROCR && src->device != device &&
	    device_address(rocr, src->device, dst, len, true, &unused))
		source = rocr->agents[device];
	rocr->hsa_signal_store_screlease(signal_of(event), 1);
	return rocr_call(rocr, hsa_amd_memory_async_copy, to,
			 agent_of(rocr, dst), from, source, len, 0, NULL,
			 signal_of(event));
}

int rocr_poll(struct hmem_backend *backend, uint32_t device, void *event)
{
	struct rocr *rocr = backend->state;
	hsa_signal_value_t value =
		rocr->hsa_signal_load_scacquire(signal_of(event));

	if (value < 0)
		return fail(EIO, "a copy on ROCr device %u failed", device);
	return value ? -EAGAIN : 0;
}
