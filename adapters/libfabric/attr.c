// SPDX-License-Identifier: MIT
/* The provider's attributes, checked against hints and fitted to them. */
#include "info.h"

#define TX_CAPS                                                         \
	(MSG_CAPS | RMA_CAPS | FI_HMEM | FI_SEND | FI_READ | FI_WRITE | \
	 FI_FENCE)
#define RX_CAPS                                                    \
	(MSG_CAPS | RMA_CAPS | FI_HMEM | FI_RECV | REMOTE_ACCESS | \
	 FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV | FI_RMA_EVENT)
#define ALL_CAPS (TX_CAPS | RX_CAPS | COMM_CAPS)
/* What an owner needs; see owner.h. They are given only if asked for. */
#define OWNER_CAPS (FI_AV_USER_ID | (HAVE_PEER_API ? FI_PEER : 0))
#define DOMAIN_CAPS (COMM_CAPS | OWNER_CAPS | FI_DIRECTED_RECV)
/* Before API 1.5, FI_REMOTE_CQ_DATA was a capability. */
#define KNOWN_CAPS (ALL_CAPS | OWNER_CAPS | FI_REMOTE_CQ_DATA)

#define MSG_ORDER                                                   \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

#define PROTOCOL (PROV_SPECIFIC | 0x5348)
#define PROTOCOL_VERSION 1
/* Any split of the 64 bits works; this is how libfabric says so. */
#define ANY_TAG_FORMAT 0xaaaaaaaaaaaaaaaaULL

/* Queues grow on demand, but programs size their own arrays by these. */
#define QUEUE_SIZE 4096
#define QUEUE_SIZE_MAX (SHIM_OPS_MAX / 2)
/* lnx passes our limits on as its own, and then refuses any above these. */
#define LNX_RX_SIZE 1024
#define LNX_IOV_LIMIT 4
#define OBJECTS 1024
#define OBJECTS_MAX 65536
#define REGIONS_MAX (1u << 20)

#define BASIC_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define MR_BITS_API FI_VERSION(1, 5)

#define REQUIRE(condition)                                               \
	((condition) || ({                                               \
		 FI_INFO(&provider, FI_LOG_CORE, "the hints fail: %s\n", \
			 #condition);                                    \
		 false;                                                  \
	 }))

static size_t at_least(size_t asked, size_t usual)
{
	return asked > usual ? asked : usual;
}

uint64_t caps_complete(uint64_t asked)
{
	uint64_t caps = asked & ~OWNER_CAPS ? asked : ALL_CAPS;

	caps |= asked;
	if (!(caps & (MSG_CAPS | RMA_CAPS)))
		caps |= (caps & (RMA_MODIFIERS | FI_RMA_EVENT) ? RMA_CAPS : 0) |
			MSG_CAPS;
	if (caps & MSG_CAPS && !(caps & MSG_MODIFIERS))
		caps |= MSG_MODIFIERS;
	if (caps & RMA_CAPS && !(caps & RMA_MODIFIERS))
		caps |= RMA_MODIFIERS;
	if (caps & FI_MSG && caps & FI_RECV)
		caps |= FI_MULTI_RECV;
	if (!(caps & COMM_CAPS))
		caps |= FI_REMOTE_COMM;
	return caps | FI_LOCAL_COMM;
}

static bool tx_supported(const struct fi_tx_attr *tx, uint64_t caps)
{
	return !tx || (REQUIRE(!(tx->caps & ~caps)) &&
		       REQUIRE(!(tx->op_flags & ~TX_OP_FLAGS)) &&
		       REQUIRE(!(tx->msg_order & ~MSG_ORDER)) &&
		       REQUIRE(!tx->comp_order) &&
		       REQUIRE(tx->inject_size <= SHIM_INJECT_MAX) &&
		       REQUIRE(tx->size <= QUEUE_SIZE_MAX) &&
		       REQUIRE(tx->iov_limit <= SHIM_IOV_MAX) &&
		       REQUIRE(tx->rma_iov_limit <= 1));
}

static bool rx_supported(const struct fi_rx_attr *rx, uint64_t caps)
{
	return !rx || (REQUIRE(!(rx->caps & ~caps)) &&
		       REQUIRE(!(rx->op_flags & ~RX_OP_FLAGS)) &&
		       REQUIRE(!(rx->msg_order & ~MSG_ORDER)) &&
		       REQUIRE(!rx->comp_order) &&
		       REQUIRE(rx->size <= QUEUE_SIZE_MAX) &&
		       REQUIRE(rx->iov_limit <= SHIM_IOV_MAX));
}

static bool ep_supported(const struct fi_ep_attr *ep)
{
	return !ep || (REQUIRE(!ep->type || ep->type == FI_EP_RDM) &&
		       REQUIRE(!ep->protocol || ep->protocol == PROTOCOL) &&
		       REQUIRE(ep->protocol_version <= PROTOCOL_VERSION) &&
		       REQUIRE(ep->max_msg_size <= MSG_SIZE_MAX) &&
		       REQUIRE(ep->max_order_raw_size <= SHIM_ATOMIC_LEN_MAX) &&
		       REQUIRE(ep->max_order_war_size <= SHIM_ATOMIC_LEN_MAX) &&
		       REQUIRE(ep->max_order_waw_size <= SHIM_ATOMIC_LEN_MAX) &&
		       REQUIRE(ep->tx_ctx_cnt <= 1 && ep->rx_ctx_cnt <= 1) &&
		       REQUIRE(!ep->auth_key_size));
}

static bool limits_supported(const struct fi_domain_attr *domain)
{
	return REQUIRE(domain->mr_key_size <= sizeof(uint64_t)) &&
	       REQUIRE(domain->cq_data_size <= sizeof(uint64_t)) &&
	       REQUIRE(domain->cq_cnt <= OBJECTS_MAX) &&
	       REQUIRE(domain->cntr_cnt <= OBJECTS_MAX) &&
	       REQUIRE(domain->ep_cnt <= OBJECTS_MAX) &&
	       REQUIRE(domain->tx_ctx_cnt <= OBJECTS_MAX) &&
	       REQUIRE(domain->rx_ctx_cnt <= OBJECTS_MAX) &&
	       REQUIRE(domain->max_ep_tx_ctx <= 1) &&
	       REQUIRE(domain->max_ep_rx_ctx <= 1) &&
	       REQUIRE(!domain->max_ep_stx_ctx && !domain->max_ep_srx_ctx) &&
	       REQUIRE(domain->mr_iov_limit <= 1) &&
	       REQUIRE(domain->mr_cnt <= REGIONS_MAX) &&
	       REQUIRE(domain->max_err_data <= SHIM_ERROR_TEXT_MAX);
}

/* Older programs have no such fields. */
static bool newer_fields_supported(uint32_t version,
				   const struct fi_domain_attr *domain)
{
#if FI_MAJOR_VERSION >= 2
	return version < FI_VERSION(2, 0) ||
	       (REQUIRE(!domain->max_ep_auth_key) &&
		REQUIRE(!domain->max_group_id));
#else
	return true;
#endif
}

static bool domain_supported(uint32_t version,
			     const struct fi_domain_attr *domain)
{
	return !domain ||
	       (REQUIRE(domain->threading <= FI_THREAD_ENDPOINT) &&
		REQUIRE(domain->control_progress <= PROGRESS_CONTROL_UNIFIED) &&
		REQUIRE(domain->data_progress <= PROGRESS_CONTROL_UNIFIED) &&
		REQUIRE(domain->resource_mgmt <= FI_RM_ENABLED) &&
		REQUIRE(domain->av_type <= FI_AV_TABLE) &&
		REQUIRE(version >= MR_BITS_API ||
			domain->mr_mode <= MR_SCALABLE) &&
		REQUIRE(!(domain->caps & ~DOMAIN_CAPS)) &&
		REQUIRE(!domain->auth_key_size) && limits_supported(domain) &&
		newer_fields_supported(version, domain));
}

bool attrs_supported(uint32_t version, const struct fi_info *hints)
{
	const struct fi_fabric_attr *fabric = hints->fabric_attr;
	const uint64_t caps = caps_complete(hints->caps);
	const bool has_thread = hints->domain_attr &&
				hints->domain_attr->data_progress ==
					FI_PROGRESS_AUTO;

	/* An owner's callbacks must not run on our thread. */
	return REQUIRE(!(caps & FI_PEER && has_thread)) &&
	       REQUIRE(!(hints->caps & ~KNOWN_CAPS)) &&
	       REQUIRE(hints->addr_format == FI_FORMAT_UNSPEC) &&
	       REQUIRE(!fabric || !fabric->name ||
		       !strcmp(fabric->name, PROVIDER_NAME)) &&
	       ep_supported(hints->ep_attr) &&
	       tx_supported(hints->tx_attr, caps) &&
	       rx_supported(hints->rx_attr, caps) &&
	       domain_supported(version, hints->domain_attr);
}

static uint64_t context_caps(uint64_t asked, uint64_t caps)
{
	return asked ? caps_complete(asked) & caps : caps;
}

static void fill_tx(struct fi_tx_attr *tx, const struct fi_tx_attr *asked,
		    uint64_t caps)
{
	tx->caps = context_caps(asked->caps, caps & TX_CAPS);
	tx->op_flags = asked->op_flags;
	tx->msg_order = MSG_ORDER;
	tx->inject_size = SHIM_INJECT_MAX;
	tx->size = at_least(asked->size, QUEUE_SIZE);
	tx->iov_limit = SHIM_IOV_MAX;
	tx->rma_iov_limit = 1;
}

static void fill_rx(struct fi_rx_attr *rx, const struct fi_rx_attr *asked,
		    uint64_t caps)
{
	rx->caps = context_caps(asked->caps, caps & RX_CAPS);
	rx->op_flags = asked->op_flags;
	rx->msg_order = MSG_ORDER;
	/* Past its budget, an unexpected message waits at its sender. */
	rx->total_buffered_recv = asked->total_buffered_recv;
	rx->size = at_least(asked->size,
			    caps & FI_PEER ? LNX_RX_SIZE : QUEUE_SIZE);
	rx->iov_limit = caps & FI_PEER ?
				at_least(asked->iov_limit, LNX_IOV_LIMIT) :
				SHIM_IOV_MAX;
}

static void fill_ep(struct fi_ep_attr *ep, const struct fi_ep_attr *asked)
{
	ep->type = FI_EP_RDM;
	ep->protocol = PROTOCOL;
	ep->protocol_version = PROTOCOL_VERSION;
	ep->max_msg_size = MSG_SIZE_MAX;
	ep->max_order_raw_size = SHIM_ATOMIC_LEN_MAX;
	ep->max_order_war_size = SHIM_ATOMIC_LEN_MAX;
	ep->max_order_waw_size = SHIM_ATOMIC_LEN_MAX;
	ep->mem_tag_format = asked->mem_tag_format ?: ANY_TAG_FORMAT;
	ep->tx_ctx_cnt = 1;
	ep->rx_ctx_cnt = 1;
}

/* No mode is needed. Those kept give random keys and real addresses. */
static int mr_mode_for(uint32_t version, int offered)
{
	if (offered == MR_BASIC || offered == MR_SCALABLE)
		return offered;
	return version < MR_BITS_API ? MR_SCALABLE : offered & BASIC_MR_MODE;
}

static void fill_domain(struct fi_domain_attr *domain,
			const struct fi_domain_attr *asked, uint32_t version,
			uint64_t caps)
{
	domain->threading = asked->threading ?: FI_THREAD_SAFE;
	/* Control calls finish before they return, so only data needs a thread. */
	domain->control_progress = asked->control_progress ?: FI_PROGRESS_AUTO;
	domain->data_progress = asked->data_progress ?: FI_PROGRESS_MANUAL;
	domain->resource_mgmt = asked->resource_mgmt ?: FI_RM_ENABLED;
	domain->av_type = asked->av_type ?: FI_AV_TABLE;
	domain->mr_mode = mr_mode_for(version, asked->mr_mode);
	domain->mr_key_size = sizeof(uint64_t);
	domain->cq_data_size = sizeof(uint64_t);
	domain->cq_cnt = at_least(asked->cq_cnt, OBJECTS);
	domain->cntr_cnt = at_least(asked->cntr_cnt, OBJECTS);
	domain->ep_cnt = at_least(asked->ep_cnt, OBJECTS);
	domain->tx_ctx_cnt = at_least(asked->tx_ctx_cnt, OBJECTS);
	domain->rx_ctx_cnt = at_least(asked->rx_ctx_cnt, OBJECTS);
	domain->max_ep_tx_ctx = 1;
	domain->max_ep_rx_ctx = 1;
	domain->mr_iov_limit = 1;
	domain->mr_cnt = REGIONS_MAX;
	domain->caps = (caps & (COMM_CAPS | OWNER_CAPS)) | asked->caps;
	domain->max_err_data = SHIM_ERROR_TEXT_MAX;
}

void attrs_fill(uint32_t version, const struct fi_info *hints,
		struct fi_info *info)
{
	const struct fi_info *asked = hints ?: &(struct fi_info){};

	info->caps = caps_complete(asked->caps);
	info->addr_format = FI_FORMAT_UNSPEC;
	fill_tx(info->tx_attr, asked->tx_attr ?: &(struct fi_tx_attr){},
		info->caps);
	fill_rx(info->rx_attr, asked->rx_attr ?: &(struct fi_rx_attr){},
		info->caps);
	fill_ep(info->ep_attr, asked->ep_attr ?: &(struct fi_ep_attr){});
	fill_domain(info->domain_attr,
		    asked->domain_attr ?: &(struct fi_domain_attr){}, version,
		    info->caps);
}
