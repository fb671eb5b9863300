/* SPDX-License-Identifier: GPL-2.0 */
/* Processes that are shut in as container engines and sandboxes shut them in. */
#ifndef SELFTESTS_SANDBOX_BOX_H
#define SELFTESTS_SANDBOX_BOX_H

#include <linux/sched.h>
#include <sched.h>

#include "common/process.h"

#define ALL_NAMESPACES                                                \
	(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWNET | \
	 CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWTIME)

/* What a seccomp filter refuses. */
enum denial {
	DENY_PIDFD = 1 << 0,
	DENY_MEMBARRIER = 1 << 1,
	DENY_MEMFD = 1 << 2,
	/* ptrace(), process_vm_readv() and their like. */
	DENY_TRACING = 1 << 3,
	DENY_GETRANDOM = 1 << 4,
	DENY_UNIX = 1 << 5,
	DENY_INET = 1 << 6,
	DENY_NETLINK = 1 << 7,
	DENY_THREADS = 1 << 8,
	/* What Docker's default profile refuses, of calls that a library might make. */
	DENY_AS_DOCKER = 1 << 9,
	DENIALS = 10
};

/* What SHIM_RUNTIME_DIR names. */
enum folder {
	FOLDER_UNSET,
	FOLDER_SHARED,
	FOLDER_PRIVATE,
	FOLDER_READ_ONLY,
	FOLDER_OF_ROOT,
	/* The shared one, by a name too long for a socket's address. */
	FOLDER_LONG,
};

/* Zeros give an unprivileged process in the world's namespaces. */
struct box {
	/* Those that it has to itself: CLONE_NEW*. */
	int namespaces;
	bool other_uid;
	/* Whether it has the device node, if this machine has. */
	bool node;
	bool no_proc;
	/* As LXC and systemd-nspawn make one up. */
	bool own_boot_id;
	bool loopback_down;
	enum folder folder;
	unsigned int denials;
	/* What denied calls give; 0 for EPERM, and -1 to kill the process. */
	int error;
};

#define NO_WORLD "needs root, to make namespaces and change user"

/*
 * Calls @run in new PID, mount and network namespaces, so that nothing in there
 * reaches this machine's, and returns whether it held. If @wired, the owner's
 * and the visitor's side are two hosts with a link between them.
 */
bool world_holds(bool (*run)(void), bool wired);
bool world_is_possible(void);
bool world_is_wired(void);
bool world_has_module(void);

enum side {
	OWNER,
	VISITOR
};

/* Only within a world. */
struct test_child box_start(const struct box *box, enum side side,
			    void (*run)(int sock, void *arg), void *arg);

/* Within a box, even one without /proc: whether a mapping's name has @name. */
bool box_has_mapped(const char *name);

/* Applies @box->denials to this thread and all that it starts. */
void filter_install(const struct box *box);

#endif
