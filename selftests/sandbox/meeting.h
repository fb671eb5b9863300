/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One box exports a buffer and listens. The other imports it, writes to it, and
 * sends a large message, which comes back.
 */
#ifndef SELFTESTS_SANDBOX_MEETING_H
#define SELFTESTS_SANDBOX_MEETING_H

#include <shim/shim.h>

#include "sandbox/mix.h"

bool gives(struct mix mix, struct promise route, struct promise path);
/* Also checks whether the message took a direct copy. */
bool is_as_promised(struct mix mix);

/* Two alike, but for their users. */
#define BOTH(...) \
	((struct mix){ { __VA_ARGS__ }, { __VA_ARGS__, .other_uid = true } })
#define BY(which) ((struct promise){ .way = (which) })
#define SAYS(...) ((struct promise){ .says = { __VA_ARGS__ } })

#endif
