// SPDX-License-Identifier: MIT
/* The entry point, and how libshim's errors become libfabric's. */
#include <stdio.h>

#include "info.h"

struct fi_provider provider = {
	.version = FI_VERSION(0, 1),
	.fi_version = NEWEST_API,
	.name = PROVIDER_NAME,
	.getinfo = info_get,
	.fabric = fabric_open,
};

FI_EXT_INI;

FI_EXT_INI
{
	tunables_define();
	return &provider;
}

int fabric_errno(int error)
{
	switch (error) {
	case ENOKEY:
		return FI_ENOKEY;
	case ERANGE:
		return FI_EACCES;
	case EPIPE:
		return FI_ECONNRESET;
	case EPROTO:
		return FI_EREMOTEIO;
	case EPROTONOSUPPORT:
		return FI_EOPNOTSUPP;
	case ECHILD:
		return FI_EOPBADSTATE;
	default:
		return error;
	}
}

int fabric_failure(int err)
{
	if (err == -EAGAIN)
		return -FI_EAGAIN;
	return refuse(fabric_errno(-err), "%s\n", shim_last_error());
}

ssize_t call_unsupported(void)
{
	return -FI_ENOSYS;
}

size_t text_copy(char *buf, size_t size, const char *text)
{
	return (size_t)snprintf(buf, buf ? size : 0, "%s", text) + 1;
}
