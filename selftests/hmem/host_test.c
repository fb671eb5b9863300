// SPDX-License-Identifier: GPL-2.0
/* Host memory, memfds, the registry, and bad arguments. */
#include <fcntl.h>
#include <shim/shim.h>
#include <sys/mman.h>

#include "common/allocations.h"
#include "common/process.h"
#include "common/syscalls.h"
#include "hmem/ops.h"

#include <kselftest_harness.h>

FIXTURE(host)
{
	struct shim_context *ctx;
	int fds_before, fds;
};

FIXTURE_SETUP(host)
{
	self->fds_before = test_fd_count(0);
	ASSERT_EQ(0, shim_context_open(NULL, &self->ctx));
	self->fds = test_fd_count(0);
}

FIXTURE_TEARDOWN(host)
{
	EXPECT_EQ(0, shim_context_close(self->ctx));
	EXPECT_EQ(self->fds_before, test_fd_count(0));
}

static int memfd_of(size_t size, unsigned int flags, int seals)
{
	int fd = memfd_create("test", flags);

	MUST(fd >= 0 && !ftruncate(fd, size));
	MUST(!seals || !fcntl(fd, F_ADD_SEALS, seals));
	return fd;
}

TEST_F(host, attach_refuses_a_file_that_could_raise_sigbus)
{
	struct hmem_backing backing = { .wire = { .kind = SHIM_MEM_HOST,
						  .size = MIB } };
	const int files[] = {
		memfd_of(MIB, MFD_ALLOW_SEALING, 0),
		memfd_of(MIB, MFD_ALLOW_SEALING, F_SEAL_GROW),
		memfd_of(MIB - 1, MFD_ALLOW_SEALING, F_SEAL_SHRINK),
		open("/proc/self/exe", O_RDONLY),
		open("/dev/zero", O_RDWR),
	};
	void *ptr = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		backing.fd = files[i];
		EXPECT_EQ(-EPROTO, hmem_attach(self->ctx, &backing, 1, MIB - 1,
					       SHIM_ACCESS_READ, NULL, &ptr));
		close(files[i]);
	}
	backing.fd = memfd_of(MIB, MFD_ALLOW_SEALING, F_SEAL_SHRINK);
	EXPECT_EQ(-EPROTO, hmem_attach(self->ctx, &backing, UINT64_MAX, 2,
				       SHIM_ACCESS_READ, NULL, &ptr));
	EXPECT_EQ(NULL, ptr);

	ASSERT_EQ(0, hmem_attach(self->ctx, &backing, 1, MIB - 1,
				 SHIM_ACCESS_READ, NULL, &ptr));
	close(backing.fd);
	EXPECT_EQ(self->fds, test_fd_count(0));
	EXPECT_EQ(0, ((char *)ptr)[MIB - 2]);
	EXPECT_EQ(-EACCES, shim_mem_copy(self->ctx, ptr, "x", 1));
	hmem_detach(self->ctx, ptr);
}

TEST_F(host, a_mapped_memfd_can_no_longer_shrink)
{
	int fd = memfd_of(5000, MFD_ALLOW_SEALING, 0),
	    unsealable = memfd_of(5000, 0, 0);
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	char byte = 0;
	void *ptr;

	EXPECT_EQ(-EINVAL, shim_mem_map_fd(self->ctx, unsealable, NULL, &ptr));
	EXPECT_NE(NULL, strstr(shim_last_error(), "MFD_ALLOW_SEALING"));
	EXPECT_EQ(-EBADF, shim_mem_map_fd(self->ctx, -1, NULL, &ptr));

	ASSERT_EQ(0, shim_mem_map_fd(self->ctx, fd, NULL, &ptr));
	EXPECT_EQ(-1, ftruncate(fd, 0));
	EXPECT_EQ(0, shim_mem_query(self->ctx, ptr, &info));
	EXPECT_EQ(5000, info.size);
	((char *)ptr)[4999] = 'x';
	EXPECT_EQ(0, shim_mem_free(self->ctx, ptr));
	EXPECT_EQ(1, pread(fd, &byte, 1, 4999));
	EXPECT_EQ('x', byte);
	close(fd);
	close(unsealable);
}

TEST_F(host, a_write_sealed_memfd_maps_read_only)
{
	int fd = memfd_of(100, MFD_ALLOW_SEALING, F_SEAL_FUTURE_WRITE);
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	void *ptr;

	ASSERT_EQ(0, shim_mem_map_fd(self->ctx, fd, NULL, &ptr));
	EXPECT_EQ(0, shim_mem_query(self->ctx, ptr, &info));
	EXPECT_TRUE(info.flags & SHIM_MEM_READ_ONLY);
	EXPECT_EQ(-EACCES,
		  shim_mem_begin_access(self->ctx, ptr, SHIM_ACCESS_WRITE, 0));
	EXPECT_EQ(0, shim_mem_free(self->ctx, ptr));
	close(fd);
}

TEST_F(host, a_backing_outlives_its_allocation)
{
	struct hmem_backing backing;
	struct shim_mem_info info;
	char byte = 0, *ptr;

	ASSERT_EQ(0, shim_mem_alloc(self->ctx, 1, NULL, (void **)&ptr));
	*ptr = 'x';
	ASSERT_EQ(0,
		  hmem_identify(self->ctx, ptr, 1, SHIM_MEM_AUTO, true, &info));
	ASSERT_EQ(0, hmem_get_backing(self->ctx, &info, &backing));
	EXPECT_EQ(self->fds + 1, test_fd_count(0));
	EXPECT_EQ(0, shim_mem_free(self->ctx, ptr));
	EXPECT_EQ(1, pread(backing.fd, &byte, 1, 0));
	EXPECT_EQ('x', byte);
	hmem_put_backing(self->ctx, &backing);
	EXPECT_EQ(-ESTALE, hmem_get_backing(self->ctx, &info, &backing));
}

TEST(a_refused_dmabuf_names_the_allocator_to_use)
{
	static char page[64 * KIB] __aligned(64 * KIB);
	struct shim_context *ctx;
	uint64_t offset;
	int fd;

	if (!access("/dev/hmem_shim", F_OK))
		SKIP(return, "this machine has the module");
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(-EOPNOTSUPP, shim_mem_get_dmabuf_fd(ctx, page, sizeof(page),
						      &fd, &offset));
	EXPECT_NE(NULL, strstr(shim_last_error(), "SHIM_MEM_DMABUF"));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_F(host, bad_options_are_refused)
{
	struct shim_mem_opts opts = { .struct_size = sizeof(opts), .kind = 99 };
	struct shim_support support = { .struct_size = sizeof(support) };
	void *ptr;

	EXPECT_EQ(-EINVAL, shim_mem_alloc(self->ctx, 1, &opts, &ptr));
	EXPECT_EQ(-EINVAL,
		  shim_mem_kind_support(self->ctx, SHIM_MEM_AUTO, &support));
	opts.kind = SHIM_MEM_HOST;
	opts.flags = SHIM_MEM_CPU_ACCESS;
	EXPECT_EQ(-EOPNOTSUPP, shim_mem_alloc(self->ctx, 1, &opts, &ptr));
	opts.flags = SHIM_MEM_VMM;
	EXPECT_EQ(-EOPNOTSUPP, shim_mem_alloc(self->ctx, 1, &opts, &ptr));
	EXPECT_EQ(-EINVAL, shim_mem_alloc(self->ctx, 1, NULL, NULL));
	EXPECT_EQ(-EINVAL, shim_mem_alloc(NULL, 1, NULL, &ptr));
	EXPECT_EQ(-EINVAL, shim_mem_begin_access(self->ctx, &ptr, 0, 0));
	EXPECT_EQ(-EOPNOTSUPP, shim_mem_end_access(self->ctx, &ptr, 4));
	EXPECT_EQ(0, shim_mem_free(self->ctx, NULL));
	EXPECT_EQ(NULL, shim_mem_kind_name(SHIM_MEM_ROCR + 1));
}

TEST_F(host, running_out_of_heap_leaks_nothing)
{
	void *ptr;
	int err;

	if (!test_fail_allocation(0))
		SKIP(return, "the sanitizer owns the allocator");
	for (unsigned long nth = 1;; nth++) {
		test_fail_allocation(nth);
		err = shim_mem_alloc(self->ctx, 100, NULL, &ptr);
		test_fail_allocation(0);
		if (!err) {
			EXPECT_GT(nth, 2);
			break;
		}
		ASSERT_EQ(-ENOMEM, err);
		ASSERT_EQ(self->fds, test_fd_count(0));
	}
	EXPECT_EQ(0, shim_mem_free(self->ctx, ptr));
}

static void use_inherited(int sock, void *ctx)
{
	void *ptr;

	(void)sock;
	MUST(shim_mem_alloc(ctx, 1, NULL, &ptr) == -ECHILD);
	MUST(shim_mem_copy(ctx, &ptr, "x", 1) == -ECHILD);
}

TEST_F(host, a_forked_child_is_refused)
{
	struct test_child child = test_child_start(use_inherited, self->ctx);

	EXPECT_EQ(0, test_child_wait(&child));
}

static void identify_ordinary(void *ctx)
{
	struct shim_mem_info info = { 0 };

	MUST(!hmem_identify(ctx, &info, sizeof(info), SHIM_MEM_AUTO, true,
			    &info));
	MUST(info.kind == SHIM_MEM_HOST && !info.base);
}

TEST_F(host, classifying_makes_no_system_call)
{
	void *ptr;

	ASSERT_EQ(0, shim_mem_alloc(self->ctx, 1, NULL, &ptr));
	EXPECT_TRUE(hmem_all_plain(self->ctx));
	EXPECT_EQ(0, test_count_syscalls(identify_ordinary, self->ctx));
	EXPECT_EQ(0, shim_mem_free(self->ctx, ptr));
}

TEST(ranges_are_found_among_a_hundred_thousand)
{
	static struct range ranges[100000];
	const size_t count = ARRAY_SIZE(ranges),
		     steps[] = { 1, 104729, count - 1 };
	struct range_tree tree = { 0 };
	struct range across = { 19, 2 };

	/* Ten bytes in each twenty, taken in rising, scattered and falling order. */
	for (size_t order = 0; order < ARRAY_SIZE(steps); order++) {
		size_t step = steps[order];

		for (size_t n = 0, i = 0; n < count;
		     n++, i = (i + step) % count) {
			ranges[i] = (struct range){ 20 * i + 20, 10 };
			ASSERT_EQ(&ranges[i], range_insert(&tree, &ranges[i]));
		}
		EXPECT_EQ(&ranges[0], range_insert(&tree, &across));
		EXPECT_EQ(&ranges[count - 1], range_find(&tree, 25, SIZE_MAX));
		for (size_t n = 0, i = 0; n < count;
		     n++, i = (i + 7919) % count) {
			ASSERT_EQ(&ranges[i],
				  range_find(&tree, 20 * i + 29, 1));
			ASSERT_EQ(NULL, range_find(&tree, 20 * i + 10, 10));
			range_remove(&tree, &ranges[i]);
			ASSERT_EQ(NULL, range_find(&tree, 20 * i + 10, 30));
		}
	}
	EXPECT_EQ(NULL, range_any(&tree));
	EXPECT_EQ(0, range_count(&tree));
}

TEST_HARNESS_MAIN
