/* SPDX-License-Identifier: GPL-2.0 */
/* The frozen layout. Compiled for both 32- and 64-bit callers. */
#ifndef SELFTESTS_KERNEL_LAYOUT_H
#define SELFTESTS_KERNEL_LAYOUT_H

/* With no holes, the sizes below leave no field room to move unnoticed. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include <hmem_shim.h>
#pragma GCC diagnostic pop

#define FROZEN(name, bytes, field, offset)                                 \
	_Static_assert(sizeof(struct hmem_shim_##name) == (bytes) &&       \
			       __builtin_offsetof(struct hmem_shim_##name, \
						  field) == (offset),      \
		       "struct hmem_shim_" #name " has changed")

FROZEN(info, 72, out_abi_version, 8);
FROZEN(export, 120, out_token, 64);
FROZEN(import, 104, out_id, 48);
FROZEN(adopt, 48, out_id, 16);
FROZEN(release, 16, id, 8);
FROZEN(batch, 32, out_done, 28);
FROZEN(revoke, 16, id, 8);
FROZEN(grant_state, 48, out_holders, 32);
FROZEN(status, 8, pin_epoch, 0);
FROZEN(revalidate, 16, id, 8);
FROZEN(get_fd, 24, out_fd, 16);
FROZEN(segment, 24, length, 16);
FROZEN(copy, 40, out_copied, 32);
FROZEN(get_fence, 24, out_fd, 20);
FROZEN(add_fence, 24, fd, 20);
FROZEN(pin_dmabuf, 32, out_fd, 28);
FROZEN(process, 24, comm, 8);
FROZEN(entry, 128, owner, 80);
FROZEN(list, 48, out_cursor, 32);
FROZEN(shutdown, 8, flags, 4);
FROZEN(event, 48, cookie, 16);

_Static_assert(HMEM_SHIM_INFO == 0xd740 && HMEM_SHIM_SHUTDOWN == 0xd74f,
	       "ioctls have moved");

#endif
