// SPDX-License-Identifier: GPL-2.0
#include "far.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void must_run(const char *command)
{
	/* NOLINTNEXTLINE(cert-env33-c): the commands are the test's own */
	MUST(!system(command));
}

void far_create(void)
{
	if (!access("/sys/class/infiniband/" FAR_DEVICE, F_OK))
		return;
	/* Both addresses are this host's, which ARP would not answer. */
	must_run("set -e; cd /sys/class/net;"
		 "echo 1 >/proc/sys/net/ipv4/conf/" NEAR_IFACE "/accept_local;"
		 "echo 1 >/proc/sys/net/ipv4/conf/" FAR_IFACE "/accept_local;"
		 "read near <" NEAR_IFACE "/address;"
		 "read far <" FAR_IFACE "/address;"
		 "ip -batch - <<END\n"
		 "address replace 192.0.2.2/24 dev " FAR_IFACE "\n"
		 "neighbour replace 192.0.2.2 lladdr $far dev " NEAR_IFACE "\n"
		 "neighbour replace 192.0.2.1 lladdr $near dev " FAR_IFACE "\n"
		 "END\n"
		 "rdma link add " FAR_DEVICE " type rxe netdev " FAR_IFACE ";"
		 "chmod 666 /dev/infiniband/uverbs*");
}

void use_iface(const char *iface)
{
	MUST(!setenv("TEST_RDMA_IFACE", iface, 1));
}

void far_pair_open(struct side *near, struct side *far,
		   const struct shim_endpoint_opts *opts)
{
	use_iface(NEAR_IFACE);
	side_open(near, opts);
	use_iface(FAR_IFACE);
	side_open(far, opts);
	pair_connect(near, far);
	must_exchange(near, 1);
	MUST(side_info(near).path == SHIM_PATH_VERBS);
}

void set_loss(int near_percent, int far_percent)
{
	char command[256];

	snprintf(command, sizeof(command),
		 "tc -batch - <<END\n"
		 "qdisc replace dev " NEAR_IFACE " root netem loss %d%%\n"
		 "qdisc replace dev " FAR_IFACE " root netem loss %d%%\n"
		 "END",
		 near_percent, far_percent);
	must_run(command);
}
