// SPDX-License-Identifier: MIT
#include "proto/region.h"

#include <sched.h>

#include "base/sized.h"
#include "proto/offer.h"

#define REGIONS_MAX (1u << 20)

static struct shim_region *region_find(const struct hash_table *table,
				       uint64_t key)
{
	hash_for_each_possible(pos, table, hash_mix(key, 0)) {
		struct shim_region *region =
			container_of(pos, struct shim_region, by_key);

		if (region->key == key)
			return region;
	}
	return NULL;
}

/* A context's region cannot check the endpoints: other threads may use them. */
static bool key_is_taken(const struct shim_region *region)
{
	return region_find(&region->ctx->regions, region->key) ||
	       (region->proto &&
		region_find(&region->proto->regions, region->key));
}

static int choose_key(struct shim_region *region, uint32_t flags)
{
	int err;

	if (flags & SHIM_REGION_FIXED_KEY)
		return key_is_taken(region) ?
			       fail(EEXIST, "another region has this key") :
			       0;
	do {
		err = random_fill(&region->key, sizeof(region->key));
	} while (!err && key_is_taken(region));
	return err;
}

/* Needs ctx->regions_lock. */
static int publish(struct shim_region *region, uint32_t flags)
{
	struct proto *proto = region->proto;
	struct hash_table *table = proto ? &proto->regions :
					   &region->ctx->regions;
	int err;

	if ((proto ? proto->own_regions : table->count) == REGIONS_MAX)
		return fail(ENOSPC, "%s has at most %u regions",
			    proto ? "an endpoint" : "a context", REGIONS_MAX);
	err = choose_key(region, flags);
	if (err)
		return err;
	hash_insert(table, &region->by_key, hash_mix(region->key, 0));
	if (proto)
		proto->own_regions++;
	if (flags & SHIM_REGION_FIXED_KEY)
		offers_note_key_reuse(region->ctx);
	return 0;
}

/* Refuses now what every access would fail on, and settles kind and rights. */
static int check_memory(struct shim_context *ctx, bool vendor_calls, void *addr,
			size_t len, struct shim_region_opts *opts)
{
	const struct iovec iov = { addr, len };
	struct shim_mem_info mem;
	int err = iov_check(&iov, 1, &len) ?:
			  hmem_identify(ctx, addr, len, opts->kind,
					vendor_calls, &mem);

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
		err = flags_check(opts->flags,
				  SHIM_REGION_FIXED_KEY | SHIM_REGION_MAY_REMAP,
				  "flags");
	if (!err)
		err = flags_check(opts->access, ALL_ACCESS, "access");
	if (!err && opts->key && !(opts->flags & SHIM_REGION_FIXED_KEY))
		err = fail(EINVAL,
			   "a key is set, but SHIM_REGION_FIXED_KEY is not");
	if (!err && !range_fits(opts->first_offset, len, UINT64_MAX))
		err = fail(EINVAL, "the region's offsets overflow");
	return err;
}

int region_open(struct shim_context *ctx, struct proto *proto, void *buf,
		size_t len, const struct shim_region_opts *given,
		struct shim_region **out)
{
	struct shim_region_opts opts;
	struct shim_region *region;
	int err = read_opts(&opts, given, len);

	if (err)
		return err;
	/* No endpoint may have asked yet to notice a GPU library that loads. */
	if (!proto && opts.kind != SHIM_MEM_HOST)
		hmem_watch_loads(ctx);
	err = check_memory(ctx, !proto || proto->memory.vendor_calls, buf, len,
			   &opts);
	if (err)
		return err;

	region = malloc(sizeof(*region));
	if (!region)
		return fail_no_memory();
	*region = (struct shim_region){
		.ctx = ctx,
		.proto = proto,
		.key = opts.key,
		.addr = buf,
		.len = len,
		.first_offset = opts.first_offset,
		.access = opts.access ?: ALL_ACCESS,
		.kind = opts.kind,
		.may_remap = opts.flags & SHIM_REGION_MAY_REMAP,
		.user_data = opts.user_data,
	};
	list_init(&region->requests);
	list_init(&region->offers);
	list_init(&region->views);

	pthread_mutex_lock(&ctx->regions_lock);
	err = publish(region, opts.flags);
	pthread_mutex_unlock(&ctx->regions_lock);
	if (err)
		free(region);
	else
		*out = region;
	return err;
}

/* Returns the entry of a peer's list for @region, or NULL. */
static const struct list_region *list_use_of(const struct request *req,
					     const struct shim_region *region)
{
	const struct list_regions *regions = req->extra;

	for (uint32_t i = 0; region->last_list && i < regions->count; i++)
		if (regions->at[i].region == region)
			return &regions->at[i];
	return NULL;
}

/* Ends the lists that reach @region, and has it wait for them as for others. */
static void end_lists(struct shim_region *region)
{
	list_for_each_safe(pos, &region->proto->lists) {
		struct request *req = container_of(pos, struct request,
						   by_region);
		const struct list_region *use = list_use_of(req, region);

		if (!use)
			continue;
		list_move_tail(pos, &region->requests);
		request_end(req,
			    request_blame_segment(
				    req, use->segment,
				    fail(ENOKEY, "the region was closed")));
	}
}

static void close_offers(struct shim_region *region)
{
	struct shim_context *ctx = region->ctx;

	/* The key may lead to a region of the context from now on. */
	pthread_mutex_lock(&ctx->regions_lock);
	if (region_find(&ctx->regions, region->key))
		offers_note_key_reuse(ctx);
	pthread_mutex_unlock(&ctx->regions_lock);
	offers_close(region);
}

/* Frees an endpoint's own region, or a view that is unlinked. */
static void close_on_endpoint(struct shim_region *region, bool own)
{
	struct proto *proto = region->proto;

	proto->up->lock(proto);
	proto->own_regions -= own;
	hash_remove(&proto->regions, &region->by_key);
	if (!list_empty(&region->offers))
		close_offers(region);
	list_for_each_safe(pos, &region->requests)
		request_end(container_of(pos, struct request, by_region),
			    fail(ENOKEY, "the region was closed"));
	end_lists(region);
	/* Those that are left wait for a device copy, not for the peer. */
	while (!list_empty(&region->requests))
		if (!proto_step_requests(proto))
			sched_yield();
	proto->up->unlock(proto);
	free(region);
}

void region_close(struct shim_region *region)
{
	struct shim_context *ctx = region->ctx;

	if (region->proto) {
		close_on_endpoint(region, true);
		return;
	}
	pthread_mutex_lock(&ctx->regions_lock);
	hash_remove(&ctx->regions, &region->by_key);
	pthread_mutex_unlock(&ctx->regions_lock);

	/* No view can be added now, and this keeps their endpoints in place. */
	lock_acquire(&ctx->views_lock);
	list_for_each_safe(pos, &region->views)
		close_on_endpoint(container_of(pos, struct shim_region, views),
				  false);
	lock_release(&ctx->views_lock);
	free(region);
}

void regions_destroy(struct proto *proto)
{
	struct hash_table *table = &proto->regions;

	pthread_mutex_lock(&proto->memory.ctx->regions_lock);
	for (size_t i = 0; table->count && i <= table->mask; i++) {
		for (struct hash_node *pos = table->buckets[i]; pos;) {
			struct shim_region *view =
				container_of(pos, struct shim_region, by_key);

			pos = pos->next;
			list_del(&view->views);
			free(view);
		}
	}
	pthread_mutex_unlock(&proto->memory.ctx->regions_lock);
	hash_destroy(table);
}

/* Needs ctx->regions_lock. */
static int add_view(struct proto *proto, uint64_t key)
{
	struct shim_region *view,
		*region = region_find(&proto->memory.ctx->regions, key);

	if (!region || !(region->access & proto->context_access))
		return fail(ENOKEY, "the peer named a key that no region has");
	view = malloc(sizeof(*view));
	if (!view)
		return fail_no_memory();
	*view = *region;
	view->proto = proto;
	view->access &= proto->context_access;
	list_init(&view->requests);
	list_init(&view->offers);
	list_add_tail(&view->views, &region->views);
	hash_insert(&proto->regions, &view->by_key, hash_mix(key, 0));
	return 0;
}

static __noinline int find_new_view(struct proto *proto, uint64_t key,
				    struct shim_region **view)
{
	int err;

	pthread_mutex_lock(&proto->memory.ctx->regions_lock);
	err = add_view(proto, key);
	pthread_mutex_unlock(&proto->memory.ctx->regions_lock);
	*view = region_find(&proto->regions, key);
	return err;
}

int region_lookup(struct proto *proto, uint64_t key,
		  struct shim_region **region)
{
	*region = region_find(&proto->regions, key);
	return likely(*region) ? 0 : find_new_view(proto, key, region);
}

int region_append(struct request *req, struct shim_region *region,
		  uint64_t offset, uint64_t len)
{
	const uint64_t start = offset - region->first_offset;
	char *addr;

	if (req->buf.access & ~region->access)
		return fail(EACCES,
			    "the region does not allow what the peer asked");
	if (offset < region->first_offset ||
	    !range_fits(start, len, region->len))
		return fail(ERANGE, "the peer named bytes outside the region");

	addr = start ? region->addr + start : region->addr;
	if (!req->region) {
		req->region = region;
		req->user_data = region->user_data;
		req->user_buf = addr;
		/* This has every protocol wait in request_acquire(). */
		req->buf.needs_sync = req->proto->late_writes;
	}
	return buffer_append(&req->buf, &req->proto->memory, addr, len,
			     region->kind);
}

int region_enter(struct request *req, uint64_t len, uint32_t access)
{
	struct shim_region *region;
	int err = region_lookup(req->proto, req->envelope.tag, &region) ?:
			  buffer_reserve(&req->buf, &req->proto->memory, 1,
					 access);

	if (err)
		return err;
	list_add_tail(&req->by_region, &region->requests);
	return region_append(req, region, req->rts.region_offset, len);
}
