// SPDX-License-Identifier: MIT
/* Loading libibverbs, and choosing the port that suits the interface. */
#include "path/verbs/device.h"

#include <dirent.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/sysfile.h"

#define GID_TABLE_MAX 1024
#define READ_DEPTH_MAX 16
#define VENDOR_SOFT_ROCE 0xffffff
#define VENDOR_MELLANOX 0x02c9

/* How well a port suits the interface. */
enum fit {
	FIT_NONE,
	/* InfiniBand needs no IP address, so any port may reach the peer. */
	FIT_ANY_INFINIBAND,
	FIT_ROCE_V1,
	FIT_EXACT,
};

struct candidate {
	enum fit fit;
	struct ibv_context *context;
	struct ibv_gid_entry gid;
	struct ibv_port_attr port;
};

#define VERBS_SYMBOL(name) \
	{ "ibv_" #name, offsetof(struct verbs_library, name), false },

/* clang-format off */
static const struct library_symbol symbols[] = {
	VERBS_FUNCTIONS(VERBS_SYMBOL)
	{ "_ibv_query_gid_table", offsetof(struct verbs_library, query_gid_table), false },
	{},
};
/* clang-format on */

static bool kernel_has_devices(void)
{
	DIR *folder = opendir("/sys/class/infiniband");
	const struct dirent *entry;
	bool found = false;

	if (!folder)
		return false;
	while (!found && (entry = readdir(folder)))
		found = entry->d_name[0] != '.';
	closedir(folder);
	return found;
}

int verbs_library_load(struct verbs_library *ibv)
{
	/* Loading it costs milliseconds, and most machines have no use for it. */
	if (!kernel_has_devices())
		return fail(
			ENODEV,
			"this machine has no RDMA device; load its driver, or use tcp");
	if (library_load("libibverbs.so.1",
			 "install libibverbs from rdma-core 35 or later",
			 symbols, ibv))
		return -ENODEV;
	return 0;
}

/* The hardware address of IP over InfiniBand ends with its port's GID. */
static bool carries_iface(const union ibv_gid *gid,
			  const struct inet_iface *iface)
{
	char name[IF_NAMESIZE], path[64], address[64], wanted[64];
	size_t len = 0;

	if (!if_indextoname(iface->index, name))
		return false;
	snprintf(path, sizeof(path), "/sys/class/net/%s/address", name);
	for (size_t i = 0; i < sizeof(gid->raw); i++)
		len += snprintf(wanted + len, sizeof(wanted) - len, ":%02x",
				gid->raw[i]);
	return strstr(sysfile_read(path, address, sizeof(address)), wanted);
}

static enum fit fit_of(const struct ibv_gid_entry *entry,
		       const struct inet_iface *iface)
{
	if (entry->gid_type == IBV_GID_TYPE_IB &&
	    carries_iface(&entry->gid, iface))
		return FIT_EXACT;
	/* For a further interface, any port might be the first one again. */
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return iface->further ? FIT_NONE : FIT_ANY_INFINIBAND;
	if (memcmp(entry->gid.raw, &iface->ip, sizeof(entry->gid.raw)))
		return FIT_NONE;
	return entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? FIT_EXACT :
							 FIT_ROCE_V1;
}

static void consider_ports(const struct verbs_library *ibv,
			   struct ibv_context *context,
			   const struct inet_iface *iface,
			   struct candidate *best)
{
	struct ibv_gid_entry *gids = calloc(GID_TABLE_MAX, sizeof(*gids));
	const ssize_t count = gids ? ibv->query_gid_table(context, gids,
							  GID_TABLE_MAX, 0,
							  sizeof(*gids)) :
				     0;

	for (ssize_t i = 0; i < count; i++) {
		struct candidate next = {
			fit_of(&gids[i], iface), context, gids[i], {}
		};

		if (next.fit > best->fit && next.gid.gid_index <= UINT8_MAX &&
		    !ibv->query_port(context, next.gid.port_num,
				     (void *)&next.port) &&
		    next.port.state == IBV_PORT_ACTIVE)
			*best = next;
	}
	free(gids);
}

static int explain_no_port(const struct inet_iface *iface, int opened,
			   int open_error)
{
	char text[INET6_ADDRSTRLEN];

	if (open_error)
		return fail(
			ENODEV,
			"cannot open an RDMA device: %s; check access to /dev/infiniband, and the memlock limit",
			error_name(open_error));
	if (!opened)
		return fail(
			ENODEV,
			"libibverbs finds no InfiniBand or RoCE device; install its providers, and make /dev/infiniband visible");
	return fail(
		ENODEV,
		"no active RDMA port has the address %s; name a port's interface in SHIM_TCP_IFACE",
		inet_ip_text(&iface->ip, text));
}

static int choose_port(const struct verbs_library *ibv,
		       const struct inet_iface *iface, struct candidate *best)
{
	struct ibv_device **list = ibv->get_device_list(NULL);
	int opened = 0, open_error = 0;

	for (size_t i = 0; list && list[i] && best->fit != FIT_EXACT; i++) {
		struct ibv_context *context, *loser = best->context;

		/* iWARP connects only through its own connection manager. */
		if (list[i]->transport_type != IBV_TRANSPORT_IB)
			continue;
		context = ibv->open_device(list[i]);
		if (!context) {
			open_error = errno;
			continue;
		}
		opened++;
		consider_ports(ibv, context, iface, best);
		if (best->context != context)
			loser = context;
		if (loser)
			ibv->close_device(loser);
	}
	if (list)
		ibv->free_device_list(list);
	return best->context ? 0 : explain_no_port(iface, opened, open_error);
}

/* A driver may claim windows, and yet give a process none. */
static bool windows_work(struct ibv_pd *pd, const struct ibv_device_attr *attr)
{
	struct ibv_mw *mw = NULL;

	if (attr->device_cap_flags &
	    (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B))
		mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	return mw && !ibv_dealloc_mw(mw);
}

static bool pages_on_demand(struct ibv_context *context)
{
	const uint32_t needed = IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
	struct verbs_context *ops = verbs_get_ctx_op(context, query_device_ex);
	struct ibv_device_attr_ex attr = {};

	/* ibv_query_device_ex() would have to be linked with the library. */
	return ops &&
	       !ops->query_device_ex(context, NULL, &attr, sizeof(attr)) &&
	       attr.odp_caps.general_caps & IBV_ODP_SUPPORT &&
	       (attr.odp_caps.per_transport_caps.rc_odp_caps & needed) ==
		       needed;
}

int verbs_device_open(struct verbs_device *device,
		      const struct inet_iface *iface)
{
	const struct verbs_library *ibv = &device->ibv;
	struct ibv_device_attr attr = {};
	struct candidate best = {};
	int err = choose_port(ibv, iface, &best);

	if (err)
		return err;
	device->context = best.context;
	fd_track(device->context->cmd_fd);
	fd_track(device->context->async_fd);

	device->port_number = best.gid.port_num;
	device->gid_index = best.gid.gid_index;
	memcpy(device->port.gid, best.gid.gid.raw, sizeof(device->port.gid));
	device->port.lid = best.port.lid;
	device->port.mtu = best.port.active_mtu;
	device->port.link_layer = best.gid.gid_type == IBV_GID_TYPE_IB ?
					  IBV_LINK_LAYER_INFINIBAND :
					  IBV_LINK_LAYER_ETHERNET;

	errno = ibv->query_device(device->context, &attr);
	if (!errno)
		device->pd = ibv->alloc_pd(device->context);
	if (!device->pd)
		return fail(ENODEV, "cannot use the RDMA device: %s",
			    error_name(errno));
	device->cq_size_max = attr.max_cqe;
	device->retries_for_ever = attr.vendor_id == VENDOR_SOFT_ROCE;
	device->has_windows = windows_work(device->pd, &attr);
	device->has_odp = pages_on_demand(device->context);
	/* Soft-RoCE looks such a region's pages up by their device address. */
	device->odp_takes_iova = attr.vendor_id == VENDOR_MELLANOX;
	device->read_depth =
		min_u64(min_u64(attr.max_qp_rd_atom, attr.max_qp_init_rd_atom),
			READ_DEPTH_MAX);
	return 0;
}

void verbs_device_close(struct verbs_device *device)
{
	if (device->pd)
		device->ibv.dealloc_pd(device->pd);
	if (!device->context)
		return;
	fd_untrack(device->context->cmd_fd);
	fd_untrack(device->context->async_fd);
	device->ibv.close_device(device->context);
}
