/* SPDX-License-Identifier: GPL-2.0 */
/* Network namespaces that stand for hosts. They go when the test ends. */
#ifndef SELFTESTS_NET_HOSTS_H
#define SELFTESTS_NET_HOSTS_H

#include "base/util.h"

#define NO_NAMESPACES "needs root or unprivileged user namespaces"

/* Each host has lo, and one end of a veth pair with this name. */
#define WIRE "wire"

/* Moves this process to an empty network, in which even lo is down. */
bool host_isolate(void);

/*
 * Makes hosts 0 and 1, and enters host 0. WIRE has the address @prefix followed
 * by 1 or 2, as in "192.0.2." or "2001:db8::".
 */
bool hosts_make(const char *prefix);
void host_enter(int host);

/* Runs a shell command, such as ip or tc, in the current host. */
__printf(1, 2) void host_run(const char *format, ...);

#endif
