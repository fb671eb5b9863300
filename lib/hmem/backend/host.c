// SPDX-License-Identifier: MIT
/* Host memory. The library's own is a sealed memfd. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/cgroup.h"
#include "base/memfd.h"
#include "base/module.h"
#include "hmem/file.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* A larger allocation may well be sparse. */
#define HUGE_PAGES_MAX (1024 * MIB)
/* Others in the cgroup may be allocating too, so look again this often. */
#define RECHECK_BYTES (16 * MIB)

static int host_describe(struct hmem_backend *backend, char *text, size_t size)
{
	int fd = memfd_new("shim", 0);

	(void)backend;
	if (fd < 0)
		return fd;
	fd_close(fd);
	snprintf(text, size, "sealed memfds");
	return 0;
}

/* Pages that are allocated ahead of use leave a quarter of the limit free. */
static bool cgroup_can_spare(size_t size)
{
	const struct cgroup_memory memory = cgroup_memory();

	return size + memory.limit / 4 <= memory.headroom;
}

/*
 * On most machines, shared memory gets huge pages only on request. They save
 * every process that maps it 511 of 512 faults. The kernel collapses a range
 * into a huge page only if one of its small pages is present.
 */
static void use_huge_pages(char *base, size_t size)
{
	struct sysinfo machine;

	if (size < HUGE_PAGE_SIZE || size > HUGE_PAGES_MAX ||
	    sysinfo(&machine) ||
	    size > (uint64_t)machine.freeram * machine.mem_unit / 2)
		return;
	for (size_t at = 0; size - at >= HUGE_PAGE_SIZE; at += HUGE_PAGE_SIZE) {
		if (at % RECHECK_BYTES == 0 && !cgroup_can_spare(size - at))
			return;
		base[at] = 0;
		if (madvise(base + at, HUGE_PAGE_SIZE, MADV_COLLAPSE) &&
		    errno != EAGAIN)
			return;
	}
}

static int host_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	size_t size = region->info.size;
	int err;

	(void)backend;
	if (region->info.device)
		return fail(ENODEV, "host memory has no device %u; pass 0",
			    region->info.device);
	err = hmem_size_check(size, false);
	if (err)
		return err;
	/* udmabuf takes only whole pages. */
	region->fd = memfd_new("shim", hmem_padded(size));
	if (region->fd < 0)
		return region->fd;
	err = hmem_file_map(region, region->fd, 0);
	if (!err)
		use_huge_pages(region->info.base, size);
	return err;
}

static int pin_ordinary(struct shim_context *ctx, const struct hmem_span *span)
{
	if (!module_present(ctx))
		return fail(
			EOPNOTSUPP,
			"ordinary memory has no dma-buf without the hmem_shim module; load it, or use shim_mem_alloc() with SHIM_MEM_DMABUF");
	if (((uintptr_t)span->ptr | span->len) % hmem_page_size())
		return fail(
			EINVAL,
			"a dma-buf of ordinary memory would expose its neighbours; align the address and the length to %zu bytes",
			hmem_page_size());
	return module_pin_dmabuf(ctx, span->ptr, span->len);
}

static int host_get_dmabuf(struct hmem_backend *backend,
			   const struct hmem_span *span, uint64_t *offset)
{
	struct shim_context *ctx = backend->hmem->ctx;
	const char *first;
	size_t len;
	int err, fd;

	*offset = (uintptr_t)span->ptr % hmem_page_size();
	err = cgroup_check_pin(span->ptr, span->len);
	if (err)
		return err;
	if (!span->region || span->region->fd < 0)
		return pin_ordinary(ctx, span);

	/* udmabuf comes first, since it takes none of the memlock limit. */
	first = (const char *)span->ptr - *offset;
	len = hmem_padded(*offset + span->len);
	fd = hmem_udmabuf(span->region->fd, first - (char *)span->info.base,
			  len);
	if (fd >= 0 || fd == -EMFILE)
		return fd;
	if (module_present(ctx))
		return module_pin_dmabuf(ctx, first, len);
	if (fd == -ENOENT)
		return fail(
			EOPNOTSUPP,
			"host memory has no dma-buf without " UDMABUF_PATH
			" or the hmem_shim module; load either, or allocate with SHIM_MEM_DMABUF");
	return fd;
}

const struct hmem_ops hmem_host_ops = {
	.describe = host_describe,
	.alloc = host_alloc,
	.release = hmem_file_release,
	.attach = hmem_file_attach,
	.get_dmabuf = host_get_dmabuf,
};
