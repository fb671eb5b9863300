// SPDX-License-Identifier: MIT
/*
 * Only memory with an allocation id is cached, whole or in blocks, and ids never
 * repeat: so no entry can stand for other pages than it was made for. Ordinary
 * memory may be unmapped unseen, and is registered for one operation at a time,
 * or for as long as it is a region.
 *
 * Each registration has device addresses that no other ever had. A late write
 * is thus refused even if the driver has issued its key again.
 */
#include "path/verbs/memory.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/cgroup.h"
#include "base/clock.h"
#include "base/pages.h"
#include "base/sysfile.h"
#include "hmem/hmem.h"

#define PIECE_MIN (64 * KIB)
#define PIECES_PER_LIMIT 16
/* Device addresses keep their place in a huge page, which drivers exploit. */
#define HUGE_PAGE (2 * MIB)
#define SWEEP_NS (200 * NS_PER_MS)
#define UNUSED_NS (10 * NS_PER_S)
/* A whole allocation evicts no entry that was used since. */
#define RECENT_NS NS_PER_S
/* Below this, copying ordinary memory costs less than registering it. */
#define REGISTER_MIN (128 * KIB)
/* Even on demand, the kernel's tables take 16 bytes for each page. */
#define ODP_SPARSE_MAX (UINT64_C(64) << 30)

uint64_t verbs_memlock_limit(void)
{
	struct __user_cap_header_struct header = {
		.version = _LINUX_CAPABILITY_VERSION_3,
	};
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = {};
	char map[128];
	struct rlimit limit;

	/* The capability counts only in the first user namespace. */
	if (!syscall(SYS_capget, &header, caps) &&
	    caps[0].effective & CAP_TO_MASK(CAP_IPC_LOCK) &&
	    strstr(sysfile_read("/proc/self/uid_map", map, sizeof(map)),
		   "4294967295"))
		return UINT64_MAX;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur == RLIM_INFINITY)
		return UINT64_MAX;
	return limit.rlim_cur;
}

int verbs_memlock_refusal(size_t needed)
{
	const uint64_t limit = verbs_memlock_limit();
	const uint64_t needed_kib = align_up(needed, getpagesize()) / KIB;
	char status[4096];
	const char *field = strstr(sysfile_read("/proc/self/status", status,
						sizeof(status)),
				   "VmPin:");
	const uint64_t pinned_kib =
		field ? strtoull(field + strlen("VmPin:"), NULL, 10) : 0;

	if (limit == UINT64_MAX)
		return fail(ENOMEM, "no memory to lock %" PRIu64 " KiB",
			    needed_kib);
	return fail(ENOMEM,
		    "the memlock limit is %" PRIu64 " KiB, but %" PRIu64
		    " KiB are needed; raise it with ulimit -l",
		    limit / KIB, pinned_kib + needed_kib);
}

int verbs_memory_init(struct verbs_memory *memory, struct verbs_device *device)
{
	memory->device = device;
	memory->limit = verbs_memlock_limit();
	memory->piece = VERBS_PIECE_MAX;
	while (memory->piece > memory->limit / PIECES_PER_LIMIT)
		memory->piece /= 2;
	if (memory->piece < PIECE_MIN)
		memory->piece = 0;
	memory->has_dmabuf = true;
	/* Before Linux 5.13, a fork could move pinned pages to the child. */
	memory->survives_fork = device->ibv.is_fork_initialized() !=
				IBV_FORK_DISABLED;
	list_init(&memory->idle_blocks);
	list_init(&memory->idle_chunks);
	return hash_init(&memory->cache);
}

static void unlink_from_chunk(struct verbs_registration *r)
{
	void **pos = &r->chunk->registration;

	while (*pos != r)
		pos = &((struct verbs_registration *)*pos)->next_of_chunk;
	*pos = r->next_of_chunk;
}

static void drop(struct verbs_registration *r)
{
	struct verbs_memory *memory = r->memory;

	memory->device->ibv.dereg_mr(r->mr);
	memory->pinned -= r->pinned;
	if (r->chunk)
		unlink_from_chunk(r);
	if (r->cached)
		hash_remove(&memory->cache, &r->by_block);
	list_del(&r->idle);
	free(r);
}

static void deregister_chunk(void *first)
{
	for (struct verbs_registration *r = first, *next; r; r = next) {
		next = r->next_of_chunk;
		drop(r);
	}
}

static bool drop_oldest(struct list *idle)
{
	if (list_empty(idle))
		return false;
	drop(container_of(list_pop(idle), struct verbs_registration, idle));
	return true;
}

bool verbs_memory_evict(struct verbs_memory *memory)
{
	return drop_oldest(&memory->idle_blocks) ||
	       drop_oldest(&memory->idle_chunks);
}

void verbs_memory_destroy(struct verbs_memory *memory)
{
	while (memory->device && verbs_memory_evict(memory))
		;
	hash_destroy(&memory->cache);
}

static bool was_freed(const struct verbs_registration *r)
{
	struct shim_mem_info now;

	return hmem_identify(r->memory->device->host->ctx, r->base, r->len,
			     r->kind, true, &now) ||
	       now.kind != r->kind || now.id != r->id;
}

/* Some drivers announce no free, so the only way to learn of all is to look. */
void verbs_memory_sweep(struct verbs_memory *memory, uint64_t now)
{
	if (now - memory->swept_at < SWEEP_NS)
		return;
	memory->swept_at = now;
	list_for_each_safe(pos, &memory->idle_blocks) {
		struct verbs_registration *r =
			container_of(pos, struct verbs_registration, idle);

		if (now > r->used_at + UNUSED_NS || was_freed(r))
			drop(r);
	}
}

static uint64_t fresh_iova(const struct verbs_registration *r, uint64_t like)
{
	const uint64_t iova = align_up(r->memory->last_iova + 1, HUGE_PAGE) +
			      like % HUGE_PAGE;

	r->memory->last_iova = iova + r->len;
	return iova;
}

static int refuse_for_now(const struct verbs_memory *memory)
{
	return fail(ENOBUFS,
		    "other requests have used up the memlock limit of %" PRIu64
		    " KiB; raise it with ulimit -l",
		    memory->limit / KIB);
}

/* Payload takes half the limit, and leaves the rest for the rings. */
static int register_host(struct verbs_registration *r, unsigned int access)
{
	struct verbs_memory *memory = r->memory;
	const struct verbs_device *device = memory->device;
	const bool on_demand = access & IBV_ACCESS_ON_DEMAND;

	r->pinned = on_demand ? 0 : r->len;
	if (r->pinned > memory->limit / 2)
		return verbs_memlock_refusal(2 * r->len);
	while (memory->pinned + r->pinned > memory->limit / 2)
		if (!verbs_memory_evict(memory))
			return refuse_for_now(memory);

	r->iova = on_demand && !device->odp_takes_iova ?
			  (uintptr_t)r->base :
			  fresh_iova(r, (uintptr_t)r->base);
	do {
		r->mr = device->ibv.reg_mr_iova2(r->pd, r->base, r->len,
						 r->iova, access);
	} while (!r->mr && errno == ENOMEM && verbs_memory_evict(memory));

	if (!r->mr)
		return errno == ENOMEM ?
			       verbs_memlock_refusal(r->len) :
			       fail_errno("the NIC cannot register the buffer");
	memory->pinned += r->pinned;
	return 0;
}

static int refuse_dmabuf(void)
{
	return fail(EOPNOTSUPP, "the NIC cannot register dma-bufs");
}

static int register_dmabuf(struct verbs_registration *r, unsigned int access)
{
	struct verbs_memory *memory = r->memory;
	const struct verbs_device *device = memory->device;
	uint64_t offset;
	int fd, error;
	int err = shim_mem_get_dmabuf_fd(device->host->ctx, r->base, r->len,
					 &fd, &offset);

	if (err)
		return err;
	r->iova = fresh_iova(r, offset);
	do {
		r->mr = device->ibv.reg_dmabuf_mr(r->pd, offset, r->len,
						  r->iova, fd, (int)access);
		error = errno;
	} while (!r->mr && error == ENOMEM &&
		 drop_oldest(&memory->idle_blocks));
	/* The kernel has its own reference. */
	shim_mem_put_dmabuf_fd(device->host->ctx, fd);

	if (r->mr)
		return 0;
	if (error != EOPNOTSUPP && error != EPROTONOSUPPORT)
		return fail(EIO, "the NIC cannot register this dma-buf: %s",
			    error_name(error));
	memory->has_dmabuf = false;
	return refuse_dmabuf();
}

static int register_new(struct verbs_memory *memory, struct ibv_pd *pd,
			const struct shim_mem_info *mem, char *base, size_t len,
			unsigned int access, struct verbs_registration **out)
{
	struct verbs_registration *r = malloc(sizeof(*r));
	int err;

	if (!r)
		return fail_no_memory();
	*r = (struct verbs_registration){
		.memory = memory,
		.pd = pd,
		.base = base,
		.len = len,
		.kind = mem->kind,
		.id = mem->id,
	};
	list_init(&r->idle);
	err = r->kind == SHIM_MEM_HOST ? register_host(r, access) :
					 register_dmabuf(r, access);
	if (err)
		free(r);
	else
		*out = r;
	return err;
}

static bool takes_windows(const struct verbs_memory *memory,
			  const struct shim_mem_info *mem)
{
	return memory->device->has_windows && mem->kind == SHIM_MEM_HOST;
}

/* No remote access: peers get that from a memory window. */
static unsigned int lasting_access(const struct verbs_memory *memory,
				   const struct shim_mem_info *mem)
{
	if (mem->flags & SHIM_MEM_READ_ONLY)
		return 0;
	return IBV_ACCESS_LOCAL_WRITE |
	       (takes_windows(memory, mem) ? IBV_ACCESS_MW_BIND : 0);
}

static int get_chunk(struct verbs_memory *memory,
		     const struct shim_mem_info *mem, struct hmem_chunk *chunk,
		     struct verbs_registration **out)
{
	int err;

	for (*out = chunk->registration; *out; *out = (*out)->next_of_chunk)
		if ((*out)->memory == memory)
			return 0;
	err = register_new(memory, memory->device->pd, mem, chunk->bytes,
			   chunk->size, lasting_access(memory, mem), out);
	if (err)
		return err;
	(*out)->chunk = chunk;
	(*out)->next_of_chunk = chunk->registration;
	chunk->registration = *out;
	chunk->deregister = deregister_chunk;
	return 0;
}

static struct verbs_registration *cache_find(const struct verbs_memory *memory,
					     const struct shim_mem_info *mem,
					     const char *base, size_t len)
{
	hash_for_each_possible(pos, &memory->cache,
			       hash_mix(mem->id, (uintptr_t)base)) {
		struct verbs_registration *r =
			container_of(pos, struct verbs_registration, by_block);

		if (r->id == mem->id && r->kind == mem->kind &&
		    r->base == base && r->len == len)
			return r;
	}
	return NULL;
}

static int cache_add(struct verbs_memory *memory,
		     const struct shim_mem_info *mem, char *base, size_t len,
		     struct verbs_registration **out)
{
	int err;

	if (memory->cache.count == VERBS_CACHE_ENTRIES &&
	    !drop_oldest(&memory->idle_blocks))
		return fail(ENOBUFS, "all %d cached registrations are in use",
			    VERBS_CACHE_ENTRIES);
	err = register_new(memory, memory->device->pd, mem, base, len,
			   lasting_access(memory, mem), out);
	if (err)
		return err;
	(*out)->cached = true;
	hash_insert(&memory->cache, &(*out)->by_block,
		    hash_mix(mem->id, (uintptr_t)base));
	return 0;
}

static int get_block(struct verbs_memory *memory,
		     const struct shim_mem_info *mem, struct rdma_range *range,
		     struct verbs_registration **out)
{
	const size_t start = align_down(range->addr - (char *)mem->base,
					memory->piece);
	const size_t len = min_u64(mem->size - start, memory->piece);
	char *base = (char *)mem->base + start;

	range->len = min_u64(range->len, base + len - range->addr);
	*out = cache_find(memory, mem, base, len);
	return *out ? 0 : cache_add(memory, mem, base, len, out);
}

static int check_pin(const void *addr, size_t len)
{
	return pages_check_density(addr, len) ?: cgroup_check_pin(addr, len);
}

static bool oldest_is_stale(const struct list *idle)
{
	return !list_empty(idle) &&
	       list_first_entry(idle, struct verbs_registration, idle)->used_at +
			       RECENT_NS <
		       clock_coarse_ns();
}

/* A list may visit its allocations in turn, so they must not evict each other. */
static int get_allocation(struct verbs_memory *memory,
			  const struct shim_mem_info *mem,
			  struct verbs_registration **out)
{
	const size_t pinned = mem->kind == SHIM_MEM_HOST ? mem->size : 0;

	*out = cache_find(memory, mem, mem->base, mem->size);
	if (*out)
		return 0;
	while (memory->cache.count == VERBS_CACHE_ENTRIES ||
	       memory->pinned + pinned > memory->limit / 2) {
		if (!oldest_is_stale(&memory->idle_blocks))
			return fail(
				ENOSPC,
				"the list's allocations do not all fit the cache of registrations");
		drop_oldest(&memory->idle_blocks);
	}
	return check_pin(mem->base, pinned) ?:
		       cache_add(memory, mem, mem->base, mem->size, out);
}

static int describe(const struct verbs_memory *memory,
		    const struct rdma_range *range, struct shim_mem_info *mem)
{
	int err;

	if (range->chunk) {
		*mem = (struct shim_mem_info){ .kind = SHIM_MEM_HOST };
		return 0;
	}
	*mem = *range->mem;
	if (mem->kind != SHIM_MEM_HOST)
		return memory->has_dmabuf ? 0 : refuse_dmabuf();

	/* Host memory was taken as plain, with no look at its allocation. */
	err = hmem_identify(memory->device->host->ctx, range->addr, range->len,
			    SHIM_MEM_HOST, false, mem);
	if (!err && !mem->id && !memory->survives_fork)
		return fail(
			EOPNOTSUPP,
			"this kernel's fork() is not safe for registered memory; use shim_mem_alloc()");
	return err;
}

static int hold(struct verbs_registration *r)
{
	r->users++;
	list_del_init(&r->idle);
	return 0;
}

int verbs_memory_get(struct verbs_memory *memory, struct rdma_range *range,
		     bool exposing, struct verbs_registration **out)
{
	const unsigned int writable = IBV_ACCESS_LOCAL_WRITE |
				      IBV_ACCESS_REMOTE_WRITE;
	struct shim_mem_info mem;
	bool may_last;
	int err;

	range->len = min_u64(range->len, memory->piece);
	err = describe(memory, range, &mem);
	if (err)
		return err;
	/* Exposures wait for peers, so they must leave room for our writes. */
	if (exposing && mem.kind == SHIM_MEM_HOST &&
	    memory->exposed + range->len > memory->limit / 4)
		return refuse_for_now(memory);

	may_last = !exposing || takes_windows(memory, &mem);
	if (may_last && range->chunk)
		err = get_chunk(memory, &mem, range->chunk, out);
	else if (may_last && mem.id)
		err = get_block(memory, &mem, range, out);
	else
		err = register_new(memory, memory->device->pd, &mem,
				   range->addr, range->len,
				   exposing ? writable : 0, out);
	return err ?: hold(*out);
}

int verbs_memory_get_local(struct verbs_memory *memory,
			   struct rdma_range *range, bool writable,
			   bool scattered, struct verbs_registration **out)
{
	struct shim_mem_info mem;
	int err = describe(memory, range, &mem);

	if (err)
		return err;
	if (range->chunk)
		return get_chunk(memory, &mem, range->chunk, out) ?: hold(*out);
	if (mem.id && scattered)
		return get_allocation(memory, &mem, out) ?: hold(*out);
	if (mem.id)
		return get_block(memory, &mem, range, out) ?: hold(*out);
	if (range->len < REGISTER_MIN)
		return -EMSGSIZE;

	range->len = min_u64(range->len, memory->piece);
	return register_new(memory, memory->device->pd, &mem, range->addr, range->len, writable ? IBV_ACCESS_LOCAL_WRITE : 0, out) ?:
		       hold(*out);
}

int verbs_memory_get_region(struct verbs_memory *memory, struct ibv_pd *pd,
			    const struct rdma_range *range, uint32_t access,
			    bool may_remap, struct verbs_registration **out)
{
	unsigned int flags = 0;
	struct shim_mem_info mem;
	int err = describe(memory, range, &mem);

	if (err)
		return err;
	if (access & SHIM_ACCESS_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & SHIM_ACCESS_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	if (mem.kind == SHIM_MEM_HOST) {
		/* The program may replace the pages of its ordinary memory. */
		if (!mem.id && memory->device->has_odp)
			flags |= IBV_ACCESS_ON_DEMAND;
		else if (!mem.id && may_remap)
			return fail(
				EOPNOTSUPP,
				"the region may be remapped, and the NIC has no on-demand paging");
		if (!(flags & IBV_ACCESS_ON_DEMAND) ||
		    range->len > ODP_SPARSE_MAX)
			err = check_pin(range->addr, range->len);
	}
	if (!err)
		err = register_new(memory, pd, &mem, range->addr, range->len,
				   flags, out);
	return err ?: hold(*out);
}

void verbs_memory_put(struct verbs_registration *r)
{
	struct verbs_memory *memory = r->memory;

	if (--r->users)
		return;
	if (!verbs_registration_lasts(r)) {
		drop(r);
		return;
	}
	r->used_at = clock_coarse_ns();
	list_add_tail(&r->idle,
		      r->chunk ? &memory->idle_chunks : &memory->idle_blocks);
}
