// SPDX-License-Identifier: MIT
#include "base/cgroup.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/pages.h"
#include "base/sysfile.h"

/* v1 says "no limit" with a number near 2^63. */
#define UNLIMITED (UINT64_C(1) << 62)
/* For a smaller allocation, reading the limits would be most of the cost. */
#define CHECKED_MIN (2 * MIB)

static const struct hierarchy {
	/* What precedes the path in /proc/self/cgroup. */
	const char *prefix;
	const char *mount, *limit, *usage, *idle_cache;
} hierarchies[] = {
	{ ":memory:/", "/sys/fs/cgroup/memory", "memory.limit_in_bytes",
	  "memory.usage_in_bytes", "\ntotal_inactive_file " },
	{ "0::/", "/sys/fs/cgroup", "memory.max", "memory.current",
	  "\ninactive_file " },
};

/* The number after @key in a file of @dir, or @otherwise. */
static uint64_t read_number(const char *dir, const char *file, const char *key,
			    uint64_t otherwise)
{
	char path[PATH_MAX + 32], text[2048], *end;
	const char *found;
	uint64_t number;

	snprintf(path, sizeof(path), "%s/%s", dir, file);
	found = strstr(sysfile_read(path, text, sizeof(text)), key);
	if (!found)
		return otherwise;
	found += strlen(key);
	number = strtoull(found, &end, 10);
	return end == found ? otherwise : number;
}

static void add_level(struct cgroup_memory *memory,
		      const struct hierarchy *hierarchy, const char *dir)
{
	const uint64_t limit = read_number(dir, hierarchy->limit, "",
					   UNLIMITED);
	uint64_t used;

	if (limit >= UNLIMITED)
		return;
	used = read_number(dir, hierarchy->usage, "", 0);
	/* The statistics are slow to read, and matter only once usage is high. */
	if (used > limit / 8)
		used -= min_u64(used, read_number(dir, "memory.stat",
						  hierarchy->idle_cache, 0));
	memory->limit = min_u64(memory->limit, limit);
	memory->headroom = min_u64(memory->headroom,
				   limit - min_u64(used, limit));
}

/*
 * A container may have its own cgroup mounted at the top. The folders of the
 * path are then missing, and the walk up finds the limit all the same.
 */
static void add_levels(struct cgroup_memory *memory,
		       const struct hierarchy *hierarchy, const char *path)
{
	const size_t top = strlen(hierarchy->mount);
	int len = (int)strcspn(path, "\n");
	char dir[PATH_MAX];

	snprintf(dir, sizeof(dir), "%s%s%.*s", hierarchy->mount, len ? "/" : "",
		 len, path);
	for (;;) {
		add_level(memory, hierarchy, dir);
		if (!dir[top])
			return;
		*strrchr(dir, '/') = '\0';
	}
}

struct cgroup_memory cgroup_memory(void)
{
	struct cgroup_memory memory = { UINT64_MAX, UINT64_MAX };
	char text[4096];

	sysfile_read("/proc/self/cgroup", text, sizeof(text));
	for (size_t i = 0; i < ARRAY_SIZE(hierarchies); i++) {
		const char *prefix = hierarchies[i].prefix;
		const char *line = strstr(text, prefix);

		/* Without /proc, only the root of each hierarchy is known. */
		if (line || !*text)
			add_levels(&memory, &hierarchies[i],
				   line ? line + strlen(prefix) : "");
		if (line)
			break;
	}
	return memory;
}

int cgroup_check(uint64_t size, bool at_once)
{
	struct cgroup_memory memory;

	if (size < CHECKED_MIN)
		return 0;
	memory = cgroup_memory();
	if (size <= (at_once ? memory.headroom : memory.limit))
		return 0;
	return fail(
		ENOMEM,
		"cannot have %" PRIu64
		" more bytes: this process's cgroup is limited to %" PRIu64
		", of which %" PRIu64
		" are free; ask for less, or raise the job's or container's memory limit",
		size, memory.limit, memory.headroom);
}

int cgroup_check_pin(const void *ptr, size_t len)
{
	uint64_t absent;

	/* If the range is not mapped, pinning says what is wrong. */
	if (len < CHECKED_MIN || len <= cgroup_memory().headroom ||
	    !pages_count_absent(ptr, len, UINT64_MAX, &absent))
		return 0;
	return cgroup_check(absent, true);
}
