// SPDX-License-Identifier: MIT
#include "path/address.h"

#include <endian.h>
#include <string.h>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"

_Static_assert(sizeof(struct address) == SHIM_ADDRESS_SIZE, "address layout");

int address_create(struct address *address)
{
	uint8_t boot_id[BOOT_ID_SIZE];
	int err;

	*address = (struct address){ .version = ADDRESS_VERSION };
	host_boot_id(boot_id);
	memcpy(address->host, boot_id, sizeof(address->host));

	err = random_fill(address->id, sizeof(address->id));
	address->id[0] |= 1;
	return err ?: random_fill(address->secret, sizeof(address->secret));
}

int address_decode(const struct shim_address *bytes, struct address *address)
{
	if (!bytes)
		return fail(EINVAL, "the address is NULL");
	memcpy(address, bytes, sizeof(*address));

	if (address->version > ADDRESS_VERSION)
		return fail(
			EPROTONOSUPPORT,
			"the address has format %u, but this libshim reads format %u; upgrade it",
			address->version, ADDRESS_VERSION);
	if (!address->version || !address->paths || !address_id(address))
		return fail(EINVAL,
			    "these bytes are not an endpoint's address");
	return 0;
}

uint64_t address_id(const struct address *address)
{
	uint64_t id;

	memcpy(&id, address->id, sizeof(id));
	return le64toh(id);
}

bool address_may_be_local(const struct address *ours,
			  const struct address *theirs)
{
	return !memcmp(ours->host, theirs->host, sizeof(ours->host)) ||
	       all_zero(ours->host, sizeof(ours->host)) ||
	       all_zero(theirs->host, sizeof(theirs->host));
}

int shim_address_format(const struct shim_address *address, char *text,
			size_t size)
{
	struct address decoded;

	return address_decode(address, &decoded) ?:
		       text_format("address", address, sizeof(*address), text,
				   size);
}

int shim_address_parse(const char *text, struct shim_address *address)
{
	struct shim_address bytes;
	struct address decoded;
	int err = address ? text_parse("address", text, &bytes, sizeof(bytes)) :
			    fail(EINVAL, "the result pointer is NULL");

	if (!err)
		err = address_decode(&bytes, &decoded);
	if (!err)
		*address = bytes;
	return err;
}
