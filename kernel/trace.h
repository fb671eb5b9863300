/* SPDX-License-Identifier: GPL-2.0 */
/* Tracepoints. None may record a token, a cookie or metadata. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM hmem_shim

#if !defined(HSHIM_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define HSHIM_TRACE_H

#include <linux/tracepoint.h>

#include "private.h"

/* clang-format off */
TRACE_DEFINE_ENUM(HMEM_SHIM_ENTRY_GRANT);
TRACE_DEFINE_ENUM(HMEM_SHIM_ENTRY_IMPORT);
TRACE_DEFINE_ENUM(HMEM_SHIM_ENTRY_PASSIVE_IMPORT);
TRACE_DEFINE_ENUM(HMEM_SHIM_ENTRY_ADOPTION);

DECLARE_EVENT_CLASS(hmem_shim_handle,
	TP_PROTO(const struct hshim_handle *handle),
	TP_ARGS(handle),
	TP_STRUCT__entry(__field(u32, client)
			 __field(u32, type)
			 __field(u64, id)
			 __field(u64, buffer)
			 __field(u64, length)),
	TP_fast_assign(__entry->client = handle->client->index;
		       __entry->type = handle->type;
		       __entry->id = handle->id;
		       __entry->buffer = handle->grant->buffer_id;
		       __entry->length = handle->grant->length;),
	TP_printk("client=%u type=%s id=%llx buffer=%016llx length=%llu",
		  __entry->client,
		  __print_symbolic(__entry->type,
				   { HMEM_SHIM_ENTRY_GRANT, "grant" },
				   { HMEM_SHIM_ENTRY_IMPORT, "import" },
				   { HMEM_SHIM_ENTRY_PASSIVE_IMPORT, "passive" },
				   { HMEM_SHIM_ENTRY_ADOPTION, "adoption" }),
		  __entry->id, __entry->buffer, __entry->length)
);

DEFINE_EVENT(hmem_shim_handle, hmem_shim_create,
	     TP_PROTO(const struct hshim_handle *handle), TP_ARGS(handle));
DEFINE_EVENT(hmem_shim_handle, hmem_shim_release,
	     TP_PROTO(const struct hshim_handle *handle), TP_ARGS(handle));
DEFINE_EVENT(hmem_shim_handle, hmem_shim_abandon,
	     TP_PROTO(const struct hshim_handle *handle), TP_ARGS(handle));
DEFINE_EVENT(hmem_shim_handle, hmem_shim_notify,
	     TP_PROTO(const struct hshim_handle *handle), TP_ARGS(handle));

TRACE_EVENT(hmem_shim_revoke,
	TP_PROTO(const struct hshim_grant *grant, u64 id),
	TP_ARGS(grant, id),
	TP_STRUCT__entry(__field(u32, client)
			 __field(bool, enforced)
			 __field(u64, id)
			 __field(u64, buffer)),
	TP_fast_assign(__entry->client = grant->client->index;
		       __entry->enforced = grant->flags & HMEM_SHIM_EXPORT_ENFORCED;
		       __entry->id = id;
		       __entry->buffer = grant->buffer_id;),
	TP_printk("client=%u id=%llx buffer=%016llx enforced=%d",
		  __entry->client, __entry->id, __entry->buffer, __entry->enforced)
);

TRACE_EVENT(hmem_shim_copy,
	TP_PROTO(const struct hshim_grant *grant, bool write, u64 bytes, int error),
	TP_ARGS(grant, write, bytes, error),
	TP_STRUCT__entry(__field(u64, buffer)
			 __field(u64, bytes)
			 __field(int, error)
			 __field(bool, write)),
	TP_fast_assign(__entry->buffer = grant->buffer_id;
		       __entry->bytes = bytes;
		       __entry->error = error;
		       __entry->write = write;),
	TP_printk("buffer=%016llx write=%d bytes=%llu error=%d",
		  __entry->buffer, __entry->write, __entry->bytes, __entry->error)
);
/* clang-format on */

#endif /* HSHIM_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
