// SPDX-License-Identifier: GPL-2.0
/* Loading, using and unloading libshim.so leaves the process as it was. */
#include <dlfcn.h>
#include <kselftest_harness.h>
#include <limits.h>
#include <shim/shim.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/util.h"
#include "common/process.h"
#include "manners/process_state.h"

#define MESSAGE_SIZE MIB

static void *library;
static struct process_state before;

/* Calls the loaded library's function, not the one that tests are linked with. */
#define CALL(name, ...) \
	(((__typeof__(shim_##name) *)find("shim_" #name))(__VA_ARGS__))

static void *find(const char *name)
{
	void *function = dlsym(library, name);

	MUST(function);
	return function;
}

static void load(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/lib/libshim.so.1",
		 getenv("BUILD_DIR") ?: "build");
	library = dlopen(path, RTLD_NOW);
	MUST(library);
}

struct use {
	struct shim_context *owner, *visitors[3];
	struct shim_export *exp;
	struct shim_import *imps[3];
	struct shim_endpoint *eps[2][2];
	void *buffer;
};

static void import_by_each_route(struct use *use)
{
	for (int i = 0; i < 3; i++) {
		const struct shim_context_opts opts = {
			.struct_size = sizeof(opts), .routes = 1u << i
		};
		const struct shim_import_opts import = {
			.struct_size = sizeof(import),
			.flags = SHIM_IMPORT_FD,
			.timeout_ms = 20000
		};
		struct shim_support support = { .struct_size =
							sizeof(support) };

		MUST(!CALL(context_open, &opts, &use->visitors[i]));
		MUST(!CALL(route_support, use->visitors[i], opts.routes,
			   &support));
		MUST(!CALL(import_open, use->visitors[i],
			   CALL(export_handle, use->exp), &import,
			   &use->imps[i]) ||
		     support.error);
		MUST(CALL(event_fd, use->visitors[i]) >= 0);
	}
}

static void exchange(struct use *use, enum shim_path path,
		     struct shim_endpoint *eps[2])
{
	const struct shim_endpoint_opts opts = { .struct_size = sizeof(opts),
						 .paths = path };
	static char copy[MESSAGE_SIZE];
	struct shim_completion done;
	shim_peer_t peer;

	for (int i = 0; i < 2; i++)
		MUST(!CALL(endpoint_open, use->owner, &opts, &eps[i]));
	MUST(!CALL(peer_add, eps[0], CALL(endpoint_address, eps[1]), &peer));
	memset(use->buffer, path, MESSAGE_SIZE);
	MUST(!CALL(send, eps[0], peer, use->buffer, MESSAGE_SIZE, NULL));
	MUST(!CALL(recv, eps[1], SHIM_PEER_ANY, copy, MESSAGE_SIZE, NULL));
	for (int i = 0, left = 2; left; i = !i) {
		if (CALL(wait, eps[i], &done, 1, 1) == 1) {
			MUST(!done.error);
			left--;
		}
	}
	MUST(!memcmp(copy, use->buffer, MESSAGE_SIZE));
}

/* Failures are when a library is most tempted to print or abort. */
static void make_mistakes(struct use *use)
{
	struct shim_handle handle = {};
	struct shim_import *imp;
	void *ptr;

	MUST(CALL(import_open, use->owner, &handle, NULL, &imp) == -EINVAL);
	MUST(CALL(handle_parse, "nonsense", &handle) == -EINVAL);
	MUST(CALL(mem_alloc, use->owner, SIZE_MAX, NULL, &ptr) == -ENOMEM);
	MUST(CALL(mem_free, use->owner, &ptr) == -EINVAL);
	MUST(CALL(context_close, use->owner) == -EBUSY);
}

static void begin_use(struct use *use)
{
	const struct shim_mem_opts visible = { .struct_size = sizeof(visible),
					       .flags = SHIM_MEM_PEER_VISIBLE };

	*use = (struct use){};
	MUST(!CALL(context_open, NULL, &use->owner));
	MUST(!CALL(mem_alloc, use->owner, MESSAGE_SIZE, &visible,
		   &use->buffer));
	MUST(!CALL(export_mem, use->owner, use->buffer, MESSAGE_SIZE, NULL,
		   &use->exp));
	import_by_each_route(use);
	exchange(use, SHIM_PATH_SHM, use->eps[0]);
	exchange(use, SHIM_PATH_TCP, use->eps[1]);
	make_mistakes(use);
}

static void end_use(struct use *use)
{
	for (int i = 0; i < 4; i++)
		MUST(!CALL(endpoint_close, use->eps[i / 2][i % 2]));
	for (int i = 0; i < 3; i++)
		MUST(!CALL(import_release, use->imps[i]) &&
		     !CALL(context_close, use->visitors[i]));
	MUST(!CALL(export_release, use->exp));
	MUST(!CALL(mem_free, use->owner, use->buffer));
	MUST(!CALL(context_close, use->owner));
}

static void use_once(void)
{
	struct use use;

	load();
	begin_use(&use);
	end_use(&use);
	MUST(!dlclose(library));
}

static void do_nothing(int sock, void *arg)
{
	(void)sock;
	(void)arg;
}

TEST(nothing_is_changed_or_left_behind)
{
	struct test_child child;
	struct use use;

	state_record(&before);
	for (int round = 0; round < 2; round++) {
		load();
		state_expect_restored(&before);
		begin_use(&use);
		/* The exporter's, and one in each context that has imported. */
		state_expect_kept(&before, 2 + !!use.imps[0] + !!use.imps[1] +
						   !!use.imps[2]);
		end_use(&use);
		state_expect_restored(&before);
		ASSERT_EQ(0, dlclose(library));
		state_expect_restored(&before);
	}
	/* The fork handlers must not have gone from under the call. */
	child = test_child_start(do_nothing, NULL);
	EXPECT_EQ(0, test_child_wait(&child));
}

TEST(unloading_leaves_a_live_export_working)
{
	const struct shim_context_opts by_socket = {
		sizeof(by_socket), .routes = SHIM_ROUTE_SOCKET
	};
	const struct shim_import_opts patient = { sizeof(patient),
						  .timeout_ms = 20000 };
	struct shim_context *owner, *visitor;
	struct shim_handle handle;
	struct shim_import *imp;
	struct shim_export *exp;
	char *buffer;

	load();
	ASSERT_EQ(0, CALL(context_open, NULL, &owner));
	ASSERT_EQ(0, CALL(mem_alloc, owner, 1, NULL, (void **)&buffer));
	ASSERT_EQ(0, CALL(export_mem, owner, buffer, 1, NULL, &exp));
	handle = *CALL(export_handle, exp);
	*buffer = 'x';
	ASSERT_EQ(0, dlclose(library));

	/* This test's own copy of the library wakes the other's thread. */
	ASSERT_EQ(0, shim_context_open(&by_socket, &visitor));
	ASSERT_EQ(0, shim_import_open(visitor, &handle, &patient, &imp));
	EXPECT_EQ('x', *(char *)shim_import_ptr(imp));
	EXPECT_EQ(0, shim_import_release(imp) ?: shim_context_close(visitor));

	load();
	EXPECT_EQ(0, CALL(export_release, exp));
	EXPECT_EQ(0, CALL(mem_free, owner, buffer));
	EXPECT_EQ(0, CALL(context_close, owner));
}

TEST(without_the_socket_route_and_the_cache_no_thread_starts)
{
	const struct shim_context_opts opts = {
		sizeof(opts), .flags = SHIM_CONTEXT_NO_IMPORT_CACHE
	};
	struct shim_import *imp = NULL;
	struct shim_context *ctx;
	struct shim_export *exp;
	void *buffer;

	setenv("SHIM_ROUTE", "module,pidfd", 1);
	state_record(&before);
	load();
	ASSERT_EQ(0, CALL(context_open, &opts, &ctx));
	ASSERT_EQ(0, CALL(mem_alloc, ctx, 1, NULL, &buffer));
	ASSERT_EQ(0, CALL(export_mem, ctx, buffer, 1, NULL, &exp));
	/* Neither route may be allowed here. */
	CALL(import_open, ctx, CALL(export_handle, exp), NULL, &imp);
	state_expect_kept(&before, 0);
	EXPECT_EQ(0, CALL(import_release, imp));
	EXPECT_EQ(0, CALL(export_release, exp));
	EXPECT_EQ(0, CALL(mem_free, ctx, buffer));
	EXPECT_EQ(0, CALL(context_close, ctx));
}

static void use_frozen(int sock, void *arg)
{
	(void)sock;
	state_freeze();
	if (arg)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	use_once();
}

TEST(nothing_is_changed_even_for_a_moment)
{
	struct test_child child = test_child_start(use_frozen, NULL);

	EXPECT_EQ(0, test_child_wait(&child));
	setrlimit(RLIMIT_CORE, &(struct rlimit){});
	child = test_child_start(use_frozen, "as a check on the check");
	EXPECT_EQ(128 + SIGSYS, test_child_wait(&child));
}

static long bytes_printed(void)
{
	output_capture();
	use_once();
	return output_release();
}

TEST(nothing_is_printed_unasked)
{
	unsetenv("SHIM_LOG");
	setenv("SHIM_OF_ANOTHER_PROGRAM", "1", 1);
	EXPECT_EQ(0, bytes_printed());
	setenv("SHIM_LOG", "debug", 1);
	EXPECT_LT(0, bytes_printed());
}

/* libfabric's own libraries install handlers, so it is loaded first. */
TEST(loading_the_provider_changes_nothing)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/lib/libshim-fi.so",
		 getenv("BUILD_DIR") ?: "build");
	if (access(path, F_OK))
		SKIP(return, "the provider was not built");
	ASSERT_NE(NULL, dlopen("libfabric.so.1", RTLD_NOW));
	state_record(&before);
	output_capture();
	library = dlopen(path, RTLD_NOW);
	MUST(library && ((void *(*)(void))find("fi_prov_ini"))());
	MUST(!dlclose(library));
	EXPECT_EQ(0, output_release());
	state_expect_restored(&before);
}

TEST_HARNESS_MAIN
