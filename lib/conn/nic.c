// SPDX-License-Identifier: MIT
/* Which of the endpoint's interfaces suit those of a peer, or a device. */
#include "base/pci.h"
#include "conn/rail.h"

/* The better pairs are made first. */
enum pairing {
	SAME_SUBNET,
	THROUGH_GATEWAY,
	/* One end has more NICs than the other, whose NIC may be faster. */
	ONE_SHARED,
	PAIRINGS
};

static int nic_with_ip(const struct conn_set *set, const void *ip)
{
	for (unsigned int i = 0; i < set->nic_count; i++)
		if (!memcmp(&set->nics[i].addr.iface.ip, ip,
			    sizeof(struct in6_addr)))
			return (int)i;
	return -1;
}

static bool reaches(const struct iface_addr *ours,
		    const struct wire_nic *theirs, enum pairing how)
{
	struct in6_addr ip;

	memcpy(&ip, theirs->ip, sizeof(ip));
	if (inet_is_loopback(&ip) ||
	    (how == THROUGH_GATEWAY && ours->route < ROUTE_GATEWAY))
		return false;
	return inet_in_subnet(&ip, &ours->iface.ip,
			      how == THROUGH_GATEWAY ? 0 : ours->prefix_bits);
}

static void pair_by(const struct connection *conn,
		    const struct wire_nic *theirs, unsigned int count,
		    enum pairing how)
{
	const struct conn_set *set = conn->set;
	const bool same_host = nic_with_ip(set, theirs->ip) >= 0;
	struct rails *rails = conn->rails;

	for (unsigned int i = 0; i < set->nic_count * count; i++) {
		const unsigned int ours = i / count, other = i % count;
		bool ours_used = false, other_used = false;

		for (unsigned int j = 0; j < rails->count; j++) {
			ours_used |= rails->at[j].nic == ours;
			other_used |= rails->at[j].their_nic == other;
		}
		/* An address that we have too, like docker0's, leads nowhere. */
		if (ours_used + other_used > (how == ONE_SHARED) ||
		    rails->count == RAILS_MAX ||
		    (!same_host && nic_with_ip(set, theirs[other].ip) >= 0) ||
		    !reaches(&set->nics[ours].addr, &theirs[other], how))
			continue;
		rails->at[rails->count].nic = ours;
		rails->at[rails->count++].their_nic = other;
	}
}

void nics_pair(const struct connection *conn, const struct wire_nic *theirs,
	       unsigned int count)
{
	const struct link *link = conn->link;
	const struct in6_addr local = inet_local_ip(link->inet->watch.fd);
	const int routed = nic_with_ip(conn->set, &local);

	if (inet_pins_rails(link->ops)) {
		/* Sockets within a host use no NIC. */
		if (nic_with_ip(conn->set, theirs->ip) >= 0)
			return;
		/* The routes chose the interface of the first link. */
		if (routed >= 0)
			conn->rails->at[0].nic = routed;
	}
	for (enum pairing how = 0; how < PAIRINGS; how++)
		pair_by(conn, theirs, count, how);
}

static unsigned int distance_to(struct nic *nic, uint64_t pci)
{
	size_t i = 0;

	while (i < ARRAY_SIZE(nic->devices) - 1 && nic->devices[i].pci &&
	       nic->devices[i].pci != pci)
		i++;
	if (nic->devices[i].pci != pci) {
		nic->devices[i].pci = pci;
		nic->devices[i].distance = pci_distance("/sys", pci,
							nic->addr.name);
	}
	return nic->devices[i].distance;
}

uint8_t nics_nearest(struct conn_set *set, uint64_t pci)
{
	unsigned int least = PCI_FAR;
	uint8_t mask = 0;

	for (unsigned int i = 0; i < set->nic_count; i++) {
		const unsigned int distance =
			pci ? distance_to(&set->nics[i], pci) : PCI_FAR;

		if (distance < least)
			mask = 0;
		if (distance <= least) {
			least = distance;
			mask |= 1u << i;
		}
	}
	return mask;
}
