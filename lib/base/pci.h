/* SPDX-License-Identifier: MIT */
/* How far apart two devices are, by the PCI topology in sysfs. */
#ifndef SHIM_BASE_PCI_H
#define SHIM_BASE_PCI_H

#include "base/util.h"

/* Nearer is less. Below PCI_HOST_BRIDGE, it counts the bridges between them. */
enum pci_distance {
	PCI_HOST_BRIDGE = 64,
	PCI_NUMA_NODE,
	PCI_FAR,
};

static inline uint64_t pci_address(uint32_t domain, uint8_t bus, uint8_t slot,
				   uint8_t function)
{
	return (uint64_t)domain << 16 | bus << 8 | slot << 3 | function;
}

/* Between the device at @address and a network interface. PCI_FAR if unknown. */
unsigned int pci_distance(const char *sysfs, uint64_t address,
			  const char *iface);

#endif
