// SPDX-License-Identifier: MIT
/* ROCr's copies, and the locked host memory that they need. */
#include <stdlib.h>

#include "hmem/backend/rocr/rocr.h"

#define AGENTS_MAX (4 * HMEM_DEVICES_MAX)

/* With SVM, which is the default, ROCr keeps no record of locked memory. */
struct pin {
	struct range range;
	/* Where the agents see it. */
	char *address;
	size_t users;
};

void rocr_event_free(struct hmem_backend *backend, uint32_t device, void *data)
{
	const struct rocr_event *event = data;
	struct rocr *rocr = backend->state;

	(void)device;
	for (int i = 0; i < ROCR_WINDOW; i++)
		if (event->signals[i].handle)
			rocr->hsa_signal_destroy(event->signals[i]);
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

/* ROCr asks its caller for the room for a list of agents, and passes no context. */
static _Thread_local hsa_agent_t *agent_room;

static void *lend_room(size_t size)
{
	return size <= AGENTS_MAX * sizeof(*agent_room) ? agent_room : NULL;
}

int rocr_address_for(const struct rocr *rocr, uint32_t device, const void *ptr,
		     size_t len, void **address)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	hsa_agent_t room[AGENTS_MAX], *agents = NULL;
	hsa_status_t status;
	uint32_t count = 0;
	uintptr_t offset;

	agent_room = room;
	status = rocr->hsa_amd_pointer_info(ptr, &about, lend_room, &count,
					    &agents);
	agent_room = NULL;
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
	return *address ? 0 : -EXDEV;
}

static int device_address(struct rocr *rocr, uint32_t device,
			  const struct hmem_pieces *pieces, size_t i,
			  bool write, void **address)
{
	const struct hmem_side *side = write ? &pieces->dst : &pieces->src;
	void *ptr = write ? pieces->dsts[i] : pieces->srcs[i];
	const size_t len = pieces->lens[i];

	*address = ptr;
	if (side->kind != SHIM_MEM_ROCR) {
		*address = pinned_address(rocr, ptr, len);
		if (*address)
			return 0;
	} else if (side->device == device) {
		return 0;
	} else if (side->flags & SHIM_MEM_VMM) {
		return rocr_vmem_reaches(rocr, device, ptr, len, write) ?
			       0 :
			       -EXDEV;
	}
	return rocr_address_for(rocr, device, ptr, len, address);
}

/*
 * Two different agents select a DMA engine, and one GPU as both a kernel, which
 * competes with the program's. Each GPU that is named must reach both ends.
 */
static hsa_agent_t agent_of(struct rocr *rocr, uint32_t device,
			    const struct hmem_pieces *pieces, size_t i,
			    bool write)
{
	const struct hmem_side *side = write ? &pieces->dst : &pieces->src;
	void *unused;

	if (side->kind != SHIM_MEM_ROCR)
		return rocr->cpu;
	if (side->device != device &&
	    !device_address(rocr, side->device, pieces, i, !write, &unused))
		device = side->device;
	return rocr->agents[device];
}

static int copy_one(struct rocr *rocr, uint32_t device,
		    const struct hmem_pieces *pieces, size_t i,
		    hsa_signal_t *signal)
{
	void *to, *from;
	int err = device_address(rocr, device, pieces, i, true, &to) ?:
			  device_address(rocr, device, pieces, i, false, &from);

	if (!err && !signal->handle)
		err = rocr_call(rocr, hsa_signal_create, 0, 0, NULL, signal);
	if (err)
		return err;
	rocr->hsa_signal_store_screlease(*signal, 1);
	return rocr_call(rocr, hsa_amd_memory_async_copy, to,
			 agent_of(rocr, device, pieces, i, true), from,
			 agent_of(rocr, device, pieces, i, false),
			 pieces->lens[i], 0, NULL, *signal);
}

/*
 * Pieces go one by one, and cannot count one signal down together: without PCIe
 * atomics, a DMA engine writes the value that the signal had at the start, less 1.
 */
static void start_more(struct rocr *rocr, uint32_t device,
		       struct rocr_event *event)
{
	while (!event->error && ~event->running &&
	       event->started < event->pieces->count) {
		const int slot = __builtin_ctzll(~event->running);

		event->error = copy_one(rocr, device, event->pieces,
					event->started++,
					&event->signals[slot]);
		if (!event->error)
			event->running |= UINT64_C(1) << slot;
	}
}

int rocr_copy(struct hmem_backend *backend, uint32_t device,
	      const struct hmem_pieces *pieces, void *data, bool *running)
{
	struct rocr *rocr = backend->state;
	struct rocr_event *event = data;

	/* Its only fill waits, but for nothing else than its own kernel. */
	if (pieces->src.kind == HMEM_ZEROS)
		return rocr_call(rocr, hsa_amd_memory_fill, pieces->dsts[0], 0,
				 pieces->lens[0] / sizeof(uint32_t));
	event->pieces = pieces;
	event->started = 0;
	event->error = 0;
	start_more(rocr, device, event);
	*running = event->running;
	return event->error;
}

int rocr_poll(struct hmem_backend *backend, uint32_t device, void *data)
{
	struct rocr *rocr = backend->state;
	struct rocr_event *event = data;

	for (uint64_t left = event->running; left; left &= left - 1) {
		const int slot = __builtin_ctzll(left);
		const hsa_signal_value_t value =
			rocr->hsa_signal_load_scacquire(event->signals[slot]);

		if (value < 0)
			event->error = -EIO;
		if (value <= 0)
			event->running &= ~(UINT64_C(1) << slot);
	}
	start_more(rocr, device, event);
	if (event->running)
		return -EAGAIN;
	if (!event->error || event->error == -EXDEV)
		return event->error;
	return fail(-event->error, "a copy on ROCr device %u failed: %s",
		    device, error_name(-event->error));
}
