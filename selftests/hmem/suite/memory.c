// SPDX-License-Identifier: GPL-2.0
/* Allocating and identifying memory, its dma-bufs, and bare IPC handles. */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "hmem/suite/suite.h"

static struct shim_mem_info query(const void *ptr)
{
	struct shim_mem_info info = { .struct_size = sizeof(info) };

	OK(shim_mem_query(ctx, ptr, &info));
	return info;
}

static void any_size_is_reported_as_asked(void)
{
	static const size_t sizes[] = { 0, 1, 4095, 4096, 65537, 2 * MIB + 1 };
	uint64_t last_id = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		char *ptr = alloc(sizes[i]);
		struct shim_mem_info info = query(ptr + sizes[i] - !!sizes[i]);

		EQUAL(variant->kind, info.kind);
		EQUAL(ptr, info.base);
		EQUAL(sizes[i], info.size);
		EQUAL(!is_device(variant),
		      !!(info.flags & SHIM_MEM_CPU_ACCESS));
		CHECK(info.flags & SHIM_MEM_SHAREABLE);
		CHECK(info.id && info.id != last_id);
		last_id = info.id;
		fill(ptr, sizes[i], i);
		CHECK(holds(ptr, sizes[i], i));
		EQUAL(-EBUSY, shim_context_close(ctx));
		OK(shim_mem_free(ctx, ptr));
	}
}

static void impossible_allocations_are_refused(void)
{
	struct shim_mem_opts opts = { sizeof(opts), variant->flags,
				      variant->kind, 0 };
	void *ptr = NULL;

	EQUAL(-ENOMEM, shim_mem_alloc(ctx, SIZE_MAX, &opts, &ptr));
	EQUAL(-ENOMEM, shim_mem_alloc(ctx, SIZE_MAX / 2 - 1, &opts, &ptr));
	EQUAL(-ENOMEM,
	      shim_mem_alloc(ctx, min_u64(1ULL << 45, SIZE_MAX), &opts, &ptr));
	opts.device = 1000;
	EQUAL(-ENODEV, shim_mem_alloc(ctx, 1, &opts, &ptr));
	CHECK(strstr(shim_last_error(), "device 1000"));
	EQUAL(NULL, ptr);
}

static void only_the_start_of_an_allocation_frees_it(void)
{
	char *ptr = alloc(100);

	EQUAL(-EINVAL, shim_mem_free(ctx, ptr + 1));
	OK(shim_mem_free(ctx, ptr));
	EQUAL(-EINVAL, shim_mem_free(ctx, ptr));
}

static void the_programs_own_memory_is_identified(void)
{
	char *ptr = alloc_as(allocator(), variant, 4 * MIB, 0);
	struct shim_mem_info info = query(ptr + 3 * MIB + 1);

	EQUAL(variant->kind, info.kind);
	EQUAL(ptr, info.base);
	EQUAL(4 * MIB, info.size);
	EQUAL(variant->flags, info.flags & SHIM_MEM_VMM);
	EQUAL(info.id, query(ptr).id);
	EQUAL(SHIM_MEM_HOST, query(&info).kind);
	EQUAL(SHIM_MEM_HOST, query(NULL).kind);
	EQUAL(-EINVAL, shim_mem_free(ctx, ptr));
	EQUAL(-EOPNOTSUPP,
	      shim_mem_begin_access(ctx, ptr, SHIM_ACCESS_READ, 0));

	OK(shim_mem_free(allocator(), ptr));
	ptr = alloc_as(allocator(), variant, 4 * MIB, 0);
	CHECK(query(ptr).id != info.id);
	OK(shim_mem_free(allocator(), ptr));
}

static void vendor_calls_can_be_forbidden(void)
{
	const struct shim_context_opts off = {
		.struct_size = sizeof(off),
		.flags = SHIM_CONTEXT_NO_VENDOR_CALLS
	};
	const struct shim_mem_opts opts = { sizeof(opts), 0, variant->kind, 0 };
	struct shim_support support = { .struct_size = sizeof(support) };
	char *ptr = alloc(1), byte = 1, copy = 0;
	struct shim_ipc_handle handle;
	struct shim_context *quiet;
	void *other;
	long calls;
	int fd;

	OK(shim_ipc_get(ctx, ptr, 1, &handle, &fd));
	calls = gpu ? gpu->calls : 0;
	OK(shim_context_open(&off, &quiet));
	EQUAL(-EPERM, shim_mem_alloc(quiet, 1, &opts, &other));
	EQUAL(-EPERM, shim_ipc_open(quiet, &handle, fd, &other, NULL));
	EQUAL(-EPERM, shim_mem_register_host(quiet, variant->kind, &byte, 1));
	OK(shim_mem_kind_support(quiet, variant->kind, &support));
	EQUAL(EPERM, support.error);
	OK(shim_mem_copy(quiet, &copy, &byte, 1));
	OK(shim_context_close(quiet));
	EQUAL(calls, gpu ? gpu->calls : 0);
	close(fd);
	OK(shim_mem_free(ctx, ptr));
}

/* A GPU's dma-buf may refuse the CPU, which leaves only its size to check. */
static void check_dmabuf(int fd, uint64_t offset, const uint8_t *bytes,
			 size_t len)
{
	off_t size = lseek(fd, 0, SEEK_END);
	struct statfs filesystem;
	uint8_t *mapping;

	CHECK(range_fits(offset, len, size));
	CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
	OK(fstatfs(fd, &filesystem));
	if (getenv("HMEM_SHIM_KO"))
		EQUAL(DMA_BUF_MAGIC, filesystem.f_type);
	mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED && is_device(variant) && !gpu)
		return;
	CHECK(mapping != MAP_FAILED);
	OK(memcmp(mapping + offset, bytes, len));
	OK(munmap(mapping, size));
}

static void a_dmabuf_holds_the_range_at_its_offset(void)
{
	uint8_t *bytes = pattern(EDGE_SIZE, 1);
	char *ptr = alloc(EDGE_SIZE);
	uint64_t offset;
	int fd;

	fill(ptr, EDGE_SIZE, 1);
	for (const struct edge *edge = edges; edge < edges + EDGES; edge++) {
		int err = shim_mem_get_dmabuf_fd(ctx, ptr + edge->offset,
						 edge->len, &fd, &offset);

		if (err == -EOPNOTSUPP && is_device(variant) && !gpu)
			skip(shim_last_error());
		OK(err);
		check_dmabuf(fd, offset, bytes + edge->offset, edge->len);
		OK(shim_mem_put_dmabuf_fd(ctx, fd));
		EQUAL(-EBADF, shim_mem_put_dmabuf_fd(ctx, fd));
	}
	EQUAL(-EINVAL,
	      shim_mem_get_dmabuf_fd(ctx, ptr + 1, EDGE_SIZE, &fd, &offset));
	EQUAL(-EINVAL, shim_mem_get_dmabuf_fd(ctx, ptr, 0, &fd, &offset));
	EQUAL(-EBADF, shim_mem_put_dmabuf_fd(ctx, STDOUT_FILENO));

	/* It outlives its allocation, and keeps the context open. */
	OK(shim_mem_get_dmabuf_fd(ctx, ptr, EDGE_SIZE, &fd, &offset));
	OK(shim_mem_free(ctx, ptr));
	check_dmabuf(fd, offset, bytes, EDGE_SIZE);
	EQUAL(-EBUSY, shim_context_close(ctx));
	OK(shim_mem_put_dmabuf_fd(ctx, fd));
	free(bytes);
}

static void an_ipc_handle_reaches_the_same_bytes(void)
{
	char *ptr = alloc(EDGE_SIZE);
	struct shim_ipc_handle handle;
	int fd;

	for (const struct edge *edge = edges; edge < edges + EDGES; edge++) {
		fill(ptr, EDGE_SIZE, 1);
		OK(shim_ipc_get(ctx, ptr + edge->offset, edge->len, &handle,
				&fd));
		tell(&handle, sizeof(handle), fd);
		close(fd);
		meet();
		CHECK(only_edge_holds(ptr, edge, 1, 2));
	}
	EQUAL(-EINVAL, shim_ipc_get(ctx, ptr + 1, EDGE_SIZE, &handle, &fd));
	OK(shim_mem_free(ctx, ptr));
}

/* Each is opened twice, which a driver may answer with one counted mapping. */
static void an_ipc_handle_reaches_the_same_bytes_peer(void)
{
	for (const struct edge *edge = edges; edge < edges + EDGES; edge++) {
		struct shim_ipc_handle handle;
		int fd = hear(&handle, sizeof(handle));
		void *first, *second;
		size_t len;

		OK(shim_ipc_open(ctx, &handle, fd, &first, &len));
		OK(shim_ipc_open(ctx, &handle, fd, &second, NULL));
		close(fd);
		EQUAL(edge->len, len);
		EQUAL(variant->kind, query(first).kind);
		EQUAL(-EINVAL, shim_mem_free(ctx, first));
		fill(first, len, 2);
		OK(shim_ipc_close(ctx, first));
		CHECK(holds(second, len, 2));
		OK(shim_ipc_close(ctx, second));
		EQUAL(-EINVAL, shim_ipc_close(ctx, second));
		meet();
	}
}

static void a_process_opens_its_own_ipc_handle(void)
{
	struct shim_context *owners[] = { ctx, allocator() };

	for (size_t i = 0; i < ARRAY_SIZE(owners); i++) {
		char *ptr = alloc_as(owners[i], variant, 4096, 0);
		struct shim_ipc_handle handle;
		void *opened;
		int fd;

		OK(shim_ipc_get(ctx, ptr + 7, 100, &handle, &fd));
		OK(shim_ipc_open(ctx, &handle, fd, &opened, NULL));
		close(fd);
		fill(opened, 100, 3);
		CHECK(holds(ptr + 7, 100, 3));
		if (owners[i] != ctx)
			OK(shim_ipc_close(ctx, opened));
		OK(shim_mem_free(owners[i], ptr));
		if (owners[i] == ctx) {
			CHECK(holds(opened, 100, 3));
			OK(shim_ipc_close(ctx, opened));
		}
	}
}

static void a_damaged_ipc_handle_stays_in_bounds(void)
{
	struct shim_ipc_handle handle;
	char *ptr = alloc(5000);
	int fd;

	OK(shim_ipc_get(ctx, ptr, 5000, &handle, &fd));
	tell(&handle, sizeof(handle), fd);
	close(fd);
	meet();
	OK(shim_mem_free(ctx, ptr));
}

static void a_damaged_ipc_handle_stays_in_bounds_peer(void)
{
	struct shim_ipc_handle handle;
	int fd = hear(&handle, sizeof(handle)), refused = 0;
	char byte;

	for (size_t at = 0; at < sizeof(handle.bytes); at++) {
		struct shim_ipc_handle damaged = handle;
		size_t len;
		void *ptr;

		damaged.bytes[at] ^= 0x40;
		if (shim_ipc_open(ctx, &damaged, fd, &ptr, &len)) {
			refused++;
			continue;
		}
		OK(shim_mem_copy(ctx, &byte, (char *)ptr + len - 1, 1));
		OK(shim_ipc_close(ctx, ptr));
	}
	CHECK(refused > 20);
	close(fd);
	meet();
}

const struct test_case memory_cases[] = {
	CASE(any_size_is_reported_as_asked, 0),
	CASE(impossible_allocations_are_refused, 0),
	CASE(only_the_start_of_an_allocation_frees_it, 0),
	CASE(the_programs_own_memory_is_identified, DEVICE),
	CASE(vendor_calls_can_be_forbidden, DEVICE),
	CASE(a_dmabuf_holds_the_range_at_its_offset, DMABUF),
	PAIR(an_ipc_handle_reaches_the_same_bytes, 0),
	CASE(a_process_opens_its_own_ipc_handle, 0),
	PAIR(a_damaged_ipc_handle_stays_in_bounds, FAKE),
	{ 0 },
};
