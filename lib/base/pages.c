// SPDX-License-Identifier: MIT
#include "base/pages.h"

#include <inttypes.h>
#include <sys/sysinfo.h>

#include "base/error.h"

/* A range may be this much untouched, or half of it, and still be pinned. */
#define ABSENT_MAX (512 * MIB)

int pages_check_density(const void *addr, size_t len)
{
	uint64_t limit = max_u64(ABSENT_MAX, len / 2), absent;
	struct sysinfo system;

	if (!sysinfo(&system))
		limit = min_u64(limit, (uint64_t)system.totalram *
					       system.mem_unit / 4);
	if (len <= limit)
		return 0;
	if (!pages_count_absent(addr, len, limit, &absent))
		return fail(EFAULT, "parts of the range are not mapped");
	if (absent > limit)
		return fail(ENOMEM,
			    "pinning would bring in over %" PRIu64
			    " untouched bytes",
			    limit);
	return 0;
}
