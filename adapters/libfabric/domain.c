// SPDX-License-Identifier: MIT
#include "domain.h"

#include "av.h"
#include "cntr.h"
#include "cq.h"
#include "eq.h"
#include "info.h"
#include "mr.h"
#include "owner.h"
#include "sets.h"

static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, domain) domains;

static void lock_domains(void)
{
	pthread_mutex_lock(&domains_lock);
}

static void unlock_domains(void)
{
	pthread_mutex_unlock(&domains_lock);
}

/* A lock may be held by a thread that the child does not have. */
static void mark_inherited(void)
{
	struct domain *domain;

	LIST_FOREACH(domain, &domains, link) {
		domain->inherited = true;
		domain->locks = false;
	}
	unlock_domains();
}

static void watch_forks(void)
{
	pthread_atfork(lock_domains, unlock_domains, mark_inherited);
}

static void add_to_list(struct domain *domain)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	lock_domains();
	LIST_INSERT_HEAD(&domains, domain, link);
	unlock_domains();
}

int domain_refuse_child(void)
{
	return refuse(
		FI_EOPBADSTATE,
		"this object was inherited through fork; open a new domain in the child\n");
}

static int domain_close(struct fid *fid)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);
	int err = domain->users ?
			  -FI_EBUSY :
			  fabric_result(shim_context_close(domain->ctx));

	if (err)
		return err;
	lock_domains();
	LIST_REMOVE(domain, link);
	unlock_domains();
	eq_unbind(domain->eq);
	domain->fabric->users--;
	pthread_mutex_destroy(&domain->lock);
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);
	int err;

	if (flags & ~REG_MR)
		return -FI_EBADFLAGS;
	domain_enter(domain);
	err = eq_bind(&domain->eq, eq);
	if (!err)
		domain->reports_mrs = flags;
	domain_leave(domain);
	return err;
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_MAP_RAW_MR)
		return mr_map_raw(arg);
	return command == FI_UNMAP_KEY ? 0 : -FI_ENOSYS;
}

struct fi_ops domain_fid_ops = FID_OPS(domain_close, domain_bind,
				       domain_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = av_open,
	.cq_open = cq_open,
	.endpoint = ep_open,
	.scalable_ep = UNSUPPORTED,
	.cntr_open = cntr_open,
	.poll_open = poll_set_open,
	.stx_ctx = UNSUPPORTED,
	.srx_ctx = srx_open,
	.query_atomic = atomic_query,
	.query_collective = UNSUPPORTED,
};

static bool names_interface(const char *name)
{
	char device[IF_NAMESIZE];

	if (!name || text_copy(device, sizeof(device), name) > sizeof(device))
		return false;
	/* "eth0:1" is another address of eth0. */
	device[strcspn(device, ":")] = '\0';
	/* Asking takes a socket, which a sandbox may forbid. */
	return !strcmp(name, LOCAL_DOMAIN) || if_nametoindex(device) ||
	       errno != ENODEV;
}

int domain_open(struct fid_fabric *fid, struct fi_info *info,
		struct fid_domain **out, void *context)
{
	struct fabric *fabric = container_of(fid, struct fabric, fid);
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct domain *domain;
	int err;

	if (!attr || !names_interface(attr->name) ||
	    !attrs_supported(fid->api_version, info))
		return refuse(FI_EINVAL,
			      "this fi_info is not one of the provider's\n");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	err = shim_context_open(NULL, &domain->ctx);
	if (err) {
		free(domain);
		return fabric_failure(err);
	}

	domain->fid.fid = fid_make(FI_CLASS_DOMAIN, &domain_fid_ops, context);
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &mr_ops;
	domain->fabric = fabric;
	domain->locks = attr->threading != FI_THREAD_DOMAIN;
	pthread_mutex_init(&domain->lock, NULL);
	domain->auto_progress = attr->data_progress == FI_PROGRESS_AUTO;
	domain->av_type = attr->av_type ?: FI_AV_TABLE;
	domain->mr_mode = attr->mr_mode;
	domain->kind = caps_complete(info->caps) & FI_HMEM ? SHIM_MEM_AUTO :
							     SHIM_MEM_HOST;
	text_copy(domain->name, sizeof(domain->name), attr->name);
	add_to_list(domain);
	fabric->users++;
	*out = &domain->fid;
	return 0;
}
