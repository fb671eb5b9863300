// SPDX-License-Identifier: MIT
/* fi_getopt(), fi_setopt() and fi_cancel(). */
#include "ep.h"

static int give(void *out, size_t *len, const void *value, size_t size)
{
	const size_t room = *len;

	*len = size;
	if (room < size)
		return -FI_ETOOSMALL;
	memcpy(out, value, size);
	return 0;
}

/* 0 if @name is not the option of a fixed limit. */
static size_t limit_of(int name)
{
	switch (name) {
	case OPT_MAX_MSG_SIZE:
	case OPT_MAX_TAGGED_SIZE:
	case OPT_MAX_RMA_SIZE:
		return MSG_SIZE_MAX;
	case OPT_MAX_ATOMIC_SIZE:
		return SHIM_ATOMIC_LEN_MAX;
	case OPT_INJECT_MSG_SIZE:
	case OPT_INJECT_TAGGED_SIZE:
	case OPT_INJECT_RMA_SIZE:
	case OPT_INJECT_ATOMIC_SIZE:
		return SHIM_INJECT_MAX;
	default:
		return 0;
	}
}

static int get(const struct ep *ep, int name, void *value, size_t *len)
{
	const size_t limit = limit_of(name);
	bool permitted;

	switch (name) {
	case FI_OPT_MIN_MULTI_RECV:
		return give(value, len, &ep->min_multi_recv, sizeof(size_t));
	case FI_OPT_FI_HMEM_P2P:
		return give(value, len, &ep->hmem_p2p, sizeof(int));
	case OPT_CUDA_API_PERMITTED:
		permitted = !(ep->opts.flags & SHIM_ENDPOINT_NO_VENDOR_CALLS);
		return give(value, len, &permitted, sizeof(permitted));
	case OPT_SHARED_MEMORY_PERMITTED:
		permitted = ep->opts.paths & SHIM_PATH_SHM;
		return give(value, len, &permitted, sizeof(permitted));
	default:
		return limit ? give(value, len, &limit, sizeof(limit)) :
			       -FI_ENOPROTOOPT;
	}
}

static int set_hmem_p2p(struct ep *ep, int mode)
{
	if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED)
		return -FI_EINVAL;
	if (mode == FI_HMEM_P2P_REQUIRED || mode == FI_HMEM_P2P_DISABLED)
		return refuse(FI_EOPNOTSUPP,
			      "libshim chooses how device memory moves\n");
	ep->hmem_p2p = mode;
	return 0;
}

static int permit_cuda(struct ep *ep, bool permitted)
{
	struct shim_support cuda = { .struct_size = sizeof(cuda) };
	int err = shim_mem_kind_support(ep->domain->ctx, SHIM_MEM_CUDA, &cuda);

	if (err)
		return fabric_failure(err);
	if (cuda.error)
		return refuse(FI_EINVAL, "CUDA: %s\n", cuda.detail);
	/* Without FI_HMEM, an endpoint makes no such call anyway. */
	if (!permitted && ep->caps & FI_HMEM)
		return refuse(FI_EOPNOTSUPP,
			      "CUDA memory cannot be moved without its API\n");
	return 0;
}

static int set(struct ep *ep, int name, const void *value, size_t len)
{
	switch (name) {
	case FI_OPT_MIN_MULTI_RECV:
		if (len != sizeof(size_t))
			return -FI_EINVAL;
		ep->min_multi_recv = *(const size_t *)value;
		return 0;
	case FI_OPT_FI_HMEM_P2P:
		if (len != sizeof(int))
			return -FI_EINVAL;
		return set_hmem_p2p(ep, *(const int *)value);
	case OPT_CUDA_API_PERMITTED:
		if (len != sizeof(bool))
			return -FI_EINVAL;
		return permit_cuda(ep, *(const bool *)value);
	case OPT_SHARED_MEMORY_PERMITTED:
		if (len != sizeof(bool))
			return -FI_EINVAL;
		if (ep->shim)
			return refuse(FI_EOPBADSTATE,
				      "the endpoint has its address already\n");
		ep->opts.paths &= ~SHIM_PATH_SHM;
		if (*(const bool *)value)
			ep->opts.paths |= SHIM_PATH_SHM;
		return 0;
	default:
		if (!limit_of(name))
			return -FI_ENOPROTOOPT;
		/* A lower limit would save nothing. */
		if (len != sizeof(size_t) ||
		    *(const size_t *)value > limit_of(name))
			return -FI_EINVAL;
		return 0;
	}
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	struct ep *ep = ep_from(fid);
	int err;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (!value || !len)
		return -FI_EINVAL;
	domain_enter(ep->domain);
	err = get(ep, name, value, len);
	domain_leave(ep->domain);
	return err;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value,
		     size_t len)
{
	struct ep *ep = ep_from(fid);
	int err;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (!value)
		return -FI_EINVAL;
	domain_enter(ep->domain);
	err = set(ep, name, value, len);
	domain_leave(ep->domain);
	return err;
}

/* To libfabric it is no error if the operation has completed already. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct ep *ep = ep_from(fid);
	int err = 0;

	domain_enter(ep->domain);
	if (ep->enabled && context)
		err = shim_cancel(ep->shim, context);
	domain_leave(ep->domain);
	return err == -ENOENT ? 0 : fabric_result(err);
}

struct fi_ops_ep ep_ops = {
	.size = sizeof(ep_ops),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = UNSUPPORTED,
	.rx_ctx = UNSUPPORTED,
	.rx_size_left = UNSUPPORTED,
	.tx_size_left = UNSUPPORTED,
};
