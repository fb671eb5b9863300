// SPDX-License-Identifier: GPL-2.0
/* The fake Level Zero driver's allocations, dma-bufs and virtual memory. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fake/ze_fake.h"

#define DEVICE_PAGE (64 * KIB)
#define LARGE_PAGE (2 * MIB)
#define MAX_ALLOC_SIZE (UINT64_C(4) << 30)
#define DMA_BUF ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF

#define IS_2025 (fake_gpu.version == FAKE_INTEL_2025)
/* [PoolInfo::getPoolInfos] */
#define POOL_SIZE (IS_2025 ? 2 * MIB : 16 * MIB)
#define POOLED_MAX (IS_2025 ? MIB : 2 * MIB)

/* What one allocation, or all those of a pool, lie in. */
struct buffer {
	struct memory *memory;
	uint64_t id;
	unsigned int users;
	unsigned int device;
	bool compressed;
	/* A pool's addresses, and how many of them were given out. */
	struct block *pool;
	size_t used;
	/* The one that was exported or imported, if it must stay open. */
	int fd;
	ino_t inode;
	bool imported;
};

static struct buffer *pools[FAKE_DEVICES];
static uint64_t next_id;

static struct buffer *buffer_new(struct memory *memory,
				 ze_device_handle_t device)
{
	struct buffer *buffer;

	if (!memory)
		return NULL;
	buffer = object_new(BUFFER, sizeof(*buffer));
	buffer->memory = memory;
	buffer->id = next_id++;
	buffer->device = device->index;
	buffer->fd = -1;
	return buffer;
}

/* The padding can exceed the page size that is reported. */
static struct buffer *buffer_alloc(size_t size, ze_device_handle_t device)
{
	size = align_up(size, size > LARGE_PAGE ? LARGE_PAGE : DEVICE_PAGE);
	return buffer_new(memory_new(size, false), device);
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static void buffer_put(struct buffer *buffer)
{
	if (--buffer->users)
		return;
	if (buffer->fd >= 0 && inode_of(buffer->fd) != buffer->inode)
		violation_in(__func__, "the driver's descriptor was closed");
	if (buffer->fd >= 0 && !buffer->imported) {
		close(buffer->fd);
		fake_gpu.fds--;
	}
	if (buffer->pool)
		block_free(buffer->pool);
	if (buffer == pools[buffer->device])
		pools[buffer->device] = NULL;
	memory_put(buffer->memory);
	object_free(buffer);
}

static void back(struct block *block, struct buffer *buffer, size_t offset)
{
	buffer->memory->refs++;
	block_back(block, buffer->memory, offset, buffer->device);
	block->owner = buffer;
	block->id = buffer->id;
}

static ze_result_t place(ze_context_handle_t context, enum block_type type,
			 struct buffer *buffer, size_t size, void **ptr)
{
	struct block *block;

	if (!buffer)
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	buffer->users++;
	block = buffer->pool ? block_at(type, buffer->pool->base + buffer->used,
					size) :
			       block_new(type, size, DEVICE_PAGE, 0);
	if (!block) {
		buffer_put(buffer);
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	}
	back(block, buffer, buffer->used);
	buffer->used += align_up(size, PAGE);
	block->context = context;
	context->children++;
	*ptr = block->base;
	return ZE_RESULT_SUCCESS;
}

static struct buffer *pool_with_room(ze_device_handle_t device, size_t size)
{
	struct buffer *pool = pools[device->index];

	if (pool && pool->used + size <= POOL_SIZE)
		return pool;
	pool = buffer_alloc(POOL_SIZE, device);
	if (!pool)
		return NULL;
	pool->pool = block_new(BLOCK_RESERVATION, POOL_SIZE, LARGE_PAGE, 0);
	pool->pool->owner = pool;
	pool->pool->id = pool->id;
	pool->pool->device = device->index;
	pool->compressed = device->index == XE2_DEVICE;
	pools[device->index] = pool;
	return pool;
}

/*
 * Since 2026 a successful import closes the descriptor [Context::allocDeviceMem].
 * Before, the driver kept its number [createGraphicsAllocationFromSharedHandle].
 */
static ze_result_t import(ze_context_handle_t context,
			  ze_device_handle_t device,
			  const ze_external_memory_import_fd_t *desc,
			  void **ptr)
{
	struct buffer *buffer;
	ze_result_t result;

	if (desc->flags != DMA_BUF)
		return BAD_ARGUMENT("not a dma-buf import");
	buffer = buffer_new(memory_import(desc->fd, false), device);
	if (!buffer)
		return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	buffer->imported = true;
	result = place(context, BLOCK_IMPORT, buffer, buffer->memory->size,
		       ptr);
	if (result)
		return result;
	fake_gpu.ipc_opens++;
	if (IS_2025) {
		buffer->fd = desc->fd;
		buffer->inode = inode_of(desc->fd);
	} else {
		close(desc->fd);
	}
	return ZE_RESULT_SUCCESS;
}

/* [Context::checkMemSizeLimit] */
static bool too_large(const ze_device_mem_alloc_desc_t *desc, size_t size)
{
	const ze_relaxed_allocation_limits_exp_desc_t *limits =
		extension(desc->pNext,
			  ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC);

	return size > MAX_ALLOC_SIZE &&
	       !(limits &&
		 limits->flags &
			 ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE);
}

/* [Context::isAllocationSuitableForCompression] */
static bool compresses(const ze_device_mem_alloc_desc_t *desc,
		       ze_device_handle_t device)
{
	const ze_memory_compression_hints_ext_desc_t *hint =
		extension(desc->pNext,
			  ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC);

	return device->index == XE2_DEVICE &&
	       !(hint &&
		 hint->flags ==
			 ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED);
}

/* Small allocations that do not ask to be exportable come from a pool. */
static ze_result_t alloc_device(ze_context_handle_t context,
				const ze_device_mem_alloc_desc_t *desc,
				size_t size, size_t align,
				ze_device_handle_t device, void **ptr)
{
	const ze_external_memory_import_fd_t *imported =
		extension(desc->pNext,
			  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
	struct buffer *buffer;

	STARTED_WITH(CONTEXT, context);
	if (desc->stype != ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC ||
	    align > DEVICE_PAGE)
		return BAD_ARGUMENT("a wrong stype or alignment");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	if (imported)
		return import(context, device, imported, ptr);
	if (too_large(desc, size))
		return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
	if (size <= POOLED_MAX &&
	    !extension(desc->pNext,
		       ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC))
		return place(context, BLOCK_DEVICE,
			     pool_with_room(device, size), size, ptr);
	buffer = buffer_alloc(size, device);
	if (buffer)
		buffer->compressed = compresses(desc, device);
	return place(context, BLOCK_DEVICE, buffer, size, ptr);
}

static ze_result_t alloc_shared(ze_context_handle_t context,
				const ze_device_mem_alloc_desc_t *desc,
				const ze_host_mem_alloc_desc_t *host_desc,
				size_t size, size_t align,
				ze_device_handle_t device, void **ptr)
{
	STARTED_WITH(CONTEXT, context);
	if (align > DEVICE_PAGE ||
	    host_desc->stype != ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)
		return BAD_ARGUMENT("a wrong stype or alignment");
	if (too_large(desc, size))
		return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
	return place(context, BLOCK_MANAGED,
		     injected_failure() ? NULL :
					  buffer_alloc(size, device ?: devices),
		     size, ptr);
}

static ze_result_t mem_free(ze_context_handle_t context, void *ptr)
{
	struct buffer *buffer;
	struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = block_find(ptr);
	if (!block || block->base != ptr || block->context != context)
		return BAD_ARGUMENT("not an allocation of this context");
	buffer = block->owner;
	fake_gpu.ipc_closes += block->type == BLOCK_IMPORT;
	if (!block_free(block))
		return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	buffer_put(buffer);
	context->children--;
	return ZE_RESULT_SUCCESS;
}

/*
 * The dma-buf of compressed memory has other bytes than kernels see, and that of
 * memory on two tiles is the first tile's [Context::handleAllocationExtensions].
 */
static int dmabuf_of(const struct buffer *buffer)
{
	size_t size = buffer->memory->size / (fake_gpu.two_tiles ? 2 : 1);
	struct memory *other;
	int fd;

	if (!buffer->compressed && !fake_gpu.two_tiles)
		return memory_export(buffer->memory, 0, size);
	other = memory_new(size, false);
	if (!other)
		return -1;
	fd = memory_export(other, 0, size);
	memory_put(other);
	return fd;
}

static ze_result_t export(const struct block *block,
			  ze_external_memory_export_fd_t *desc)
{
	struct buffer *buffer = block->owner;

	if (desc->flags != DMA_BUF || block->type == BLOCK_MANAGED)
		return violation(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
				 "it has no dma-buf");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	if (buffer->fd < 0) {
		buffer->fd = dmabuf_of(buffer);
		if (buffer->fd < 0)
			return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
		fcntl(buffer->fd, F_SETFD, FD_CLOEXEC);
		buffer->inode = inode_of(buffer->fd);
		fake_gpu.fds++;
	}
	if (inode_of(buffer->fd) != buffer->inode)
		return BAD_ARGUMENT("the exported descriptor was closed");
	fake_gpu.ipc_gets++;
	desc->fd = buffer->fd;
	return ZE_RESULT_SUCCESS;
}

/* All of a pool, even its free parts, is one allocation here. */
static ze_result_t
alloc_properties(ze_context_handle_t context, const void *ptr,
		 ze_memory_allocation_properties_t *properties,
		 ze_device_handle_t *device)
{
	ze_external_memory_export_fd_t *exported =
		extension(properties->pNext,
			  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
	const struct block *block;

	STARTED_WITH(CONTEXT, context);
	if (properties->stype != ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES)
		return BAD_ARGUMENT("a wrong stype");
	block = block_find(ptr) ?:
				  block_overlap(1u << BLOCK_RESERVATION, ptr, 1);
	properties->type = ZE_MEMORY_TYPE_UNKNOWN;
	if (!block || !block->owner)
		return ZE_RESULT_SUCCESS;
	properties->type = block->type == BLOCK_MANAGED ?
				   ZE_MEMORY_TYPE_SHARED :
				   ZE_MEMORY_TYPE_DEVICE;
	properties->id = block->id;
	properties->pageSize = DEVICE_PAGE;
	if (device)
		*device = &devices[block->device];
	return exported ? export(block, exported) : ZE_RESULT_SUCCESS;
}

static ze_result_t address_range(ze_context_handle_t context, const void *ptr,
				 void **base, size_t *size)
{
	const struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = block_find(ptr);
	if (!block)
		return ZE_RESULT_ERROR_UNKNOWN;
	*base = block->base;
	*size = block->size;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t physical_create(ze_context_handle_t context,
				   ze_device_handle_t device,
				   ze_physical_mem_desc_t *desc,
				   ze_physical_mem_handle_t *handle)
{
	struct buffer *buffer;

	STARTED_WITH(CONTEXT, context);
	buffer = buffer_alloc(desc->size, device);
	if (!buffer)
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	buffer->users++;
	*handle = (ze_physical_mem_handle_t)buffer;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t physical_destroy(ze_context_handle_t context,
				    ze_physical_mem_handle_t handle)
{
	struct buffer *buffer = (struct buffer *)handle;

	STARTED_WITH(BUFFER, buffer);
	(void)context;
	if (buffer->users > 1)
		return BAD_ARGUMENT("it is still mapped");
	buffer_put(buffer);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t reserve(ze_context_handle_t context, const void *start,
			   size_t size, void **ptr)
{
	struct block *block;

	STARTED_WITH(CONTEXT, context);
	(void)start;
	block = block_new(BLOCK_RESERVATION, size, LARGE_PAGE, 0);
	if (!block)
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	*ptr = block->base;
	return ZE_RESULT_SUCCESS;
}

/* [Context::findSupportedVirtualReservation] */
static struct block *reservation_of(const char *ptr, size_t size)
{
	struct block *block = block_overlap(1u << BLOCK_RESERVATION, ptr, 1);

	return block && !block->owner &&
			       range_fits(ptr - block->base, size,
					  block->size) ?
		       block :
		       NULL;
}

static ze_result_t unreserve(ze_context_handle_t context, const void *ptr,
			     size_t size)
{
	struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = reservation_of(ptr, size);
	if (!block || block->size != size ||
	    block_overlap(1u << BLOCK_MAPPING, ptr, size))
		return BAD_ARGUMENT("not a whole, empty reservation");
	block_free(block);
	return ZE_RESULT_SUCCESS;
}

/* Each mapping is an allocation with a new id [Context::mapVirtualMem]. */
static ze_result_t map(ze_context_handle_t context, const void *ptr,
		       size_t size, ze_physical_mem_handle_t handle,
		       size_t offset, ze_memory_access_attribute_t access)
{
	struct buffer *buffer = (struct buffer *)handle;
	struct block *block;

	STARTED_WITH(BUFFER, buffer);
	(void)context;
	if (!reservation_of(ptr, size) || offset ||
	    size > buffer->memory->size ||
	    access != ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE ||
	    block_overlap(1u << BLOCK_MAPPING, ptr, size))
		return BAD_ARGUMENT("not a free, reserved and writable range");
	block = block_at(BLOCK_MAPPING, (void *)ptr, size);
	buffer->users++;
	back(block, buffer, 0);
	block->id = next_id++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t unmap(ze_context_handle_t context, const void *ptr,
			 size_t size)
{
	struct buffer *buffer;
	struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = block_overlap(1u << BLOCK_MAPPING, ptr, 1);
	if (!block || block->base != ptr || block->size != size)
		return BAD_ARGUMENT("not a whole mapping");
	buffer = block->owner;
	if (!block_free(block))
		return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	buffer_put(buffer);
	return ZE_RESULT_SUCCESS;
}

/* It answers for the reservation [Context::getVirtualMemAccessAttribute]. */
static ze_result_t get_access(ze_context_handle_t context, const void *ptr,
			      size_t size, ze_memory_access_attribute_t *access,
			      size_t *same)
{
	const struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = reservation_of(ptr, size);
	if (!block)
		return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	*access = ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE;
	*same = block->size;
	return ZE_RESULT_SUCCESS;
}

/* clang-format off */
TABLE(Mem, ze_mem_dditable_t, .pfnAllocDevice = alloc_device,
      .pfnAllocShared = alloc_shared, .pfnFree = mem_free,
      .pfnGetAllocProperties = alloc_properties,
      .pfnGetAddressRange = address_range)
TABLE(PhysicalMem, ze_physical_mem_dditable_t, .pfnCreate = physical_create,
      .pfnDestroy = physical_destroy)
TABLE(VirtualMem, ze_virtual_mem_dditable_t, .pfnReserve = reserve,
      .pfnFree = unreserve, .pfnMap = map, .pfnUnmap = unmap,
      .pfnGetAccessAttribute = get_access)
/* clang-format on */
