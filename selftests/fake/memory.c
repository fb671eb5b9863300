// SPDX-License-Identifier: GPL-2.0
/*
 * Device memory: memfds that the driver maps out of sight, behind addresses at
 * which the CPU faults.
 */
#include <errno.h>
#include <fcntl.h>
#include <hmem_shim.h>
#include <linux/udmabuf.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "fake/device.h"

#define LABEL_MAGIC UINT64_C(0x757067656b6166) /* "fakegpu" */
#define ARENA_SIZE (sizeof(void *) < 8 ? 256 * MIB : MIB << 16)
#define BLOCK_ALIGN (64 * KIB)

/* In order of address. */
struct list blocks = { &blocks, &blocks };

static char *arena;

static size_t file_size(const struct memory *memory)
{
	return memory->size + (memory->label ? PAGE : 0);
}

static struct memory *memory_map(int fd, size_t total, bool labelled)
{
	char *bytes = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			   0);
	struct memory *memory;

	if (bytes == MAP_FAILED)
		return NULL;
	madvise(bytes, total, MADV_DONTFORK);
	memory = calloc(1, sizeof(*memory));
	if (!memory)
		abort();
	memory->refs = 1;
	memory->fd = -1;
	memory->bytes = bytes;
	memory->size = total - (labelled ? PAGE : 0);
	if (labelled)
		memory->label = (void *)(bytes + memory->size);
	return memory;
}

static int sealed_file(size_t size)
{
	int fd = memfd_create("fake-gpu", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)size) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))) {
		close(fd);
		return -1;
	}
	return fd;
}

struct memory *memory_new(size_t size, bool labelled)
{
	size_t total = align_up(size, PAGE) + (labelled ? PAGE : 0);
	struct memory *memory;
	int fd;

	if (size > (uint64_t)fake_gpu.capacity ||
	    fake_gpu.memory_in_use + (long long)size > fake_gpu.capacity)
		return NULL;
	fd = sealed_file(total);
	memory = fd < 0 ? NULL : memory_map(fd, total, labelled);
	if (!memory) {
		close(fd);
		return NULL;
	}
	memory->fd = fd;
	if (fake_gpu.dirty_memory)
		memset(memory->bytes, 0xa5, memory->size);
	fake_gpu.memory_in_use += (long long)memory->size;
	if (labelled) {
		memory->label->magic = LABEL_MAGIC;
		memory->label->id = clock_ns();
	}
	fake_gpu.allocations++;
	return memory;
}

struct memory *memory_import(int fd, bool labelled)
{
	off_t total = lseek(fd, 0, SEEK_END);
	struct memory *memory;

	memory = total > 0 && !(total % PAGE) ?
			 memory_map(fd, total, labelled) :
			 NULL;
	if (memory && labelled && memory->label->magic != LABEL_MAGIC) {
		memory_put(memory);
		memory = NULL;
	}
	if (!memory)
		errno = ENOENT;
	return memory;
}

struct memory_name memory_name(const struct memory *memory)
{
	fake_gpu.ipc_gets++;
	return (struct memory_name){ memory->label->id, getpid(), memory->fd };
}

struct memory *memory_open(const struct memory_name *name)
{
	char path[64], target[32] = "";
	struct memory *memory;
	int fd;

	/* The number may by now be a file that does not like being opened. */
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", name->pid, name->fd);
	if (readlink(path, target, sizeof(target) - 1) < 0 ||
	    !strstr(target, "memfd:fake-gpu")) {
		errno = ENOENT;
		return NULL;
	}
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	memory = memory_import(fd, true);
	close(fd);
	if (memory && (memory->label->id != name->id || memory->label->freed)) {
		memory_put(memory);
		memory = NULL;
	}
	if (!memory)
		errno = ENOENT;
	return memory;
}

void memory_put(struct memory *memory)
{
	if (--memory->refs)
		return;
	if (memory->fd >= 0) {
		fake_gpu.memory_in_use -= (long long)memory->size;
		if (memory->label)
			memory->label->freed = true;
		if (close(memory->fd))
			violation_in(__func__,
				     "the driver's descriptor was closed");
	}
	munmap(memory->bytes, file_size(memory));
	free(memory);
}

/* Opens a device for one ioctl, and returns its result or -1. */
static int ask_device(const char *path, unsigned long command, void *request)
{
	int device = open(path, O_RDWR | O_CLOEXEC);
	int result, error;

	if (device < 0)
		return -1;
	result = ioctl(device, command, request);
	error = errno;
	close(device);
	errno = error;
	return result;
}

int memory_export(struct memory *memory, size_t offset, size_t len)
{
	struct udmabuf_create wrap = { .memfd = memory->fd,
				       .offset = offset,
				       .size = len };
	struct hmem_shim_pin_dmabuf pin = {
		.size = sizeof(pin),
		.address = (uintptr_t)memory->bytes + offset,
		.length = len,
		.rights = HMEM_SHIM_READ | HMEM_SHIM_WRITE,
	};
	int fd;

	if (memory->fd < 0)
		return -1;
	fake_gpu.dmabuf_exports++;
	fd = ask_device("/dev/udmabuf", UDMABUF_CREATE, &wrap);
	if (fd >= 0 || errno == EMFILE)
		return fd;
	if (!ask_device("/dev/hmem_shim", HMEM_SHIM_PIN_DMABUF, &pin))
		return pin.out_fd;
	if (errno == EMFILE)
		return -1;
	if (!offset)
		return dup(memory->fd);
	fd = sealed_file(len);
	if (fd >= 0 &&
	    pwrite(fd, memory->bytes + offset, len, 0) != (ssize_t)len)
		abort();
	return fd;
}

bool is_device_address(const void *ptr)
{
	return arena && (uintptr_t)ptr - (uintptr_t)arena < ARENA_SIZE;
}

struct block *block_at(enum block_type type, void *base, size_t size)
{
	static uint64_t next_id;
	struct block *block = calloc(1, sizeof(*block));
	struct list *next = blocks.next;

	if (!block)
		abort();
	block->type = type;
	block->base = base;
	block->size = size;
	block->id = ++next_id;
	while (next != &blocks &&
	       container_of(next, struct block, node)->base <= block->base)
		next = next->next;
	list_add_tail(&block->node, next);
	fake_gpu.objects++;
	fake_gpu.acquisitions++;
	return block;
}

struct block *block_new(enum block_type type, size_t size, size_t align,
			size_t skew)
{
	uintptr_t start;

	if (!arena) {
		arena = mmap(NULL, ARENA_SIZE, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
			     0);
		if (arena == MAP_FAILED)
			abort();
	}
	if (size > ARENA_SIZE)
		return NULL;
	align = max_u64(align, BLOCK_ALIGN);
	start = align_up((uintptr_t)arena, align);
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);
		uintptr_t base = (uintptr_t)block->base;

		if (!is_device_address(block->base))
			continue;
		if (start + skew + size <= align_down(base, BLOCK_ALIGN))
			break;
		start = max_u64(start, align_up(base + block->size, align));
	}
	if (!is_device_address((void *)(start + skew + size)))
		return NULL;
	return block_at(type, (void *)(start + skew), size);
}

/* Only managed memory is ever open to the CPU. */
static void map_over(const struct block *block, int prot, int flags, int fd)
{
	if (block->type == BLOCK_MANAGED &&
	    mmap(block->base, block->size, prot, flags | MAP_FIXED, fd,
		 (off_t)block->offset) == MAP_FAILED)
		abort();
}

void block_back(struct block *block, struct memory *memory, size_t offset,
		unsigned int device)
{
	block->memory = memory;
	block->offset = offset;
	block->device = device;
	block->access = fake_gpu.no_peer_access ? 1u << device : ALL_DEVICES;
	map_over(block, PROT_READ | PROT_WRITE, MAP_SHARED, memory->fd);
}

struct block *block_alloc(enum block_type type, size_t size, size_t skew,
			  size_t offset, unsigned int device)
{
	struct block *block = block_new(type, size, 0, skew);
	struct memory *memory = block ? memory_new(offset + size, true) : NULL;

	if (!memory) {
		if (block)
			block_free(block);
		return NULL;
	}
	memory->label->address = (uintptr_t)block->base;
	memory->label->offset = offset;
	memory->label->size = size;
	memory->label->device = physical(device);
	block_back(block, memory, offset, device);
	return block;
}

struct block *block_import(struct memory *memory)
{
	const struct memory_label *label = memory->label;
	struct block *block = block_new(BLOCK_IMPORT, label->size, 0,
					label->offset % PAGE);

	if (!block) {
		memory_put(memory);
		return NULL;
	}
	block_back(block, memory, label->offset, ordinal_of(label->device));
	block->opens = 1;
	fake_gpu.ipc_opens++;
	return block;
}

bool block_free(struct block *block)
{
	if (copy_uses(block->base, block->size))
		return violation(false, "a copy is still using the memory");
	if (block->memory) {
		map_over(block, PROT_NONE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
		memory_put(block->memory);
	}
	list_del(&block->node);
	free(block);
	fake_gpu.objects--;
	return true;
}

struct block *block_overlap(unsigned int types, const void *ptr, size_t len)
{
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (types & 1u << block->type &&
		    ((uintptr_t)ptr - (uintptr_t)block->base < block->size ||
		     (uintptr_t)block->base - (uintptr_t)ptr < len))
			return block;
	}
	return NULL;
}
