// SPDX-License-Identifier: GPL-2.0
/*
 * Sharing and messaging between two boxes. Each mix takes the best route and
 * path that it leaves, or fails at once with the cause and the remedy.
 */
#include <sys/syscall.h>

#include "common/syscalls.h"
#include "sandbox/harness.h"
#include "sandbox/meeting.h"

WORLD_TEST(that_share_only_a_folder_share_pages_and_rings, false)
{
	return gives(BOTH(.namespaces = ALL_NAMESPACES, .folder = FOLDER_SHARED,
			  .denials = DENY_AS_DOCKER),
		     BY(SHIM_ROUTE_SOCKET), BY(SHIM_PATH_SHM));
}

WORLD_TEST(that_share_nothing_are_told_to_share_a_folder, false)
{
	const char *remedy =
		"set SHIM_RUNTIME_DIR on both sides to a folder that they share";
	const struct promise refusal = SAYS("another network namespace",
					    remedy);

	return gives(BOTH(.namespaces = ALL_NAMESPACES, .loopback_down = true),
		     refusal, refusal) &&
	       gives(BOTH(.namespaces = ALL_NAMESPACES,
			  .folder = FOLDER_PRIVATE),
		     refusal, refusal);
}

WORLD_TEST(need_neither_proc_nor_a_true_boot_id, false)
{
	return gives(BOTH(.namespaces = ALL_NAMESPACES, .folder = FOLDER_SHARED,
			  .no_proc = true),
		     BY(SHIM_ROUTE_SOCKET), BY(SHIM_PATH_SHM)) &&
	       gives(BOTH(.namespaces = ALL_NAMESPACES, .folder = FOLDER_SHARED,
			  .own_boot_id = true),
		     BY(SHIM_ROUTE_SOCKET), BY(SHIM_PATH_SHM));
}

WORLD_TEST(are_told_what_is_wrong_with_their_folder, false)
{
	const struct promise long_name = SAYS("SHIM_RUNTIME_DIR",
					      "at most 58 bytes");
	const struct promise pidfd_only = SAYS("offers only pidfd",
					       "SHIM_LOG=info");

	return gives(BOTH(.folder = FOLDER_READ_ONLY), pidfd_only,
		     SAYS("SHIM_RUNTIME_DIR", "mount it for writing")) &&
	       gives(BOTH(.folder = FOLDER_OF_ROOT), pidfd_only,
		     SAYS("SHIM_RUNTIME_DIR", "chmod 1777")) &&
	       gives(BOTH(.folder = FOLDER_LONG, .no_proc = true), pidfd_only,
		     long_name) &&
	       gives(BOTH(.namespaces = CLONE_NEWNET, .folder = FOLDER_LONG),
		     BY(SHIM_ROUTE_SOCKET), BY(SHIM_PATH_SHM));
}

WORLD_TEST(never_try_to_trace_each_other, false)
{
	return gives(BOTH(.denials = DENY_TRACING, .error = -1),
		     BY(SHIM_ROUTE_SOCKET), BY(SHIM_PATH_SHM));
}

WORLD_TEST(in_any_set_of_namespaces_do_as_promised, false)
{
	int namespaces = 0;
	bool good = true;

	do {
		for (int folder = 0; folder < 2; folder++) {
			const struct box box = { .namespaces = namespaces,
						 .folder = folder };

			good &= is_as_promised((struct mix){ box, box });
		}
		namespaces = (namespaces - ALL_NAMESPACES) & ALL_NAMESPACES;
	} while (namespaces);
	promises_tally("route");
	return good && promises_tally("path") == (SHIM_PATH_SHM | WAY_NONE);
}

WORLD_TEST(under_each_denial_do_as_promised, false)
{
	bool good = true;

	for (unsigned int i = 0; i < 4 * DENIALS; i++) {
		struct mix mix = {};
		struct box *box = i & 1 ? &mix.owner : &mix.visitor;

		box->error = i & 2 ? ENOSYS : EPERM;
		box->denials = 1u << i / 4;
		good &= is_as_promised(mix);
	}
	promises_tally("route");
	return good &&
	       promises_tally("path") == (SHIM_PATH_SHM | SHIM_PATH_TCP);
}

static bool drawn_mixes_hold(unsigned int first, unsigned int count)
{
	const uint32_t paths = SHIM_PATH_SHM | SHIM_PATH_TCP | WAY_NONE;
	const uint32_t routes = SHIM_ROUTE_SOCKET | WAY_NONE;
	bool good = true;

#ifdef __SANITIZE_ADDRESS__
	/* It makes each fork dear. */
	count /= 3;
#endif
	for (unsigned int i = 0; i < count; i++)
		good &= is_as_promised(mix_draw(first + i));
	return good && (promises_tally("route") & routes) == routes &&
	       promises_tally("path") == paths;
}

WORLD_TEST(with_mixed_obstacles_do_as_promised, false)
{
	return drawn_mixes_hold(0, 320);
}

WORLD_TEST(with_a_network_between_them_do_as_promised, true)
{
	return drawn_mixes_hold(1000, 96);
}

static int use_everything(void)
{
	struct shim_endpoint *ep;
	struct shim_context *ctx;
	struct shim_export *exp;
	void *buffer;
	int err = shim_context_open(NULL, &ctx);

	err = err ?: shim_mem_alloc(ctx, 1, NULL, &buffer);
	err = err ?: shim_export_mem(ctx, buffer, 1, NULL, &exp);
	return err ?: shim_endpoint_open(ctx, NULL, &ep);
}

static void do_without(int sock, void *arg)
{
	const int *call = arg;

	(void)sock;
	test_deny_syscall(call[0], call[1]);
	MUST(use_everything() == -call[1]);
	MUST(strstr(shim_last_error(),
		    "allow it in this process's seccomp filter"));
}

TEST(a_call_that_nothing_can_replace_is_blamed_on_the_filter)
{
	static const int calls[] = { SYS_epoll_create1, SYS_epoll_ctl,
				     SYS_timerfd_create, SYS_pipe2,
				     SYS_ftruncate };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(calls); i++) {
		int call[] = { calls[i / 2], i & 1 ? ENOSYS : EPERM };
		struct test_child child = test_child_start(do_without, call);

		EXPECT_EQ(0, test_child_wait(&child));
	}
}

TEST_HARNESS_MAIN
