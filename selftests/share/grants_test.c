// SPDX-License-Identifier: GPL-2.0
/* What only the module can guarantee or count. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/syscalls.h"

#include "module.h"

#define PARAMETERS "/sys/module/hmem_shim/parameters/"

/* Writes until that faults, and then tries again when told. */
static void scribble(int sock, void *window)
{
	while (!faults(window, true))
		;
	test_await(sock);
	MUST(faults(window, false) && faults((char *)window + PAGE, true));
}

static void map_fork_and_scribble(int sock, void *handle)
{
	struct shim_context *ctx = open_context(0);
	struct shim_import *imp = must_import(ctx, handle), *with_fd = NULL;
	char *window = shim_import_ptr(imp), byte;
	struct test_child child;

	MUST(matches(window, 2 * PAGE, 1));
	MUST(!shim_import_open(ctx, handle,
			       IMPORT_OPTS(.flags = SHIM_IMPORT_FD), &with_fd));
	child = test_child_start(scribble, window);
	test_notify(sock);
	scribble(sock, window);
	MUST(!test_child_wait(&child));

	MUST(shim_import_read(imp, 0, &byte, 1) == -EKEYREVOKED);
	MUST(shim_import_write(imp, 0, &byte, 1) == -EKEYREVOKED);
	MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, import_info(with_fd).fd,
		  0) == MAP_FAILED);
	MUST(try_import(ctx, handle) == -ESTALE);
	MUST(next_event(ctx, PATIENCE_MS).type == SHIM_EVENT_REVOKED);
}

TEST_F(module, revoking_shuts_out_a_forked_or_stopped_importer)
{
	for (int round = 0; round < 4; round++) {
		bool stopped = round & 1, allocated = round & 2;
		char *ptr = allocated ? alloc_filled(self->ours, SHIM_MEM_HOST,
						     2 * PAGE, 1) :
					aligned_alloc(PAGE, 2 * PAGE);
		struct test_child importer;
		struct shim_export *exp;

		fill(ptr, 2 * PAGE, 1);
		exp = must_export(self->ours, ptr, 2 * PAGE,
				  EXPORT_OPTS(.flags = SHIM_EXPORT_ENFORCED));
		EXPECT_EQ(SHIM_ROUTE_MODULE, export_info(exp).routes);
		importer = test_child_start(map_fork_and_scribble,
					    (void *)shim_export_handle(exp));
		ASSERT_TRUE(test_await(importer.sock));
		while (__atomic_load_n(ptr, __ATOMIC_SEQ_CST))
			usleep(1000);
		if (stopped)
			test_child_stop(&importer);

		EXPECT_EQ(0, shim_export_revoke(exp));
		fill(ptr, 2 * PAGE, 2);
		test_child_resume(&importer);
		EXPECT_EQ(0, test_child_wait(&importer));
		EXPECT_TRUE(matches(ptr, 2 * PAGE, 2));
		EXPECT_EQ(0, export_info(exp).routes);
		EXPECT_EQ(0, shim_export_revoke(exp));
		shim_export_release(exp);
		if (allocated)
			shim_mem_free(self->ours, ptr);
		else
			free(ptr);
	}
}

TEST_F(module, an_enforced_dmabuf_is_only_copied_and_only_in_range)
{
	char *ptr = alloc_filled(self->ours, SHIM_MEM_DMABUF, 2 * PAGE, 1),
	     copy[8];
	struct shim_export *exp =
		must_export(self->ours, ptr + PAGE - 4, 8,
			    EXPORT_OPTS(.flags = SHIM_EXPORT_ENFORCED,
					.access = SHIM_ACCESS_READ));
	const struct shim_handle *handle = shim_export_handle(exp);
	struct shim_import *imp;

	EXPECT_EQ(8, export_info(exp).exposed_len);
	EXPECT_EQ(SHIM_ACCESS_READ, export_info(exp).access);
	EXPECT_EQ(-EMEDIUMTYPE,
		  shim_import_open(self->theirs, handle,
				   IMPORT_OPTS(.flags = SHIM_IMPORT_FD), &imp));
	imp = must_import(self->theirs, handle);
	EXPECT_EQ(NULL, shim_import_ptr(imp));
	EXPECT_EQ(SHIM_EXPORT_ENFORCED, import_info(imp).export_flags);
	EXPECT_EQ(0, shim_import_read(imp, 0, copy, 8));
	EXPECT_EQ(0, memcmp(copy, ptr + PAGE - 4, 8));
	EXPECT_EQ(-ERANGE, shim_import_read(imp, 1, copy, 8));
	EXPECT_EQ(-EACCES, shim_import_write(imp, 0, copy, 8));

	/* Freeing takes an enforced export back, as nothing could afterwards. */
	EXPECT_EQ(0, shim_mem_free(self->ours, ptr));
	EXPECT_EQ(-EKEYREVOKED, shim_import_read(imp, 0, copy, 8));
	EXPECT_EQ(self->dmabufs, test_dmabuf_await_count(self->dmabufs));
	shim_import_release(imp);
	shim_export_release(exp);
}

static void export_until_killed(int sock, void *ptr)
{
	struct shim_export *exp =
		must_export(open_context(0), ptr, PAGE,
			    EXPORT_OPTS(.flags = SHIM_EXPORT_ENFORCED |
						 SHIM_EXPORT_AUTO_REVOKE));

	test_send(sock, shim_export_handle(exp), SHIM_HANDLE_SIZE);
	test_await(sock);
}

TEST_F(module, an_export_can_be_revoked_by_its_own_death)
{
	char *ptr = memset(aligned_alloc(PAGE, PAGE), 1, PAGE), byte;
	struct test_child exporter = test_child_start(export_until_killed, ptr);
	struct shim_handle handle;
	struct shim_import *imp;

	ASSERT_TRUE(test_recv(exporter.sock, &handle, sizeof(handle)));
	imp = must_import(self->theirs, &handle);
	EXPECT_FALSE(faults(shim_import_ptr(imp), false));
	test_child_kill(&exporter);

	next_event(self->theirs, PATIENCE_MS);
	EXPECT_TRUE(faults(shim_import_ptr(imp), false));
	EXPECT_EQ(-EKEYREVOKED, shim_import_read(imp, 0, &byte, 1));
	shim_import_release(imp);
	free(ptr);
}

struct confined_free {
	struct shim_context *ctx;
	struct shim_export *exp;
	void *ptr;
};

static void *free_without_ioctls(void *arg)
{
	const struct confined_free *what = arg;

	test_deny_syscall(SYS_ioctl, EPERM);
	MUST(shim_export_revoke(what->exp) == -EPERM);
	MUST(!shim_mem_free(what->ctx, what->ptr));
	MUST(shim_export_revoke(what->exp) == -EPERM);
	return NULL;
}

TEST_F(module, a_revocation_that_a_sandbox_blocked_is_never_reported_as_done)
{
	struct confined_free what = { .ctx = self->ours };
	struct shim_import *imp;
	pthread_t thread;

	what.ptr = alloc_filled(self->ours, SHIM_MEM_HOST, PAGE, 1);
	what.exp = must_export(self->ours, what.ptr, PAGE,
			       EXPORT_OPTS(.flags = SHIM_EXPORT_ENFORCED));
	imp = must_import(self->theirs, shim_export_handle(what.exp));
	ASSERT_EQ(0, pthread_create(&thread, NULL, free_without_ioctls, &what));
	pthread_join(thread, NULL);
	EXPECT_FALSE(faults(shim_import_ptr(imp), false));

	EXPECT_EQ(0, shim_export_revoke(what.exp));
	EXPECT_TRUE(faults(shim_import_ptr(imp), false));
	shim_import_release(imp);
	shim_export_release(what.exp);
}

TEST_F(module, a_single_use_handle_works_once)
{
	void *ptr = alloc_filled(self->ours, SHIM_MEM_HOST, PAGE, 1);
	struct shim_export *exp =
		must_export(self->ours, ptr, PAGE,
			    EXPORT_OPTS(.flags = SHIM_EXPORT_SINGLE_USE |
						 SHIM_EXPORT_NOTIFY_IDLE,
					.access = SHIM_ACCESS_READ));
	const struct shim_handle *handle = shim_export_handle(exp);
	struct shim_import *imp;

	EXPECT_EQ(-EACCES,
		  shim_import_open(self->theirs, handle,
				   IMPORT_OPTS(.access = READ_WRITE), &imp));
	imp = must_import(self->theirs, handle);
	EXPECT_EQ(-ESTALE, try_import(self->theirs, handle));
	EXPECT_EQ(-ESTALE, try_import(self->ours, handle));
	EXPECT_TRUE(matches(shim_import_ptr(imp), PAGE, 1));
	shim_import_release(imp);
	EXPECT_EQ(-ESTALE, try_import(self->theirs, handle));
	EXPECT_EQ(1, next_event(self->ours, PATIENCE_MS).done);
	shim_export_release(exp);
	shim_mem_free(self->ours, ptr);
}

TEST_F(module, a_handle_for_one_uid_works_for_no_other)
{
	void *ptr = alloc_filled(self->ours, SHIM_MEM_HOST, PAGE, 1);
	struct shim_export *exp =
		must_export(self->ours, ptr, PAGE,
			    EXPORT_OPTS(.flags = SHIM_EXPORT_ONE_UID,
					.uid = TEST_UID));

	EXPECT_EQ(-EPERM, try_import(self->theirs, shim_export_handle(exp)));
	EXPECT_TRUE(error_says("another uid"));
	self->theirs = reopen_as(self->theirs, TEST_UID);
	EXPECT_EQ(0, count_holders(self->theirs, getpid(), SHIM_HOLDER_EXPORT));
	EXPECT_EQ(0, try_import(self->theirs, shim_export_handle(exp)));
	shim_export_release(exp);
	shim_mem_free(self->ours, ptr);
}

static int find_adoption(const struct shim_holder *holder, void *found)
{
	if (holder->role != SHIM_HOLDER_ADOPTION ||
	    (pid_t)holder->process.pid != getpid())
		return 0;
	*(struct shim_holder *)found = *holder;
	return 1;
}

TEST_F(module, holders_by_every_route_are_counted_and_listed)
{
	int fd = test_dmabuf_create(TEST_DMABUF_ANY, PAGE, O_RDWR);
	struct shim_context *ctxs[] = { open_context(SHIM_ROUTE_MODULE),
					open_context(SHIM_ROUTE_PIDFD),
					open_context(SHIM_ROUTE_SOCKET) };
	struct shim_holder holder;
	struct shim_export *exp;
	struct stat status;

	ASSERT_EQ(0, fstat(fd, &status));
	ASSERT_EQ(0, shim_export_fd(self->ours, fd, 0, 0, NULL, &exp));
	close(fd);
	for (size_t i = 0; i < ARRAY_SIZE(ctxs); i++)
		EXPECT_EQ(0, try_import(ctxs[i], shim_export_handle(exp)));
	EXPECT_EQ(3, export_info(exp).holders);
	EXPECT_EQ(2, export_info(exp).adopters);
	EXPECT_EQ(4, count_holders(self->ours, getpid(), 0));

	ASSERT_EQ(1, shim_list_holders(self->ours, find_adoption, &holder));
	EXPECT_EQ(SHIM_BUFFER_DMABUF, holder.buffer_type);
	EXPECT_EQ(PAGE, holder.buffer_size);
	EXPECT_EQ(status.st_ino, holder.inode);
	EXPECT_EQ((uint32_t)getpid(), holder.exporter.pid);
	EXPECT_STREQ("grants_test", holder.process.name);

	for (size_t i = 0; i < ARRAY_SIZE(ctxs); i++)
		EXPECT_EQ(0, shim_context_close(ctxs[i]));
	EXPECT_EQ(1, count_holders(self->ours, getpid(), 0));
	shim_export_release(exp);
}

TEST_F(module, a_full_quota_is_named_or_passed_by)
{
	const struct shim_export_opts *module_only =
		EXPORT_OPTS(.routes = SHIM_ROUTE_MODULE);
	struct shim_export *exps[3] = {};
	long grants, imports;
	void *ptr, *unsealed;
	int err;

	/* The table takes one grant. */
	grants = swap_setting(PARAMETERS "max_grants", 2);
	imports = swap_setting(PARAMETERS "max_imports", 0);
	self->ours = reopen_as(self->ours, TEST_UID);
	ptr = alloc_filled(self->ours, SHIM_MEM_HOST, PAGE, 1);
	EXPECT_EQ(0, shim_export_mem(self->ours, ptr, PAGE, module_only,
				     &exps[0]));
	EXPECT_EQ(-EDQUOT, try_import(self->ours, shim_export_handle(exps[0])));
	EXPECT_TRUE(error_says("max_imports (0)"));
	EXPECT_EQ(-EDQUOT, shim_export_mem(self->ours, ptr, PAGE, module_only,
					   &exps[1]));
	EXPECT_TRUE(error_says("max_grants (2)"));
	/* Had this left a seal, the allocation could not be exported as below. */
	unsealed = alloc_filled(self->ours, SHIM_MEM_HOST, PAGE, 1);
	EXPECT_EQ(-EDQUOT,
		  shim_export_mem(self->ours, unsealed, PAGE,
				  EXPORT_OPTS(.routes = SHIM_ROUTE_MODULE,
					      .access = SHIM_ACCESS_READ),
				  &exps[1]));
	EXPECT_EQ(0,
		  shim_export_mem(self->ours, unsealed, PAGE, NULL, &exps[1]));
	err = shim_export_mem(self->ours, ptr, PAGE, NULL, &exps[2]);

	MUST(!seteuid(0));
	swap_setting(PARAMETERS "max_grants", grants);
	swap_setting(PARAMETERS "max_imports", imports);
	ASSERT_EQ(0, err);
	EXPECT_EQ(SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET,
		  export_info(exps[2]).routes);
	EXPECT_EQ(0, try_import(self->ours, shim_export_handle(exps[0])));
	shim_export_release_batch(exps, 3);
	shim_mem_free(self->ours, unsealed);
	shim_mem_free(self->ours, ptr);
}

#define EXPORTS 100000
#define FILES 1000

TEST_F_TIMEOUT(module, a_hundred_thousand_exports_fit_in_64_descriptors,
	       LONG_TIMEOUT)
{
	static struct shim_export *exps[EXPORTS];
	const struct shim_export_opts *opts =
		EXPORT_OPTS(.routes = SHIM_ROUTE_MODULE);

	test_fd_limit(64);
	for (int file = 0; file < FILES; file++) {
		int fd = memfd_create("frame", MFD_ALLOW_SEALING);

		ASSERT_EQ(4, write(fd, &file, 4));
		for (int i = file; i < EXPORTS; i += FILES)
			MUST(!shim_export_fd(self->ours, fd, 0, 0, opts,
					     &exps[i]));
		close(fd);
	}
	EXPECT_EQ(2, test_thread_count(0));
	for (int i = 0; i < EXPORTS; i += 997) {
		struct shim_import *imp =
			must_import(self->theirs, shim_export_handle(exps[i]));

		EXPECT_EQ(i % FILES, *(int *)shim_import_ptr(imp));
		shim_import_release(imp);
	}
	for (int i = 0; i < EXPORTS; i += FILES)
		ASSERT_EQ(0, shim_export_release_batch(exps + i, FILES));
}

TEST_HARNESS_MAIN
