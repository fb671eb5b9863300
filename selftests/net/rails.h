/* SPDX-License-Identifier: GPL-2.0 */
/* Two hosts with two links between them. */
#ifndef SELFTESTS_NET_RAILS_H
#define SELFTESTS_NET_RAILS_H

#include "net/hosts.h"
#include "net/node.h"

#define SECOND "wire2"
#define BOTH WIRE "," SECOND

/* After hosts_make(). SECOND has the address @prefix followed by 1 or 2. */
void rails_add_link(const char *prefix);
/* Limits what each host sends by @iface. */
void rails_shape(const char *iface, const char *rate);
/* Bytes that have crossed @iface in both directions. Enters host 0. */
uint64_t rails_bytes(const char *iface);

#endif
