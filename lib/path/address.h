/* SPDX-License-Identifier: MIT */
/* What the 64 bytes of a struct shim_address mean. */
#ifndef SHIM_PATH_ADDRESS_H
#define SHIM_PATH_ADDRESS_H

#include <shim/endpoint.h>

#include "base/secret.h"

#define ADDRESS_VERSION 1

/* All bytes, so that the layout is the same on every host. */
struct address {
	uint8_t version;
	/* Mask of the SHIM_PATH_* that the endpoint listens on. */
	uint8_t paths;
	/* In network byte order. */
	uint8_t tcp_port[2];
	uint8_t verbs_port[2];
	/* Tells the network namespaces of a host apart; zeros if unknown. */
	uint8_t network[4];
	/* Mask of the paths that found no free port. */
	uint8_t out_of_ports;
	/* Written as zeros and ignored, like the bits of paths to come. */
	uint8_t reserved[5];
	/* Random and public: names the endpoint and its sockets. */
	uint8_t id[8];
	/* Part of the boot id; zeros if that is unknown. */
	uint8_t host[8];
	/* IPv6, or IPv4 mapped into it. */
	uint8_t ip[16];
	uint8_t secret[SECRET_SIZE];
};

/* Makes a new identity, with no path yet. */
int address_create(struct address *address);

int address_decode(const struct shim_address *bytes, struct address *address);

/* Never 0. Orders endpoints the same way on every host. */
uint64_t address_id(const struct address *address);

/* False only if the two are known to run on different kernels. */
bool address_may_be_local(const struct address *ours,
			  const struct address *theirs);

#endif
