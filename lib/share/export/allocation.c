// SPDX-License-Identifier: MIT
/*
 * The allocations that have exports. A driver may free one without a word, so
 * they are kept by address: a new one that overlaps shows that it is gone.
 */
#include <search.h>
#include <stdlib.h>

#include "base/log.h"
#include "share/export/export.h"

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
	const struct shim_mem_info *a = left, *b = right;

	if ((uintptr_t)a->base + (a->size ?: 1) <= (uintptr_t)b->base)
		return -1;
	return (uintptr_t)b->base + (b->size ?: 1) <= (uintptr_t)a->base;
}

static struct allocation *find_overlap(struct share *share,
				       const struct shim_mem_info *info)
{
	void **node = tfind(info, &share->allocations, compare);

	return node ? container_of(*node, struct allocation, info) : NULL;
}

static struct allocation *joined_at(struct list *link)
{
	return container_of(link, struct allocation, joined_link);
}

static bool is_same(const struct shim_mem_info *a,
		    const struct shim_mem_info *b)
{
	return a->id == b->id && a->kind == b->kind && a->base == b->base &&
	       a->size == b->size;
}

struct allocation *allocation_find(struct share *share,
				   const struct shim_mem_info *info)
{
	struct allocation *found;

	if (hmem_is_joined(info))
		list_for_each(link, &share->joined)
			if (is_same(&joined_at(link)->info, info))
				return joined_at(link);
	found = find_overlap(share, info);
	return found && is_same(&found->info, info) ? found : NULL;
}

static void unlink_allocation(struct share *share,
			      struct allocation *allocation)
{
	if (hmem_is_joined(&allocation->info))
		list_del(&allocation->joined_link);
	else
		tdelete(&allocation->info, &share->allocations, compare);
}

void allocation_put(struct share *share, struct allocation *allocation)
{
	if (!allocation || --allocation->refs)
		return;
	if (!allocation->freed)
		unlink_allocation(share, allocation);
	free(allocation);
}

static void end_exports(struct share *share, struct allocation *allocation)
{
	unlink_allocation(share, allocation);
	allocation->freed = true;
	allocation->refs++;
	list_for_each_safe(link, &allocation->exports) {
		struct shim_export *exp = container_of(link, struct shim_export,
						       allocation_link);
		const bool enforced = exp->description.flags &
				      SHIM_EXPORT_ENFORCED;

		/*
		 * An enforced grant that was only released could not be revoked.
		 * A free cannot be refused, so if a sandbox blocks this, the
		 * grant is kept for shim_export_revoke() to try again.
		 */
		if (enforced && export_revoke_grant(exp))
			log_line(&share->ctx->settings, LOG_ERROR,
				 "freed memory is still shared: %s",
				 shim_last_error());
		if (exp->cached)
			export_destroy(exp);
		else
			export_end(exp, enforced);
	}
	allocation_put(share, allocation);
}

int allocation_get(struct share *share, const struct shim_mem_info *info,
		   struct allocation **out)
{
	struct allocation *allocation = allocation_find(share, info);

	if (!allocation) {
		while (!hmem_is_joined(info) &&
		       (allocation = find_overlap(share, info)))
			end_exports(share, allocation);

		allocation = calloc(1, sizeof(*allocation));
		if (!allocation)
			return fail_no_memory();
		allocation->info = *info;
		list_init(&allocation->exports);
		if (hmem_is_joined(info)) {
			list_add(&allocation->joined_link, &share->joined);
		} else if (!tsearch(&allocation->info, &share->allocations,
				    compare)) {
			free(allocation);
			return fail_no_memory();
		}
	}
	allocation->refs++;
	*out = allocation;
	return 0;
}

void allocation_freed(struct share *share, const struct shim_mem_info *info)
{
	struct allocation *allocation = find_overlap(share, info);

	list_for_each_safe(link, &share->joined)
		if (!compare(&joined_at(link)->info, info))
			end_exports(share, joined_at(link));
	if (allocation && is_same(&allocation->info, info))
		end_exports(share, allocation);
}
