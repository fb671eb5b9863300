// SPDX-License-Identifier: GPL-2.0
/* The same transfers through UCX: tagged messages, and one get for each block. */
#include "gpu.h"

#include <string.h>
#include <ucp/api/ucp.h>

#define WINDOW 256

struct ucx {
	struct pair *pair;
	ucp_context_h context;
	ucp_worker_h worker;
	ucp_ep_h ep;
	ucp_mem_h memory;
	ucp_rkey_h rkey;
	char *buffer;
	char *remote;
	uint64_t lists;
};

static const ucp_request_param_t no_options;

static void check(ucs_status_t status)
{
	if (status != UCS_OK)
		bench_fail("use UCX", ucs_status_string(status));
}

static void await(struct ucx *ucx, void *request)
{
	if (!UCS_PTR_IS_PTR(request)) {
		check(UCS_PTR_STATUS(request));
		return;
	}
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(ucx->worker);
	check(ucp_request_check_status(request));
	ucp_request_free(request);
}

/* Without it, UCX would touch device memory with the CPU. */
static bool supports(ucp_context_h context, enum shim_mem_kind kind)
{
	static const char *const names[] = { [SHIM_MEM_HOST] = "host",
					     [SHIM_MEM_CUDA] = "cuda",
					     [SHIM_MEM_ZE] = "ze-device",
					     [SHIM_MEM_ROCR] = "rocm" };
	ucp_context_attr_t attr = { .field_mask = UCP_ATTR_FIELD_MEMORY_TYPES };

	check(ucp_context_query(context, &attr));
	for (int type = 0; type < UCS_MEMORY_TYPE_LAST; type++)
		if (attr.memory_types & 1u << type &&
		    !strcmp(ucs_memory_type_names[type], names[kind]))
			return true;
	return false;
}

/* Returns the other process's @bytes, until the next call. */
static void *swap(struct pair *pair, const void *bytes, size_t len)
{
	static char both[2][8 * KIB];

	if (len > sizeof(both[0]))
		bench_fail("use UCX", "its address is too long");
	memcpy(both[pair->is_parent], bytes, len);
	pair_agree(pair, true, both[true], sizeof(both[0]));
	pair_agree(pair, false, both[false], sizeof(both[0]));
	return both[!pair->is_parent];
}

static void connect_both(struct ucx *ucx, size_t size)
{
	const ucp_mem_map_params_t range = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
			      UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = ucx->buffer,
		.length = size,
	};
	ucp_ep_params_t peer = { .field_mask =
					 UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t len;
	void *key;

	check(ucp_worker_create(ucx->context, &(ucp_worker_params_t){},
				&ucx->worker));
	check(ucp_worker_get_address(ucx->worker, &address, &len));
	peer.address = swap(ucx->pair, address, len);
	check(ucp_ep_create(ucx->worker, &peer, &ucx->ep));
	ucp_worker_release_address(ucx->worker, address);

	check(ucp_mem_map(ucx->context, &range, &ucx->memory));
	check(ucp_rkey_pack(ucx->context, ucx->memory, &key, &len));
	check(ucp_ep_rkey_unpack(ucx->ep, swap(ucx->pair, key, len),
				 &ucx->rkey));
	ucp_rkey_buffer_release(key);
	pair_agree(ucx->pair, false, &ucx->remote, sizeof(ucx->remote));
}

struct ucx *ucx_open(struct pair *pair, enum shim_mem_kind kind, void *buffer,
		     size_t size)
{
	const ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA,
	};
	static const char *const transports[] = { [SHIM_MEM_HOST] = "sm",
						  [SHIM_MEM_CUDA] = "sm,cuda",
						  [SHIM_MEM_ZE] = "sm,ze",
						  [SHIM_MEM_ROCR] = "sm,rocm" };
	static struct ucx ucx;
	ucp_config_t *config;

	ucx = (struct ucx){ .pair = pair, .buffer = buffer, .remote = buffer };
	check(ucp_config_read(NULL, NULL, &config));
	check(ucp_config_modify(config, "TLS", transports[kind]));
	check(ucp_init(&params, config, &ucx.context));
	ucp_config_release(config);
	if (!supports(ucx.context, kind)) {
		ucp_cleanup(ucx.context);
		return NULL;
	}
	connect_both(&ucx, size);
	return &ucx;
}

void ucx_message(struct ucx *ucx, size_t len)
{
	await(ucx, ucx->pair->is_parent ?
			   ucp_tag_recv_nbx(ucx->worker, ucx->buffer, len, 0, 0,
					    &no_options) :
			   ucp_tag_send_nbx(ucx->ep, ucx->buffer, len, 0,
					    &no_options));
}

void ucx_list(struct ucx *ucx, const struct shim_rma_segment *segments,
	      size_t count)
{
	_Atomic uint64_t *read = &ucx->pair->lines[1].value;
	void *requests[WINDOW] = {};

	ucx->lists++;
	if (!ucx->pair->is_parent) {
		while (*read < ucx->lists)
			ucp_worker_progress(ucx->worker);
		return;
	}
	for (size_t i = 0; i < count + WINDOW; i++) {
		await(ucx, requests[i % WINDOW]);
		if (i < count)
			requests[i % WINDOW] = ucp_get_nbx(
				ucx->ep, segments[i].buf, segments[i].len,
				(uintptr_t)ucx->remote + segments[i].offset,
				ucx->rkey, &no_options);
	}
	*read = ucx->lists;
}

void ucx_progress(struct ucx *ucx)
{
	ucp_worker_progress(ucx->worker);
}

void ucx_close(struct ucx *ucx)
{
	ucp_rkey_destroy(ucx->rkey);
	ucp_mem_unmap(ucx->context, ucx->memory);
	ucp_worker_destroy(ucx->worker);
	ucp_cleanup(ucx->context);
}
