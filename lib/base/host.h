/* SPDX-License-Identifier: MIT */
/* The identity of the running kernel. */
#ifndef SHIM_BASE_HOST_H
#define SHIM_BASE_HOST_H

#include <stdint.h>

#define BOOT_ID_SIZE 16

/* All zeros where /proc is hidden: treat that as "may be any host". */
void host_boot_id(uint8_t id[BOOT_ID_SIZE]);

#endif
