// SPDX-License-Identifier: MIT
#include "base/pci.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfile.h"

/* A VLAN on a bond on a NIC. */
#define STACKED_MAX 3

/* Gives the folder of the interface's device, or that of the one below it. */
static char *device_of_iface(const char *sysfs, const char *iface)
{
	char pattern[PATH_MAX], *device = NULL;
	const char *lower = "/lower_*/lower_*/lower_*";

	for (int depth = 0; depth <= STACKED_MAX && !device; depth++) {
		glob_t found;

		snprintf(pattern, sizeof(pattern), "%s/class/net/%s%.*s/device",
			 sysfs, iface, depth * (int)strlen("/lower_*"), lower);
		if (!glob(pattern, 0, NULL, &found))
			device = realpath(found.gl_pathv[0], NULL);
		globfree(&found);
	}
	return device;
}

static long numa_node(const char *device)
{
	char path[PATH_MAX], text[16];

	snprintf(path, sizeof(path), "%s/numa_node", device);
	return *sysfile_read(path, text, sizeof(text)) ?
		       strtol(text, NULL, 10) :
		       -1;
}

static unsigned int count_slashes(const char *text, size_t len)
{
	unsigned int count = 0;

	while (len--)
		count += text[len] == '/';
	return count;
}

/* Each is like /sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0. */
static unsigned int distance(const char *a, const char *b)
{
	const char *root = strstr(a, "/pci");
	size_t shared = 0;
	long node;

	for (const char *next = root; next; next = strstr(next + 1, "/pci"))
		root = next;
	for (size_t i = 0; a[i] && a[i] == b[i]; i++)
		if (a[i] == '/')
			shared = i + 1;

	if (root && a + shared > root + 1) {
		if (count_slashes(root + 1, a + shared - root - 1) == 1)
			return PCI_HOST_BRIDGE;
		return count_slashes(a + shared, strlen(a + shared)) +
		       count_slashes(b + shared, strlen(b + shared));
	}
	node = numa_node(a);
	return node >= 0 && node == numa_node(b) ? PCI_NUMA_NODE : PCI_FAR;
}

unsigned int pci_distance(const char *sysfs, uint64_t address,
			  const char *iface)
{
	char path[PATH_MAX], *device, *nic;
	unsigned int result;

	snprintf(path, sizeof(path), "%s/bus/pci/devices/%04x:%02x:%02x.%x",
		 sysfs, (uint32_t)(address >> 16), (uint8_t)(address >> 8),
		 (uint8_t)address >> 3, (uint8_t)address & 7);
	device = realpath(path, NULL);
	nic = device ? device_of_iface(sysfs, iface) : NULL;
	result = nic ? distance(device, nic) : PCI_FAR;
	free(device);
	free(nic);
	return result;
}
