// SPDX-License-Identifier: MIT
/* The same reads as UCX's users make them: one ucp_get_nbx() for each block. */
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "lists.h"

/* Reads in flight. UCX is slower with many more, and no faster with fewer. */
#define WINDOW 256
/* Room for a worker's address or a remote key. */
#define PACKED_MAX 4096

struct ucx {
	struct pair *pair;
	const struct cache *cache;
	ucp_context_h context;
	ucp_worker_h worker;
	ucp_ep_h ep;
	/* The owner's layers, or the reader's target. */
	ucp_mem_h memory;
	ucp_rkey_h rkey;
	char *remote;
	size_t pending;
};

static void check(ucs_status_t status, const char *action)
{
	if (status != UCS_OK)
		bench_fail(action, ucs_status_string(status));
}

const char *ucx_version(void)
{
	return ucp_get_version_string();
}

static void start_worker(struct ucx *ucx, enum shim_path path)
{
	const ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				      .features = UCP_FEATURE_RMA };
	ucp_config_t *config;

	check(ucp_config_read(NULL, NULL, &config), "configure UCX");
	check(ucp_config_modify(config, "TLS",
				path == SHIM_PATH_SHM ? "sm" : "tcp"),
	      "configure UCX");
	if (path == SHIM_PATH_TCP)
		check(ucp_config_modify(config, "NET_DEVICES", "lo"),
		      "configure UCX");
	check(ucp_init(&params, config, &ucx->context), "start UCX");
	ucp_config_release(config);
	check(ucp_worker_create(ucx->context, &(ucp_worker_params_t){},
				&ucx->worker),
	      "make a UCX worker");
}

/* Gives both processes the owner's @bytes. */
static void share(struct pair *pair, char *packed, const void *bytes,
		  size_t len)
{
	if (len > PACKED_MAX)
		bench_fail("connect UCX", "its address is too long");
	memcpy(packed, bytes, len);
	pair_agree(pair, false, packed, PACKED_MAX);
}

struct ucx *ucx_open(struct pair *pair, const struct cache *cache,
		     enum shim_path path)
{
	const ucp_mem_map_params_t range = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
			      UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = pair->is_parent ? cache->target : cache->layers,
		.length = LAYERS * cache->layer_size,
	};
	char address[PACKED_MAX] = {}, rkey[PACKED_MAX] = {};
	const ucp_ep_params_t peer = {
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
		.address = (void *)address,
	};
	struct ucx *ucx = allocate(sizeof(*ucx));
	ucp_address_t *own_address;
	void *own_rkey;
	size_t len;

	*ucx = (struct ucx){ pair, cache, .remote = cache->layers };
	start_worker(ucx, path);
	check(ucp_worker_get_address(ucx->worker, &own_address, &len),
	      "get UCX's address");
	share(pair, address, own_address, len);
	ucp_worker_release_address(ucx->worker, own_address);

	check(ucp_mem_map(ucx->context, &range, &ucx->memory),
	      "register with UCX");
	check(ucp_rkey_pack(ucx->context, ucx->memory, &own_rkey, &len),
	      "pack a UCX key");
	share(pair, rkey, own_rkey, len);
	ucp_rkey_buffer_release(own_rkey);
	pair_agree(pair, false, &ucx->remote, sizeof(ucx->remote));

	if (pair->is_parent) {
		check(ucp_ep_create(ucx->worker, &peer, &ucx->ep),
		      "connect UCX");
		check(ucp_ep_rkey_unpack(ucx->ep, rkey, &ucx->rkey),
		      "unpack a UCX key");
	}
	return ucx;
}

static void on_read(void *request, ucs_status_t status, void *arg)
{
	check(status, "read through UCX");
	((struct ucx *)arg)->pending--;
	ucp_request_free(request);
}

static void read_blocks(struct ucx *ucx)
{
	const ucp_request_param_t param = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
				UCP_OP_ATTR_FIELD_USER_DATA |
				UCP_OP_ATTR_FIELD_MEMH,
		.cb.send = on_read,
		.user_data = ucx,
		.memh = ucx->memory,
	};
	const struct cache *cache = ucx->cache;

	for (size_t i = 0; i < cache->count; i++) {
		const struct block *block = &cache->blocks[i];
		const char *from = ucx->remote +
				   block->layer * cache->layer_size +
				   block->offset;
		void *request = ucp_get_nbx(ucx->ep, block->to, BLOCK_SIZE,
					    (uintptr_t)from, ucx->rkey, &param);

		if (UCS_PTR_IS_ERR(request))
			check(UCS_PTR_STATUS(request), "read through UCX");
		ucx->pending += !!request;
		while (ucx->pending >= WINDOW)
			ucp_worker_progress(ucx->worker);
	}
	while (ucx->pending)
		ucp_worker_progress(ucx->worker);
}

double ucx_read(struct ucx *ucx)
{
	_Atomic uint64_t *turn = &ucx->pair->lines->value;
	const uint64_t before = *turn;
	double start;
	char token = 0;

	pair_agree(ucx->pair, false, &token, 1);
	if (!ucx->pair->is_parent) {
		while (*turn == before)
			ucp_worker_progress(ucx->worker);
		return 0;
	}
	start = seconds_now();
	read_blocks(ucx);
	++*turn;
	return seconds_now() - start;
}

void ucx_close(struct ucx *ucx)
{
	if (ucx->rkey)
		ucp_rkey_destroy(ucx->rkey);
	ucp_mem_unmap(ucx->context, ucx->memory);
	ucp_worker_destroy(ucx->worker);
	ucp_cleanup(ucx->context);
	free(ucx);
}
