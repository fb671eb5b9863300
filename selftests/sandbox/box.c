// SPDX-License-Identifier: GPL-2.0
#include "sandbox/box.h"

#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/hosts.h"

#define NODE "/dev/hmem_shim"
#define UID 4001
/* A world has a /mnt of its own. */
#define SHARED "/mnt/shared"
#define LONG_NAME \
	"/mnt/a-name-so-very-long-that-it-leaves-no-room-for-a-socket-in-an-address-of-108-bytes"

static bool wired;
static int proc_self;

struct entry {
	const struct box *box;
	enum side side;
	void (*run)(int sock, void *arg);
	void *arg;
};

static void write_file(int dir, const char *name, const char *text)
{
	const int fd = openat(dir, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	MUST(fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text));
	close(fd);
}

static void mount_empty(const char *place)
{
	MUST(!mount("none", place, "tmpfs", 0, "mode=755"));
}

static void bring_loopback_up(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	const int sock = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	MUST(!ioctl(sock, SIOCSIFFLAGS, &request));
	close(sock);
}

/* The kernel may take a second to notice the carrier. */
static void await_wire(enum side side)
{
	struct ifreq request = { .ifr_name = WIRE };
	int sock;

	host_enter(side);
	sock = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	do
		MUST(!ioctl(sock, SIOCGIFFLAGS, &request));
	while (!(request.ifr_flags & IFF_RUNNING) && !usleep(10000));
	close(sock);
}

/* New PID and time namespaces take only children. Returns in the child. */
static void continue_in_child(void)
{
	const pid_t pid = fork();
	int status;

	MUST(pid >= 0);
	if (!pid)
		return;
	MUST(waitpid(pid, &status, 0) == pid);
	_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void make_folder(const char *name, mode_t mode)
{
	MUST(!mkdir(name, 0) && !chmod(name, mode));
}

static void run_world(int sock, void *arg)
{
	bool (**run)(void) = arg;

	(void)sock;
	MUST(!unshare(CLONE_NEWNS));
	MUST(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST(!mount("proc", "/proc", "proc", 0, NULL));
	mount_empty("/mnt");
	make_folder(SHARED, 01777);
	make_folder(LONG_NAME, 0755);
	make_folder("/mnt/owner", 01777);
	make_folder("/mnt/visitor", 01777);

	if (wired) {
		MUST(hosts_make("192.0.2."));
		await_wire(OWNER);
		await_wire(VISITOR);
	} else {
		MUST(host_isolate());
		bring_loopback_up();
	}
	_exit(!(*run)());
}

static void start_world(int sock, void *arg)
{
	struct test_child init;

	(void)sock;
	MUST(!unshare(CLONE_NEWPID));
	init = test_child_start(run_world, arg);
	_exit(test_child_wait(&init));
}

bool world_holds(bool (*run)(void), bool is_wired)
{
	struct test_child child;

	wired = is_wired;
	child = test_child_start(start_world, &run);
	return !test_child_wait(&child);
}

static void try_namespaces(int sock, void *arg)
{
	(void)sock;
	(void)arg;
	_exit(geteuid() || unshare(ALL_NAMESPACES & ~CLONE_NEWUSER) ||
	      setuid(UID) || unshare(CLONE_NEWUSER));
}

bool world_is_possible(void)
{
	struct test_child child = test_child_start(try_namespaces, NULL);

	return !test_child_wait(&child);
}

bool world_is_wired(void)
{
	return wired;
}

bool world_has_module(void)
{
	return !access(NODE, F_OK);
}

/* There is no /dev/shm in it. */
static void make_own_dev(bool with_node)
{
	struct stat node, random;

	with_node = with_node && !stat(NODE, &node);
	MUST(!stat("/dev/urandom", &random));
	mount_empty("/dev");
	umask(0);
	MUST(!mknod("/dev/urandom", S_IFCHR | 0444, random.st_rdev));
	MUST(!with_node || !mknod(NODE, S_IFCHR | 0666, node.st_rdev));
}

/* With mounts of its own, each side knows the shared folder by another name. */
static void name_folder(enum folder folder, enum side side, bool own_mounts)
{
	const char *name = side == OWNER ? "/mnt/owner" : "/mnt/visitor";

	if (folder == FOLDER_UNSET)
		return;
	if (folder == FOLDER_LONG)
		name = LONG_NAME;
	if (folder == FOLDER_OF_ROOT)
		name = "/mnt";
	else if (!own_mounts && folder == FOLDER_SHARED)
		name = SHARED;
	else if (folder != FOLDER_PRIVATE)
		MUST(!mount(SHARED, name, NULL, MS_BIND, NULL));
	if (folder == FOLDER_READ_ONLY)
		MUST(!mount(NULL, name, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY,
			    NULL));
	MUST(!setenv("SHIM_RUNTIME_DIR", name, 1));
}

static void make_up_boot_id(enum side side)
{
	const char *file = side == OWNER ? "/mnt/owner-id" : "/mnt/visitor-id";

	write_file(AT_FDCWD, file,
		   side == OWNER ? "11111111-1111-4111-8111-111111111111\n" :
				   "22222222-2222-4222-8222-222222222222\n");
	MUST(!mount(file, "/proc/sys/kernel/random/boot_id", NULL, MS_BIND,
		    NULL));
}

static void arrange_mounts(const struct box *box, enum side side)
{
	const bool own_mounts = box->namespaces & CLONE_NEWNS || box->no_proc ||
				box->own_boot_id || world_has_module() ||
				box->folder > FOLDER_PRIVATE;

	if (own_mounts) {
		MUST(!unshare(CLONE_NEWNS));
		make_own_dev(box->node);
	}
	if (box->namespaces & CLONE_NEWNS && box->namespaces & CLONE_NEWPID)
		MUST(!mount("proc", "/proc", "proc", 0, NULL));
	proc_self = open("/proc/self", O_PATH | O_CLOEXEC);
	name_folder(box->folder, side, own_mounts);
	if (box->own_boot_id)
		make_up_boot_id(side);
	if (box->no_proc)
		mount_empty("/proc");
}

/* As a rootless engine does it: root inside, and the user outside. */
static void enter_user_namespace(uid_t uid)
{
	char map[32];

	MUST(!unshare(CLONE_NEWUSER));
	snprintf(map, sizeof(map), "0 %u 1", uid);
	write_file(proc_self, "uid_map", map);
	write_file(proc_self, "setgroups", "deny");
	write_file(proc_self, "gid_map", map);
}

static void arrange_network(const struct box *box, enum side side)
{
	if (wired) {
		host_enter(side);
		MUST(!setenv("SHIM_TCP_IFACE",
			     side == OWNER ? "192.0.2.1" : "192.0.2.2", 1));
	} else if (box->namespaces & CLONE_NEWNET) {
		MUST(host_isolate());
		if (!box->loopback_down)
			bring_loopback_up();
	}
}

static void enter(int sock, void *arg)
{
	const struct entry *entry = arg;
	const struct box *box = entry->box;
	const uid_t uid = UID + box->other_uid;

	MUST(!clearenv());
	arrange_network(box, entry->side);
	MUST(!unshare(box->namespaces &
		      ~(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS)));
	if (box->namespaces & CLONE_NEWTIME)
		write_file(AT_FDCWD, "/proc/self/timens_offsets",
			   entry->side == OWNER ? "monotonic 86400 0" :
						  "monotonic 3600 0");
	if (box->namespaces & (CLONE_NEWPID | CLONE_NEWTIME))
		continue_in_child();

	arrange_mounts(box, entry->side);
	umask(077);
	test_become(uid);
	if (box->namespaces & CLONE_NEWUSER)
		enter_user_namespace(uid);
	filter_install(box);
	entry->run(sock, entry->arg);
}

struct test_child box_start(const struct box *box, enum side side,
			    void (*run)(int sock, void *arg), void *arg)
{
	return test_child_start(enter, &(struct entry){ box, side, run, arg });
}

bool box_has_mapped(const char *name)
{
	FILE *maps = fdopen(openat(proc_self, "maps", O_RDONLY | O_CLOEXEC),
			    "r");
	bool found = false;
	char line[512];

	MUST(maps);
	while (!found && fgets(line, sizeof(line), maps))
		found = strstr(line, name);
	fclose(maps);
	return found;
}
