// SPDX-License-Identifier: MIT
/* The module's list of holders. */
#include <shim/list.h>
#include <string.h>

#include "base/module.h"
#include "share/share.h"

#define ENTRIES_AT_ONCE 64

_Static_assert(SHIM_BUFFER_PAGES == (int)HMEM_SHIM_KIND_PAGES &&
		       SHIM_HOLDER_ADOPTION == (int)HMEM_SHIM_ENTRY_ADOPTION &&
		       SHIM_STATE_EXPORTER_GONE ==
			       HMEM_SHIM_STATE_EXPORTER_GONE,
	       "these are passed on as the module numbers them");

/* Every exporter has a table, which is none of the user's buffers. */
static bool is_table(const struct hmem_shim_entry *entry)
{
	return entry->kind == HMEM_SHIM_KIND_MEMFD &&
	       entry->rights == HMEM_SHIM_READ &&
	       (entry->buffer_size == sizeof(struct table_page) ||
		entry->buffer_size == offsetof(struct table_page, points));
}

static struct shim_process process_of(const struct hmem_shim_process *from)
{
	struct shim_process process = { .pid = from->pid, .uid = from->uid };

	memcpy(process.name, from->comm, sizeof(process.name) - 1);
	return process;
}

static struct shim_holder holder_of(const struct hmem_shim_entry *entry)
{
	struct shim_holder holder = {
		.struct_size = sizeof(holder),
		.role = entry->type,
		.buffer_id = entry->buffer_id,
		.buffer_size = entry->buffer_size,
		.buffer_age_ms = entry->buffer_age_ms,
		.inode = entry->inode,
		.offset = entry->offset,
		.len = entry->length,
		.age_ms = entry->age_ms,
		.buffer_type = entry->kind,
		.access = entry->rights,
		.state = entry->state,
		.process = process_of(&entry->owner),
		.exporter = process_of(&entry->exporter),
	};

	if (entry->flags & HMEM_SHIM_EXPORT_ENFORCED)
		holder.export_flags |= SHIM_EXPORT_ENFORCED;
	if (entry->flags & HMEM_SHIM_EXPORT_SINGLE_USE)
		holder.export_flags |= SHIM_EXPORT_SINGLE_USE;
	return holder;
}

int shim_list_holders(struct shim_context *ctx,
		      int (*visit)(const struct shim_holder *holder, void *arg),
		      void *arg)
{
	struct hmem_shim_entry entries[ENTRIES_AT_ONCE];
	struct hmem_shim_list list = {
		.size = sizeof(list),
		.entries = (uintptr_t)entries,
		.entry_size = sizeof(entries[0]),
		.capacity = ARRAY_SIZE(entries),
	};
	int err = visit ? context_check(ctx) :
			  fail(EINVAL, "the callback is NULL");

	while (!err) {
		err = module_call(ctx, HMEM_SHIM_LIST, &list);
		if (err)
			return module_fail(ctx, err, "list the buffers");
		for (uint32_t i = 0; i < list.out_count && !err; i++) {
			struct shim_holder holder = holder_of(&entries[i]);

			if (!is_table(&entries[i]))
				err = visit(&holder, arg);
		}
		list.cursor = list.out_cursor;
		if (!list.cursor)
			break;
	}
	return err;
}
