// SPDX-License-Identifier: MIT
#include "proto/region.h"

#include <sched.h>

#include "base/sized.h"

#define REGIONS_MAX (1u << 20)

static struct shim_region *region_find(struct proto *proto, uint64_t key)
{
	hash_for_each_possible(pos, &proto->regions, hash_mix(key, 0)) {
		struct shim_region *region =
			container_of(pos, struct shim_region, by_key);

		if (region->key == key)
			return region;
	}
	return NULL;
}

static int choose_key(struct proto *proto, struct shim_region_opts *opts)
{
	int err = 0;

	if (opts->flags & SHIM_REGION_FIXED_KEY)
		return region_find(proto, opts->key) ?
			       fail(EEXIST, "another region has this key") :
			       0;
	do {
		err = random_fill(&opts->key, sizeof(opts->key));
	} while (!err && region_find(proto, opts->key));
	return err;
}

/* Refuses now what every access would fail on, and settles kind and rights. */
static int check_memory(struct proto *proto, void *addr, size_t len,
			struct shim_region_opts *opts)
{
	const struct iovec iov = { addr, len };
	struct shim_mem_info mem;
	int err = iov_check(&iov, 1, &len) ?:
			  hmem_identify(proto->memory.ctx, addr, len,
					opts->kind, proto->memory.vendor_calls,
					&mem);

	if (err)
		return err;
	opts->kind = mem.kind;
	if (!(mem.flags & SHIM_MEM_READ_ONLY))
		return 0;
	if (opts->access & SHIM_ACCESS_WRITE)
		return fail(EACCES, "the memory is mapped read-only");
	opts->access = SHIM_ACCESS_READ;
	return 0;
}

static int read_opts(struct shim_region_opts *opts,
		     const struct shim_region_opts *given, size_t len)
{
	int err = sized_read(opts, sizeof(*opts), given);

	if (!err)
		err = flags_check(opts->flags, SHIM_REGION_FIXED_KEY, "flags");
	if (!err)
		err = flags_check(opts->access, ALL_ACCESS, "access");
	if (!err && opts->key && !(opts->flags & SHIM_REGION_FIXED_KEY))
		err = fail(EINVAL,
			   "a key is set, but SHIM_REGION_FIXED_KEY is not");
	if (!err && !range_fits(opts->first_offset, len, UINT64_MAX))
		err = fail(EINVAL, "the region's offsets overflow");
	return err;
}

int region_open(struct proto *proto, void *buf, size_t len,
		const struct shim_region_opts *given, struct shim_region **out)
{
	struct shim_region_opts opts;
	struct shim_region *region;
	int err = read_opts(&opts, given, len);

	if (!err && proto->regions.count == REGIONS_MAX)
		err = fail(ENOSPC, "an endpoint has at most %u regions",
			   REGIONS_MAX);
	if (!err)
		err = check_memory(proto, buf, len, &opts) ?:
			      choose_key(proto, &opts);
	if (err)
		return err;

	region = malloc(sizeof(*region));
	if (!region)
		return fail_no_memory();
	*region = (struct shim_region){
		.proto = proto,
		.key = opts.key,
		.addr = buf,
		.len = len,
		.first_offset = opts.first_offset,
		.access = opts.access ?: ALL_ACCESS,
		.kind = opts.kind,
		.user_data = opts.user_data,
	};
	list_init(&region->requests);
	hash_insert(&proto->regions, &region->by_key, hash_mix(opts.key, 0));
	*out = region;
	return 0;
}

void region_close(struct shim_region *region)
{
	struct proto *proto = region->proto;

	hash_remove(&proto->regions, &region->by_key);
	list_for_each_safe(pos, &region->requests)
		request_end(container_of(pos, struct request, by_region),
			    fail(ENOKEY, "the region was closed"));
	/* Those that are left wait for a device copy, not for the peer. */
	while (!list_empty(&region->requests))
		if (!proto_step_requests(proto))
			sched_yield();
	free(region);
}

int region_enter(struct request *req, uint64_t len, uint32_t access)
{
	struct shim_region *region = region_find(req->proto, req->envelope.tag);
	const uint64_t offset = req->rts.region_offset;
	struct iovec iov;

	if (!region)
		return fail(ENOKEY, "the peer named a key that no region has");
	if (access & ~region->access)
		return fail(EACCES,
			    "the region does not allow what the peer asked");
	if (offset < region->first_offset ||
	    !range_fits(offset - region->first_offset, len, region->len))
		return fail(ERANGE, "the peer named bytes outside the region");

	iov.iov_base = len ? region->addr + (offset - region->first_offset) :
			     region->addr;
	iov.iov_len = len;
	req->region = region;
	req->user_data = region->user_data;
	req->user_buf = iov.iov_base;
	list_add_tail(&req->by_region, &region->requests);
	return buffer_init(&req->buf, &req->proto->memory, &iov, 1,
			   region->kind, access);
}
