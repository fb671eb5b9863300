// SPDX-License-Identifier: MIT
#include "domain.h"
#include "eq.h"
#include "sets.h"

static int fabric_close(struct fid *fid)
{
	struct fabric *fabric = container_of(fid, struct fabric, fid.fid);

	if (fabric->users)
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

static struct fi_ops fabric_fid_ops = FID_OPS(fabric_close, UNSUPPORTED,
					      UNSUPPORTED);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(fabric_ops),
	.domain = domain_open,
	.passive_ep = UNSUPPORTED,
	.eq_open = eq_open,
	.wait_open = wait_set_open,
	.trywait = fabric_trywait,
};

int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
		void *context)
{
	struct fabric *fabric;

	if (attr->name && strcmp(attr->name, PROVIDER_NAME) != 0)
		return -FI_ENODATA;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = fid_make(FI_CLASS_FABRIC, &fabric_fid_ops, context);
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	*fid = &fabric->fid;
	return 0;
}
