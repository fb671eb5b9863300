// SPDX-License-Identifier: GPL-2.0
/* What every fake driver does on each call, and its copy engine. */
#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "fake/device.h"

#define SPARE_BYTES (4 * MIB)

struct fake_gpu fake_gpu = {
	.devices = FAKE_DEVICES,
	.capacity = 16LL << 30,
	.launch = kernel_launch,
	.release = kernel_release,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, forked;

void driver_lock(void)
{
	pthread_mutex_lock(&lock);
}

void driver_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
	forked |= started;
	started = false;
	driver_unlock();
}

static void setting(const char *name, atomic_long *value)
{
	const char *text = getenv(name);

	if (text)
		*value = strtol(text, NULL, 10);
}

__attribute__((constructor)) static void driver_load(void)
{
	setting("FAKE_GPU_DEVICES", &fake_gpu.devices);
	setting("FAKE_GPU_DELAY_US", &fake_gpu.delay_us);
	setting("FAKE_GPU_FAIL_COPY", &fake_gpu.fail_copy);
	setting("FAKE_GPU_FIRST_DEVICE", &fake_gpu.first_device);
	setting("FAKE_GPU_NO_BATCHES", &fake_gpu.no_batches);
	fake_gpu.devices = min_u64(fake_gpu.devices, FAKE_DEVICES);
	pthread_atfork(driver_lock, driver_unlock, after_fork_in_child);
}

int driver_enter(void)
{
	fake_gpu.calls++;
	return pthread_mutex_lock(&lock);
}

void driver_leave(int *entered)
{
	(void)entered;
	pthread_mutex_unlock(&lock);
}

bool driver_start(void)
{
	started = !forked && fake_gpu.devices;
	return started;
}

bool driver_started(void)
{
	return started;
}

static bool count_down(atomic_long *count)
{
	return *count > 0 && !--*count;
}

bool injected_failure(void)
{
	return count_down(&fake_gpu.fail_call);
}

void violation_in(const char *function, const char *what)
{
	fake_gpu.violations++;
	if (fake_gpu.tolerate_violations)
		return;
	fprintf(stderr, "fake GPU driver: violation in %s: %s\n", function,
		what);
	abort();
}

struct object {
	int type;
	max_align_t body[];
};

static void *objects;

static int compare_objects(const void *a, const void *b)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static struct object *object_of(const void *body)
{
	return (struct object *)((uintptr_t)body -
				 offsetof(struct object, body));
}

void *object_new(int type, size_t size)
{
	struct object *object = calloc(1, sizeof(*object) + size);

	if (!object || !tsearch(object, &objects, compare_objects))
		abort();
	object->type = type;
	fake_gpu.objects++;
	fake_gpu.acquisitions++;
	return object->body;
}

bool object_valid(int type, const void *body)
{
	return tfind(object_of(body), &objects, compare_objects) &&
	       object_of(body)->type == type;
}

void object_free(void *body)
{
	tdelete(object_of(body), &objects, compare_objects);
	free(object_of(body));
	fake_gpu.objects--;
}

void *spare_get(struct list *spares, size_t size)
{
	/* Off the heap, where tests would take them for a leak. */
	static max_align_t arena[SPARE_BYTES / sizeof(max_align_t)];
	static size_t used;
	const size_t cells = align_up(size, sizeof(*arena)) / sizeof(*arena);
	void *spare = &arena[used];

	if (!list_empty(spares))
		spare = list_pop(spares);
	else if (used + cells > ARRAY_SIZE(arena))
		spare = malloc(size);
	else
		used += cells;
	if (!spare)
		abort();
	return memset(spare, 0, size);
}

void spare_put(struct list *spares, void *spare)
{
	list_add(spare, spares);
}

struct copy_end {
	const char *address;
	char *bytes;
	const struct block *block;
};

struct copy {
	struct list in_flight;
	struct list in_fence;
	struct copy_end dst, src;
	size_t len;
	uint64_t due;
	pthread_t submitter;
	bool polled, fails;
	/* It has no source, and is neither counted nor held. */
	bool zeroes;
};

static struct list in_flight = { &in_flight, &in_flight };
static struct list spare_copies = { &spare_copies, &spare_copies };

static bool overlap(const void *a, size_t a_len, const void *b, size_t b_len)
{
	return (uintptr_t)a - (uintptr_t)b < b_len ||
	       (uintptr_t)b - (uintptr_t)a < a_len;
}

bool copy_uses(const void *ptr, size_t len)
{
	list_for_each(node, &in_flight) {
		struct copy *copy = container_of(node, struct copy, in_flight);

		if (overlap(ptr, len, copy->dst.address, copy->len) ||
		    overlap(ptr, len, copy->src.address, copy->len))
			return true;
	}
	return false;
}

/* Shortens @len to what lies in one block. Only mappings run on into another. */
static bool resolve(unsigned int device, const char *address, size_t *len,
		    struct copy_end *end)
{
	const struct block *block = block_find(address);
	size_t offset;

	*end = (struct copy_end){ address, (char *)address, NULL };
	if (!block || !block->memory)
		return (address && !is_device_address(address)) ||
		       violation(false, "the address is not allocated");
	offset = address - block->base;
	if (*len > block->size - offset && block->type != BLOCK_MAPPING)
		return violation(false, "the copy runs out of its allocation");
	if (!(block->access & 1u << device))
		return violation(false,
				 "the device has no access to the memory");
	*len = min_u64(*len, block->size - offset);
	end->bytes = block->memory->bytes + block->offset + offset;
	end->block = block;
	return true;
}

static void enqueue(struct fence *fence, const struct copy *model)
{
	struct copy *copy = spare_get(&spare_copies, sizeof(*copy));

	*copy = *model;
	copy->submitter = pthread_self();
	list_add_tail(&copy->in_flight, &in_flight);
	list_add_tail(&copy->in_fence, &fence->copies);
	fake_gpu.copies_in_flight += !copy->zeroes;
	if (fake_gpu.copies_in_flight > fake_gpu.most_copies_in_flight)
		fake_gpu.most_copies_in_flight = fake_gpu.copies_in_flight;
}

bool copy_submit(struct engine *engine, struct fence *fence, void *dst,
		 const void *src, size_t len)
{
	struct copy copy = { .fails = count_down(&fake_gpu.fail_copy) };

	if (len && overlap(dst, len, src, len))
		return violation(false,
				 "the source and the destination overlap");
	copy.due = max_u64(clock_ns(), engine->busy_until) +
		   fake_gpu.delay_us * NS_PER_US +
		   fake_gpu.delay_us_per_mib * NS_PER_US * len / MIB;
	engine->busy_until = copy.due;
	fake_gpu.copies++;

	for (size_t done = 0; done < len; done += copy.len) {
		copy.len = len - done;
		if (!resolve(engine->device, (char *)dst + done, &copy.len,
			     &copy.dst) ||
		    !resolve(engine->device, (const char *)src + done,
			     &copy.len, &copy.src))
			return false;
		enqueue(fence, &copy);
	}
	return true;
}

bool zero_submit(struct engine *engine, struct fence *fence, void *dst,
		 size_t len)
{
	struct copy copy = { .len = len, .zeroes = true };

	if (!resolve(engine->device, dst, &copy.len, &copy.dst))
		return false;
	if (copy.len != len)
		return violation(false, "a fill of several mappings");
	copy.src = copy.dst;
	enqueue(fence, &copy);
	return true;
}

static bool is_gone(const struct copy_end *end)
{
	return end->block && end->block->fragile &&
	       end->block->memory->label->freed &&
	       violation(true,
			 "the exporter freed the memory before the copy ended");
}

static void complete(struct fence *fence, struct copy *copy)
{
	if (copy->fails || (copy->dst.block && copy->dst.block->read_only) ||
	    is_gone(&copy->dst) || is_gone(&copy->src)) {
		fence->failed = true;
	} else if (copy->zeroes) {
		memset(copy->dst.bytes, 0, copy->len);
	} else {
		memcpy(copy->dst.bytes, copy->src.bytes, copy->len);
		if (!copy->dst.block || !copy->src.block)
			fake_gpu.bytes_through_host += (long)copy->len;
		fake_gpu.bytes_copied += (long)copy->len;
	}
	list_del(&copy->in_flight);
	list_del(&copy->in_fence);
	fake_gpu.copies_in_flight -= !copy->zeroes;
	spare_put(&spare_copies, copy);
}

void fence_init(struct fence *fence)
{
	list_init(&fence->copies);
	fence->failed = false;
}

void fence_move(struct fence *to, struct fence *from)
{
	list_for_each_safe(node, &from->copies) {
		struct copy *copy = container_of(node, struct copy, in_fence);

		if (pthread_equal(copy->submitter, pthread_self()))
			list_move_tail(node, &to->copies);
	}
}

bool fence_poll(struct fence *fence)
{
	list_for_each_safe(node, &fence->copies) {
		struct copy *copy = container_of(node, struct copy, in_fence);

		/* No copy is done at the first look. */
		if (copy->polled && (copy->zeroes || !fake_gpu.hold_copies) &&
		    copy->due <= clock_ns())
			complete(fence, copy);
		else
			copy->polled = true;
	}
	return list_empty(&fence->copies);
}

void fence_wait(struct fence *fence)
{
	while (!fence_poll(fence))
		sched_yield();
}
