// SPDX-License-Identifier: MIT
/*
 * Finding how far ordinary memory reaches around a pointer.
 *
 * A driver tells only of its own memory. But the addresses of that are either no
 * mapping of the CPU's, or one without access, or one of a device's file. So a
 * mapping that is none of these and has one ordinary byte has only such bytes.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "hmem/ops.h"

/* What each way takes, counted in questions to a driver. */
#define QUERY_COST 16
#define SCAN_COST 2048
#define NAME_LEN 256

/* struct procmap_query and PROCMAP_QUERY, of Linux 6.11. */
struct map_query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_READABLE 0x1

struct mapping {
	uint64_t start;
	uint64_t end;
	bool readable;
	char name[NAME_LEN];
};

static int query(int fd, uintptr_t address, struct mapping *map)
{
	struct map_query ask = {
		.size = sizeof(ask),
		.address = address,
		.name_size = sizeof(map->name),
		.name = (uintptr_t)map->name,
	};

	if (ioctl(fd, MAP_QUERY, &ask))
		return -errno;
	map->start = ask.start;
	map->end = ask.end;
	map->readable = ask.flags & MAP_READABLE;
	return 0;
}

/* Returns whether the line's mapping ends after @address. */
static bool parse(const char *line, uintptr_t address, struct mapping *map)
{
	char *at;

	map->start = strtoull(line, &at, 16);
	map->end = strtoull(at + !!*at, &at, 16);
	if (map->end <= address)
		return false;
	map->readable = *at && at[1] == 'r';
	snprintf(map->name, sizeof(map->name), "%s", strchrnul(at, '/'));
	return true;
}

static int scan(int fd, uintptr_t address, struct mapping *map)
{
	char text[2 * PATH_MAX], *line, *end;
	size_t kept = 0;
	off_t offset = 0;
	ssize_t got;

	while ((got = pread(fd, text + kept, sizeof(text) - kept, offset)) >
	       0) {
		offset += got;
		kept += got;
		for (line = text;
		     (end = memchr(line, '\n', text + kept - line));
		     line = end + 1) {
			*end = '\0';
			if (parse(line, address, map))
				return map->start <= address ? 0 : -ENOENT;
		}
		kept -= line - text;
		memmove(text, line, kept);
	}
	return -ENOENT;
}

static bool spend(uint32_t *budget, uint32_t cost)
{
	if (*budget < cost)
		return false;
	*budget -= cost;
	return true;
}

static int find_mapping(struct hmem *hmem, uintptr_t address, uint32_t *budget,
			struct mapping *map)
{
	int err = -ENOENT;

	pthread_mutex_lock(&hmem->maps_lock);
	if (hmem->maps_fd < 0)
		hmem->maps_fd =
			fd_new(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
	if (hmem->maps_fd >= 0)
		err = query(hmem->maps_fd, address, map);
	if (err == -ENOTTY && spend(budget, SCAN_COST))
		err = scan(hmem->maps_fd, address, map);
	pthread_mutex_unlock(&hmem->maps_lock);
	if (err)
		*budget = 0;
	return err;
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Shared anonymous memory goes by the name of /dev/zero. */
static bool is_device_file(const char *name)
{
	return starts_with(name, "/dev/") && !starts_with(name, "/dev/shm/") &&
	       !starts_with(name, "/dev/zero") &&
	       !starts_with(name, "/dev/hugepages/");
}

struct iovec hmem_ordinary_span(struct shim_context *ctx, const void *ptr,
				uint32_t *budget)
{
	struct hmem *hmem = ctx->hmem;
	struct mapping map = { 0 };
	bool registered;

	if (!hmem->active || !spend(budget, QUERY_COST) ||
	    find_mapping(hmem, (uintptr_t)ptr, budget, &map) || !map.readable ||
	    is_device_file(map.name))
		return (struct iovec){};

	/* The kernel joins neighbouring mappings of one file. */
	pthread_rwlock_rdlock(&hmem->registry_lock);
	registered = range_find(&hmem->regions, map.start, map.end - map.start);
	pthread_rwlock_unlock(&hmem->registry_lock);
	return (struct iovec){ (void *)(uintptr_t)map.start,
			       registered ? 0 : map.end - map.start };
}
