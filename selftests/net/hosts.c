// SPDX-License-Identifier: GPL-2.0
#include "net/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/process.h"

static int namespaces[2];

static bool become_root_of_own_namespace(void)
{
	const uid_t uid = geteuid();
	bool mapped;
	int map;

	if (unshare(CLONE_NEWUSER))
		return false;
	map = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	mapped = map >= 0 && dprintf(map, "0 %u 1\n", uid) > 0;
	close(map);
	return mapped;
}

bool host_isolate(void)
{
	return !unshare(CLONE_NEWNET) ||
	       (become_root_of_own_namespace() && !unshare(CLONE_NEWNET));
}

void host_enter(int host)
{
	MUST(!setns(namespaces[host], CLONE_NEWNET));
}

void host_run(const char *format, ...)
{
	char command[512] = "PATH=$PATH:/usr/sbin:/sbin; ";
	const size_t used = strlen(command);
	va_list args;

	va_start(args, format);
	vsnprintf(command + used, sizeof(command) - used, format, args);
	va_end(args);
	/* NOLINTNEXTLINE(cert-env33-c): the tests write the commands. */
	MUST(!system(command));
}

bool hosts_make(const char *prefix)
{
	for (int host = 1; host >= 0; host--) {
		if (!host_isolate())
			return false;
		/* ip inherits it. */
		namespaces[host] = open("/proc/self/ns/net", O_RDONLY);
		MUST(namespaces[host] >= 0);
	}
	host_run("ip link add " WIRE " type veth peer name " WIRE
		 " netns /proc/self/fd/%d",
		 namespaces[1]);

	for (int host = 1; host >= 0; host--) {
		host_enter(host);
		host_run("printf '%%s\\n' 'link set lo up' "
			 "'link set " WIRE " addrgenmode none' "
			 "'address add %s%d/%s dev " WIRE "' "
			 "'link set " WIRE " up' | ip -batch -",
			 prefix, host + 1,
			 strchr(prefix, ':') ? "64 nodad" : "24");
	}
	return true;
}
