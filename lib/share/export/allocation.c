// SPDX-License-Identifier: MIT
/*
 * The allocations that have exports. hmem reports when one is freed, or when a
 * new one has taken its addresses, and its exports then end.
 */
#include <stdlib.h>

#include "base/log.h"
#include "share/export/export.h"

static uint64_t hash_of(const struct shim_mem_info *info)
{
	return hash_mix(info->id, (uintptr_t)info->base);
}

struct allocation *allocation_find(struct share *share,
				   const struct shim_mem_info *info)
{
	hash_for_each_possible(node, &share->allocations, hash_of(info)) {
		struct allocation *found = container_of(node, struct allocation,
							node);

		if (hmem_same_allocation(&found->info, info))
			return found;
	}
	return NULL;
}

int allocation_get(struct share *share, const struct shim_mem_info *info,
		   struct allocation **out)
{
	struct allocation *allocation = allocation_find(share, info);

	if (!allocation) {
		allocation = calloc(1, sizeof(*allocation));
		if (!allocation)
			return fail_no_memory();
		allocation->info = *info;
		list_init(&allocation->exports);
		list_init(&allocation->joined_link);
		if (hmem_is_joined(info))
			list_add(&allocation->joined_link, &share->joined);
		hash_insert(&share->allocations, &allocation->node,
			    hash_of(info));
	}
	allocation->refs++;
	*out = allocation;
	return 0;
}

static void unlink_allocation(struct share *share,
			      struct allocation *allocation)
{
	hash_remove(&share->allocations, &allocation->node);
	list_del(&allocation->joined_link);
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

static bool overlap(const struct shim_mem_info *a,
		    const struct shim_mem_info *b)
{
	return (uintptr_t)a->base < (uintptr_t)b->base + b->size &&
	       (uintptr_t)b->base < (uintptr_t)a->base + a->size;
}

void allocation_freed(struct share *share, const struct shim_mem_info *info)
{
	struct allocation *allocation;

	list_for_each_safe(link, &share->joined) {
		allocation = container_of(link, struct allocation, joined_link);
		if (overlap(&allocation->info, info))
			end_exports(share, allocation);
	}
	allocation = allocation_find(share, info);
	if (allocation)
		end_exports(share, allocation);
}
