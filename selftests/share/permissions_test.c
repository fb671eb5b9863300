// SPDX-License-Identifier: GPL-2.0
/*
 * Sharing between unprivileged siblings, whatever stands in a route's way. It
 * changes Yama's scope. Scope 3 lasts until a reboot, so it is tried only with
 * HMEM_SHIM_LOCK_YAMA set, as yama_test.sh does in a guest of its own.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include <sys/sysmacros.h>

#include "common/dmabuf.h"
#include "common/syscalls.h"

#include "harness.h"

#define DEVICE "/dev/hmem_shim"
#define YAMA "/proc/sys/kernel/yama/ptrace_scope"
#define UID 4001

enum node {
	NODE_OPEN,
	NODE_MISSING,
	NODE_UNREADABLE,
	NODE_OTHER_DRIVER
};

/* How a process differs from its sibling. */
struct side {
	enum node node;
	uid_t uid;
	int seccomp_error;
	bool undumpable;
	/* CLONE_NEW* */
	int namespaces;
};

/* What is tried, and what should come of it. */
struct trial {
	struct side exporter;
	struct side importer;
	/* As SHIM_ROUTE for the importer, if set. */
	const char *forced;
	enum shim_route route;
	int error;
	const char *says[3];
	struct shim_handle handle;
	int dmabuf;
};

/* Gives this process a /dev of its own, so that the real node stays as it is. */
static void set_node(enum node node)
{
	struct stat device, null;

	MUST(!stat(DEVICE, &device) && !stat("/dev/null", &null));
	MUST(!unshare(CLONE_NEWNS));
	MUST(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST(!mount("none", "/dev", "tmpfs", 0, NULL));
	umask(0);
	if (node != NODE_MISSING)
		MUST(!mknod(DEVICE,
			    S_IFCHR | (node == NODE_UNREADABLE ? 0600 : 0666),
			    node == NODE_OTHER_DRIVER ? null.st_rdev :
							device.st_rdev));
}

static void take_side(const struct side *side)
{
	set_node(side->node);
	MUST(!unshare(side->namespaces));
	if (side->namespaces & CLONE_NEWPID) {
		pid_t pid = fork();
		int status;

		if (pid)
			_exit(waitpid(pid, &status, 0) != pid || status);
	}
	test_become(side->uid ?: UID);
	if (side->undumpable)
		MUST(!prctl(PR_SET_DUMPABLE, 0));
	if (side->seccomp_error) {
		test_deny_syscall(SYS_pidfd_open, side->seccomp_error);
		test_deny_syscall(SYS_pidfd_getfd, side->seccomp_error);
	}
}

static void run_exporter(int sock, void *arg)
{
	const struct trial *trial = arg;
	struct shim_context *ctx;
	struct shim_export *exp;

	take_side(&trial->exporter);
	ctx = open_context(0);
	MUST(!shim_export_fd(ctx, trial->dmabuf, 0, 0, NULL, &exp));
	close(trial->dmabuf);
	test_send(sock, shim_export_handle(exp), SHIM_HANDLE_SIZE);
	test_await(sock);
	MUST(!shim_export_release(exp) && !shim_context_close(ctx));
}

static void expect_failure(struct shim_context *ctx, const struct trial *trial)
{
	/* The second time, the outcome may be a remembered one. */
	for (int i = 0; i < 2; i++) {
		const uint64_t deadline = deadline_in(1000);

		MUST(try_import(ctx, &trial->handle) == -trial->error);
		MUST(clock_ns() < deadline);
		for (size_t j = 0; j < ARRAY_SIZE(trial->says); j++)
			MUST(!trial->says[j] || error_says(trial->says[j]));
	}
}

static void run_importer(int sock, void *arg)
{
	struct trial *trial = arg;
	struct shim_context *ctx;
	struct shim_import *imp;

	(void)sock;
	close(trial->dmabuf);
	take_side(&trial->importer);
	if (trial->forced)
		setenv("SHIM_ROUTE", trial->forced, 1);
	ctx = open_context(0);
	if (trial->error) {
		expect_failure(ctx, trial);
		return;
	}
	imp = must_import(ctx, &trial->handle);
	MUST(import_info(imp).route == trial->route);
	MUST(import_info(imp).kind == SHIM_MEM_DMABUF);
	MUST(!shim_mem_begin_access(ctx, shim_import_ptr(imp), READ_WRITE, -1));
	MUST(matches(shim_import_ptr(imp), PAGE, 1));
	fill(shim_import_ptr(imp), PAGE, 2);
	MUST(!shim_mem_end_access(ctx, shim_import_ptr(imp), READ_WRITE));

	trial->handle.bytes[32] ^= 1;
	MUST(try_import(ctx, &trial->handle) == -ESTALE);
}

static bool holds(struct trial trial)
{
	struct test_child exporter, importer;
	bool good;
	void *pages;

	trial.dmabuf = test_dmabuf_create(TEST_DMABUF_ANY, PAGE, O_RDWR);
	pages = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED,
		     trial.dmabuf, 0);
	MUST(pages != MAP_FAILED);
	fill(pages, PAGE, 1);

	exporter = test_child_start(run_exporter, &trial);
	MUST(test_recv(exporter.sock, &trial.handle, sizeof(trial.handle)));
	importer = test_child_start(run_importer, &trial);
	good = !test_child_wait(&importer) && !test_child_wait(&exporter) &&
	       matches(pages, PAGE, trial.error ? 1 : 2);
	munmap(pages, PAGE);
	close(trial.dmabuf);
	return good;
}

/*
 * Tries with the module on both sides, one side and neither. @cause is what
 * blocks the pidfd route, or NULL.
 */
static bool works_anyway(struct trial trial, int error, const char *cause)
{
	bool good = true;

	for (int missing = 0; missing < 4; missing++) {
		trial.exporter.node = missing & 1 ? NODE_MISSING : NODE_OPEN;
		trial.importer.node = missing & 2 ? NODE_MISSING : NODE_OPEN;
		trial.route = !missing ? SHIM_ROUTE_MODULE :
			      cause    ? SHIM_ROUTE_SOCKET :
					 SHIM_ROUTE_PIDFD;
		good &= holds(trial);
	}
	if (!cause)
		return good;

	trial.exporter.node = NODE_OPEN;
	trial.importer.node = NODE_OPEN;
	trial.forced = "pidfd";
	trial.error = error;
	trial.says[0] = cause;
	trial.says[1] = "allow the socket route";
	return good && holds(trial);
}

/* clang-format off */
FIXTURE(siblings) {
	int dmabufs;
};
/* clang-format on */

FIXTURE_SETUP(siblings)
{
	if (geteuid() || !have_module() || !route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "needs root, the module, and Yama below 3");
	self->dmabufs = test_dmabuf_count();
}

FIXTURE_TEARDOWN(siblings)
{
	EXPECT_EQ(self->dmabufs, test_dmabuf_await_count(self->dmabufs));
}

TEST_F(siblings, share_with_nothing_in_the_way)
{
	long scope = swap_setting(YAMA, 0);

	EXPECT_TRUE(works_anyway((struct trial){}, 0, NULL));
	swap_setting(YAMA, scope);
}

TEST_F(siblings, share_under_seccomp)
{
	EXPECT_TRUE(
		works_anyway((struct trial){ .importer.seccomp_error = EPERM },
			     EPERM, "seccomp"));
	EXPECT_TRUE(
		works_anyway((struct trial){ .importer.seccomp_error = ENOSYS },
			     ENOSYS, "seccomp"));
}

TEST_F(siblings, share_across_uids)
{
	EXPECT_TRUE(works_anyway((struct trial){ .importer.uid = UID + 1 },
				 EPERM, "another uid"));
}

TEST_F(siblings, share_from_an_undumpable_exporter)
{
	long scope = swap_setting(YAMA, 0);

	EXPECT_TRUE(works_anyway((struct trial){ .exporter.undumpable = true },
				 EPERM, "not dumpable"));
	swap_setting(YAMA, scope);
}

TEST_F(siblings, share_across_pid_namespaces)
{
	EXPECT_TRUE(works_anyway((struct trial){ .importer.namespaces =
							 CLONE_NEWPID },
				 ESRCH, "another PID namespace"));
}

TEST_F(siblings, share_across_network_namespaces_through_a_folder)
{
	struct trial trial = {
		.exporter.namespaces = CLONE_NEWNET | CLONE_NEWPID |
				       CLONE_NEWIPC,
		.importer.node = NODE_MISSING,
		.route = SHIM_ROUTE_SOCKET,
		.error = ECONNREFUSED,
		.says = { "module route: the module is loaded, but its node",
			  "pidfd route: the exporter is in another PID namespace",
			  "on both sides to a folder that they share" },
	};
	char dir[] = "/tmp/sockets-XXXXXX";

	EXPECT_TRUE(holds(trial));
	trial.forced = "socket";
	trial.importer.node = NODE_OPEN;
	trial.says[0] = "another network namespace";
	trial.says[1] = "SHIM_RUNTIME_DIR";
	EXPECT_TRUE(holds(trial));

	ASSERT_NE(NULL, mkdtemp(dir));
	ASSERT_EQ(0, chown(dir, UID, UID));
	setenv("SHIM_RUNTIME_DIR", dir, 1);
	trial.error = 0;
	EXPECT_TRUE(holds(trial));
	EXPECT_EQ(0, rmdir(dir));
}

struct fault {
	enum node node;
	bool signatures_required;
	int error;
	const char *detail;
	const char *remedy;
};

/* Shows this process a /sys/module without the module. */
static void hide_module(bool signatures_required)
{
	const char *setting = "/sys/module/module/parameters/sig_enforce";

	MUST(!mount("none", "/sys/module", "tmpfs", 0, NULL));
	MUST(!mkdir("/sys/module/module", 0755));
	MUST(!mkdir("/sys/module/module/parameters", 0755));
	MUST(write(creat(setting, 0644), signatures_required ? "Y" : "N", 1) ==
	     1);
}

static void diagnose(int sock, void *arg)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	const struct fault *fault = arg;
	struct shim_context *ctx;
	struct shim_export *exp;
	void *ptr;

	set_node(fault->node);
	if (strstr(fault->remedy, "modprobe"))
		hide_module(fault->signatures_required);
	test_become(UID);
	MUST(dup2(sock, STDOUT_FILENO) >= 0 && dup2(sock, STDERR_FILENO) >= 0);

	ctx = open_context(0);
	MUST(!shim_route_support(ctx, SHIM_ROUTE_MODULE, &support));
	MUST(support.error == fault->error);
	MUST(strstr(support.detail, fault->detail));
	MUST(strstr(support.remedy, fault->remedy));

	ptr = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, 1);
	exp = must_export(ctx, ptr, PAGE, NULL);
	MUST(export_info(exp).routes == (SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET));
	MUST(!try_import(ctx, shim_export_handle(exp)));
	MUST(shim_export_mem(ctx, ptr, PAGE,
			     EXPORT_OPTS(.flags = SHIM_EXPORT_ENFORCED),
			     &exp) == -fault->error);
	MUST(shim_export_mem(ctx, &support, 1, NULL, &exp) == -fault->error);
	MUST(error_says("shim_mem_alloc()") && error_says(fault->detail));
}

TEST_F(siblings, work_quietly_and_tell_why_without_the_module)
{
	static const struct fault faults[] = {
		{ NODE_MISSING, false, ENODEV, "is missing", "--device" },
		{ NODE_MISSING, false, ENODEV, "is not loaded", "modprobe" },
		{ NODE_MISSING, true, ENOKEY, "refuses unsigned", "modprobe" },
		{ NODE_UNREADABLE, false, EACCES, "Permission denied",
		  "render" },
		{ NODE_OTHER_DRIVER, false, EPROTO, "ABI", "same release" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct test_child child = test_child_start(diagnose,
							   (void *)&faults[i]);
		char output[1024] = "";

		test_recv(child.sock, output, sizeof(output) - 1);
		EXPECT_STREQ("", output);
		EXPECT_EQ(0, test_child_wait(&child));
		if (strstr(faults[i].remedy, "modprobe"))
			continue;
		EXPECT_TRUE(holds((struct trial){
			.importer.node = faults[i].node,
			.forced = "module",
			.error = faults[i].error,
			.says = { faults[i].detail, faults[i].remedy } }));
	}
	EXPECT_TRUE(
		holds((struct trial){ .exporter.node = NODE_MISSING,
				      .forced = "module",
				      .error = EOPNOTSUPP,
				      .says = { "offers (pidfd, socket)" } }));
}

/* In a PID namespace of its own, the next PID can be chosen. */
static void reuse_pid(int sock, void *arg)
{
	struct shim_context *fresh = open_context(SHIM_ROUTE_PIDFD);
	struct shim_context *known = open_context(SHIM_ROUTE_PIDFD);
	struct exporting_child old = exporter_start(
				       (struct offer){ .seed = 1 }),
			       new;
	struct shim_import *imp = must_import(known, &old.handle);
	struct shim_handle first = old.handle;
	pid_t pid = old.child.pid;

	(void)sock;
	(void)arg;
	exporter_order(&old, ORDER_EXPORT, 1);
	test_child_kill(&old.child);
	swap_setting("/proc/sys/kernel/ns_last_pid", pid - 1);
	new = exporter_start((struct offer){ .seed = 2 });
	exporter_order(&new, ORDER_EXPORT, 2);
	MUST(new.child.pid == pid);

	MUST(try_import(fresh, &first) == -ESTALE);
	MUST(try_import(fresh, &old.handle) == -ESTALE);
	MUST(try_import(known, &old.handle) == -ESTALE);
	MUST(matches(shim_import_ptr(must_import(known, &new.handle)), PAGE,
		     2));
	MUST(matches(shim_import_ptr(imp), PAGE, 1));
}

static void in_pid_namespace(int sock, void *arg)
{
	struct test_child first;

	(void)sock;
	MUST(!unshare(CLONE_NEWPID));
	first = test_child_start(reuse_pid, arg);
	MUST(!test_child_wait(&first));
}

TEST_F(siblings, never_get_the_buffer_of_a_reused_pid)
{
	struct test_child child = test_child_start(in_pid_namespace, NULL);

	EXPECT_EQ(0, test_child_wait(&child));
}

TEST_F(siblings, share_under_yama)
{
	int most = getenv("HMEM_SHIM_LOCK_YAMA") ? 3 : 2;
	long before = swap_setting(YAMA, 1);

	for (int scope = 1; scope <= most; scope++) {
		char cause[32];

		swap_setting(YAMA, scope);
		snprintf(cause, sizeof(cause), "ptrace_scope is %d", scope);
		EXPECT_TRUE(works_anyway((struct trial){}, EPERM, cause));
	}
	if (most < 3)
		swap_setting(YAMA, before);
}

TEST_HARNESS_MAIN
