// SPDX-License-Identifier: GPL-2.0
#include "net/rails.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void rails_add_link(const char *prefix)
{
	int far;

	host_enter(1);
	/* ip inherits it. */
	far = open("/proc/self/ns/net", O_RDONLY);
	host_enter(0);
	host_run("ip link add " SECOND " type veth peer name " SECOND
		 " netns /proc/self/fd/%d",
		 far);
	close(far);
	for (int host = 1; host >= 0; host--) {
		host_enter(host);
		host_run("printf '%%s\\n' 'link set " SECOND
			 " addrgenmode none' "
			 "'address add %s%d/%s dev " SECOND "' "
			 "'link set " SECOND " up' | ip -batch -",
			 prefix, host + 1,
			 strchr(prefix, ':') ? "64 nodad" : "24");
	}
}

void rails_shape(const char *iface, const char *rate)
{
	for (int host = 1; host >= 0; host--) {
		host_enter(host);
		host_run(
			"tc qdisc replace dev %s root tbf rate %s burst 128k latency 20ms",
			iface, rate);
	}
}

uint64_t rails_bytes(const char *iface)
{
	FILE *file;
	char line[256], name[32];
	uint64_t sum = 0;

	host_enter(0);
	file = fopen("/proc/self/net/dev", "re");
	MUST(file);
	snprintf(name, sizeof(name), " %s:", iface);
	while (fgets(line, sizeof(line), file)) {
		char *next = strstr(line, name);

		if (!next)
			continue;
		next += strlen(name);
		/* The first column has the bytes received, and the ninth those sent. */
		for (int column = 0; column < 9; column++)
			sum += strtoull(next, &next, 10) * (column % 8 == 0);
	}
	fclose(file);
	return sum;
}
