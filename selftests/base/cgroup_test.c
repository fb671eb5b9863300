// SPDX-License-Identifier: GPL-2.0
/* Allocating and pinning under a cgroup's memory limit. Needs root. */
#include <fcntl.h>
#include <kselftest_harness.h>
#include <sched.h>
#include <shim/shim.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "common/process.h"

#define TOP "/sys/fs/cgroup"
#define JOB TOP "/hmem_shim_job"
#define STEP JOB "/step"
#define LIMIT (64 * MIB)

static void put(const char *path, const char *text)
{
	const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	MUST(fd >= 0 && write(fd, text, strlen(text)) > 0 && !close(fd));
}

FIXTURE(limited)
{
	struct shim_context *ctx;
};

/* The limit is on the cgroup above ours, as under a batch system. */
FIXTURE_SETUP(limited)
{
	put(TOP "/cgroup.subtree_control", "+memory");
	ASSERT_TRUE(!mkdir(JOB, 0700) && !mkdir(STEP, 0700));
	put(JOB "/memory.max", "64M");
	put(STEP "/cgroup.procs", "0");
	ASSERT_EQ(0, shim_context_open(NULL, &self->ctx));
}

FIXTURE_TEARDOWN(limited)
{
	put(TOP "/cgroup.procs", "0");
	EXPECT_TRUE(!rmdir(STEP) && !rmdir(JOB));
}

static void *map_private(size_t size, int flags)
{
	void *ptr = mmap(NULL, size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	MUST(ptr != MAP_FAILED);
	return ptr;
}

static size_t resident(void *ptr, size_t size)
{
	unsigned char pages[LIMIT / 4096] = {};
	size_t count = 0;

	MUST(!mincore(ptr, size, pages));
	for (size_t i = 0; i < sizeof(pages); i++)
		count += pages[i] & 1;
	return count * getpagesize();
}

TEST_F(limited, more_than_the_limit_is_refused)
{
	void *ptr;

	ASSERT_EQ(-ENOMEM, shim_mem_alloc(self->ctx, LIMIT + 1, NULL, &ptr));
	EXPECT_NE(NULL, strstr(shim_last_error(), "limited to 67108864"));
	EXPECT_NE(NULL, strstr(shim_last_error(), "raise"));
}

TEST_F(limited, pages_come_in_advance_only_with_room_to_spare)
{
	void *ptr;

	ASSERT_EQ(0, shim_mem_alloc(self->ctx, 8 * MIB, NULL, &ptr));
	EXPECT_LT(0, resident(ptr, 8 * MIB));
	ASSERT_EQ(0, shim_mem_alloc(self->ctx, LIMIT, NULL, &ptr));
	EXPECT_EQ(0, resident(ptr, LIMIT));
}

TEST_F(limited, many_untouched_allocations_leave_the_program_room)
{
	void *ptr;

	for (int i = 0; i < 100; i++)
		ASSERT_EQ(0, shim_mem_alloc(self->ctx, 2 * MIB, NULL, &ptr));
	map_private(LIMIT / 8, MAP_POPULATE);
}

TEST_F(limited, a_dmabuf_must_fit_what_is_left)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = SHIM_MEM_DMABUF };
	void *ptr;

	map_private(40 * MIB, MAP_POPULATE);
	EXPECT_EQ(-ENOMEM, shim_mem_alloc(self->ctx, 32 * MIB, &opts, &ptr));
	EXPECT_EQ(0, shim_mem_alloc(self->ctx, 4 * MIB, &opts, &ptr));
}

TEST_F(limited, a_pin_needs_room_only_for_untouched_pages)
{
	const size_t size = 40 * MIB;
	void *touched = map_private(size, MAP_POPULATE);
	void *untouched = map_private(size, 0), *allocated;
	struct shim_export *exp;
	uint64_t offset;
	int fd;

	ASSERT_EQ(0, shim_mem_alloc(self->ctx, size, NULL, &allocated));
	EXPECT_EQ(-ENOMEM, shim_mem_get_dmabuf_fd(self->ctx, allocated, size,
						  &fd, &offset));
	EXPECT_EQ(-ENOMEM,
		  shim_export_mem(self->ctx, untouched, size, NULL, &exp));
	EXPECT_EQ(0, shim_export_mem(self->ctx, touched, size, NULL, &exp));
}

static void hide_cgroups_and_proc(void)
{
	MUST(!unshare(CLONE_NEWNS));
	MUST(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST(!mount("none", TOP, "tmpfs", 0, NULL));
	MUST(!mount("none", "/proc", "tmpfs", 0, NULL));
}

/* A controller cannot be in both versions at once, so these are plain files. */
TEST(v1_in_a_container_whose_cgroup_is_full_of_page_cache)
{
	hide_cgroups_and_proc();
	MUST(!mkdir("/proc/self", 0700) && !mkdir(TOP "/memory", 0700));
	put("/proc/self/cgroup", "5:pids:/\n4:memory:/docker/abc\n0::/\n");
	put(TOP "/memory/memory.limit_in_bytes", "9223372036854771712\n");
	EXPECT_EQ(UINT64_MAX, cgroup_memory().limit);

	put(TOP "/memory/memory.limit_in_bytes", "1000\n");
	put(TOP "/memory/memory.usage_in_bytes", "990\n");
	put(TOP "/memory/memory.stat",
	    "cache 700\ninactive_file 1\ntotal_inactive_file 600\n");
	EXPECT_EQ(1000, cgroup_memory().limit);
	EXPECT_EQ(610, cgroup_memory().headroom);
}

TEST(without_proc_the_top_cgroup_counts)
{
	hide_cgroups_and_proc();
	put(TOP "/memory.max", "max\n");
	EXPECT_EQ(UINT64_MAX, cgroup_memory().headroom);
	put(TOP "/memory.max", "1000\n");
	put(TOP "/memory.current", "1200\n");
	EXPECT_EQ(0, cgroup_memory().headroom);
}

TEST_HARNESS_MAIN
