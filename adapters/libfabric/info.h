/* SPDX-License-Identifier: MIT */
/* What the provider offers, and fi_getinfo(). */
#ifndef SHIM_PROVIDER_INFO_H
#define SHIM_PROVIDER_INFO_H

#include "provider.h"

/* The domain of a host that has no network, or may not list its interfaces. */
#define LOCAL_DOMAIN "local"

#define MSG_CAPS (FI_MSG | FI_TAGGED)
#define RMA_CAPS (FI_RMA | FI_ATOMIC)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define MSG_MODIFIERS (FI_SEND | FI_RECV)
#define RMA_MODIFIERS (FI_READ | FI_WRITE | REMOTE_ACCESS)
#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)

#define CONFIRM_FLAGS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)
#define TX_OP_FLAGS                                                       \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | CONFIRM_FLAGS | \
	 FI_MATCH_COMPLETE)
#define RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

#define MSG_SIZE_MAX                                               \
	((size_t)(SIZE_MAX / 2 < SHIM_MSG_LEN_MAX ? SIZE_MAX / 2 : \
						    SHIM_MSG_LEN_MAX))

/* attr.c */

/* Whether the provider can give all that @hints ask for. Logs why not. */
bool attrs_supported(uint32_t version, const struct fi_info *hints);
/* Fills in all but the names and addresses. @hints may be NULL. */
void attrs_fill(uint32_t version, const struct fi_info *hints,
		struct fi_info *info);
/* Adds what @asked implies; 0 asks for everything. */
uint64_t caps_complete(uint64_t asked);

/* info.c */
int info_get(uint32_t version, const char *node, const char *service,
	     uint64_t flags, const struct fi_info *hints,
	     struct fi_info **info);

#endif
