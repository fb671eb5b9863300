// SPDX-License-Identifier: MIT
#include "av.h"

#include <limits.h>

#include "eq.h"
#include "owner.h"

#define ADDRESSES_MAX (1u << 20)
#define SCHEME "fi_addr_shim://"

struct av_slot {
	bool used;
	struct shim_address address;
	fi_addr_t user_id;
};

static struct av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct av, fid);
}

static bool slot_used(const struct av *av, fi_addr_t at)
{
	return at < av->size && av->slots[at].used;
}

int av_check(const struct shim_address *address)
{
	char text[SHIM_ADDRESS_TEXT_MAX];
	union ip_sockaddr sockaddr;

	if (sockaddr_read(&sockaddr, address, sizeof(*address)))
		return refuse(
			FI_EADDRNOTAVAIL,
			"a host and a port reach no endpoint: pass on its fi_getname()\n");
	return fabric_result(shim_address_format(address, text, sizeof(text)));
}

int av_parse(const char *node, const char *service,
	     struct shim_address *address)
{
	const char *scheme = node ? strcasestr(node, SCHEME) : NULL;
	char *text;
	int err;

	if (!scheme || service)
		return refuse(
			FI_EADDRNOTAVAIL,
			"the node must be text from fi_av_straddr(), with no service\n");
	/* libshim knows what may stand around an address. */
	text = strdup(node);
	if (!text)
		return -FI_ENOMEM;
	memset(text + (scheme - node), ' ', strlen(SCHEME));
	err = fabric_result(shim_address_parse(text, address));
	free(text);
	return err;
}

fi_addr_t av_source(const struct ep *ep, shim_peer_t peer)
{
	const fi_addr_t at = peers_find(ep->shim, peer);

	return at == FI_ADDR_NOTAVAIL ? at : ep->av->slots[at].user_id;
}

static void update_endpoints(const struct av *av)
{
	struct ep *ep;

	LIST_FOREACH(ep, &av->domain->eps, link) {
		if (ep->av != av)
			continue;
		if (av->has_ids && ep->cqs[RX])
			ep->cqs[RX]->direct = NULL;
		if (ep->srx)
			srx_update_sources(ep);
	}
}

int av_attach(struct ep *ep)
{
	int err = 0;

	for (size_t at = 0; at < ep->av->size && !err; at++)
		if (slot_used(ep->av, at))
			err = peers_add(&ep->peers, ep->shim, at,
					&ep->av->slots[at].address);
	return err;
}

/* The table doubles, but a slot is not touched before it is needed. */
static int find_free_slot(struct av *av)
{
	while (slot_used(av, av->first_free))
		av->first_free++;
	if (av->first_free < av->size)
		return 0;
	if (av->size == ADDRESSES_MAX)
		return refuse(FI_ENOSPC,
			      "an address vector holds at most %u addresses\n",
			      ADDRESSES_MAX);
	if (!(av->size & (av->size - 1))) {
		struct av_slot *slots =
			reallocarray(av->slots, av->size ? 2 * av->size : 1,
				     sizeof(*slots));

		if (!slots)
			return -FI_ENOMEM;
		av->slots = slots;
	}
	av->slots[av->size++].used = false;
	return 0;
}

static void remove_one(struct av *av, fi_addr_t at)
{
	struct ep *ep;

	LIST_FOREACH(ep, &av->domain->eps, link)
		if (ep->av == av)
			peers_remove(&ep->peers, ep->shim, at);
	av->slots[at] = (struct av_slot){};
	if (at < av->first_free)
		av->first_free = at;
}

static int insert_one(struct av *av, const struct shim_address *address,
		      const fi_addr_t *user_id, fi_addr_t *out)
{
	int err = av_check(address) ?: find_free_slot(av);
	const fi_addr_t at = av->first_free;
	struct ep *ep;

	if (err)
		return err;
	av->slots[at] = (struct av_slot){ true, *address,
					  av->sets_ids ? FI_ADDR_NOTAVAIL :
							 at };
	if (user_id) {
		av->slots[at].user_id = *user_id;
		av->has_ids = true;
	}
	LIST_FOREACH(ep, &av->domain->eps, link)
		if (!err && ep->av == av)
			err = peers_add(&ep->peers, ep->shim, at, address);
	if (err)
		remove_one(av, at);
	else
		*out = at;
	return err;
}

/* Returns how many were inserted. */
static int insert_all(struct av *av, const struct shim_address *addresses,
		      size_t count, fi_addr_t *out, uint64_t flags,
		      void *context)
{
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	struct fi_eq_entry entry = { &av->fid.fid, context, 0 };
	int inserted = 0, lost = 0;

	for (size_t i = 0; i < count; i++) {
		fi_addr_t at = FI_ADDR_NOTAVAIL;
		const int err =
			insert_one(av, &addresses[i],
				   flags & FI_AV_USER_ID ? &out[i] : NULL, &at);

		inserted += !err;
		if (out)
			out[i] = at;
		if (errors)
			errors[i] = -err;
		entry.data = i;
		if (err && av->reports)
			lost = eq_report(av->eq, 0, entry, -err) ?: lost;
	}
	update_endpoints(av);
	if (!av->reports)
		return inserted;
	entry.data = inserted;
	return eq_report(av->eq, FI_AV_COMPLETE, entry, 0) ?: lost;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count,
		     fi_addr_t *out, uint64_t flags, void *context)
{
	struct av *av = av_of(fid);
	int result = -FI_ENOEQ;

	if (flags & ~(FI_MORE | (av->reports ? 0 : FI_SYNC_ERR) |
		      (av->sets_ids ? 0 : FI_AV_USER_ID)))
		return -FI_EBADFLAGS;
	if (count > INT_MAX || (count && !addresses) ||
	    (flags & FI_SYNC_ERR && !context) ||
	    (flags & FI_AV_USER_ID && !out))
		return -FI_EINVAL;
	domain_enter(av->domain);
	if (av->eq || !av->reports)
		result = insert_all(av, addresses, count, out, flags, context);
	domain_leave(av->domain);
	return result;
}

static int av_insertsvc(struct fid_av *fid, const char *node,
			const char *service, fi_addr_t *out, uint64_t flags,
			void *context)
{
	struct shim_address address;

	/* Zeros fail to insert, and so are reported like any bad address. */
	if (av_parse(node, service, &address))
		address = (struct shim_address){};
	return av_insert(fid, &address, 1, out, flags, context);
}

static int av_remove(struct fid_av *fid, fi_addr_t *all, size_t count,
		     uint64_t flags)
{
	struct av *av = av_of(fid);
	int err = 0;

	if (flags)
		return -FI_EBADFLAGS;
	domain_enter(av->domain);
	for (size_t i = 0; i < count; i++) {
		if (slot_used(av, all[i]))
			remove_one(av, all[i]);
		else
			err = -FI_EINVAL;
	}
	domain_leave(av->domain);
	return err;
}

#if HAVE_PEER_API
static int av_set_user_id(struct fid_av *fid, fi_addr_t at, fi_addr_t user_id,
			  uint64_t flags)
{
	struct av *av = av_of(fid);
	bool found;

	if (flags)
		return -FI_EBADFLAGS;
	if (!av->sets_ids)
		return refuse(FI_EINVAL,
			      "open the address vector with FI_AV_USER_ID\n");
	domain_enter(av->domain);
	found = slot_used(av, at);
	if (found) {
		av->slots[at].user_id = user_id;
		update_endpoints(av);
	}
	domain_leave(av->domain);
	return found ? 0 : -FI_EINVAL;
}
#endif

static int av_lookup(struct fid_av *fid, fi_addr_t at, void *address,
		     size_t *len)
{
	const size_t size = sizeof(struct shim_address);
	struct av *av = av_of(fid);
	bool found;

	domain_enter(av->domain);
	found = slot_used(av, at);
	if (found && address)
		memcpy(address, &av->slots[at].address,
		       *len < size ? *len : size);
	domain_leave(av->domain);
	if (!found)
		return -FI_EINVAL;
	*len = size;
	return 0;
}

static const char *av_straddr(struct fid_av *fid, const void *address,
			      char *buf, size_t *len)
{
	char text[sizeof(SCHEME) + SHIM_ADDRESS_TEXT_MAX] = SCHEME;
	char *rest = text + strlen(SCHEME);

	if (shim_address_format(address, rest, SHIM_ADDRESS_TEXT_MAX))
		text_copy(rest, SHIM_ADDRESS_TEXT_MAX, "none");
	*len = text_copy(buf, *len, text);
	return buf;
}

static int av_close(struct fid *fid)
{
	struct av *av = av_from(fid);

	if (av->users)
		return -FI_EBUSY;
	eq_unbind(av->eq);
	av->domain->users--;
	free(av->slots);
	free(av);
	return 0;
}

static int av_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct av *av = av_from(fid);
	int err;

	if (flags)
		return -FI_EINVAL;
	domain_enter(av->domain);
	err = eq_bind(&av->eq, eq);
	domain_leave(av->domain);
	return err;
}

static struct fi_ops av_fid_ops = FID_OPS(av_close, av_bind, UNSUPPORTED);

static struct fi_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = UNSUPPORTED,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = UNSUPPORTED,
#if HAVE_PEER_API
	.set_user_id = av_set_user_id,
#endif
};

struct av *av_from(struct fid *fid)
{
	return fid && fid->ops == &av_fid_ops ?
		       container_of(fid, struct av, fid.fid) :
		       NULL;
}

int av_open(struct fid_domain *domain, struct fi_av_attr *attr,
	    struct fid_av **fid, void *context)
{
	struct av *av;

	if (!attr || attr->type > FI_AV_TABLE)
		return -FI_EINVAL;
	if (attr->name)
		return refuse(FI_ENOSYS, "address vectors cannot be shared\n");
	if (attr->flags &
	    ~(FI_EVENT | FI_SYMMETRIC | (HAVE_PEER_API ? FI_AV_USER_ID : 0)))
		return -FI_EBADFLAGS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->fid.fid = fid_make(FI_CLASS_AV, &av_fid_ops, context);
	av->fid.ops = &av_ops;
	av->reports = attr->flags & FI_EVENT;
	av->sets_ids = attr->flags & FI_AV_USER_ID;
	av->has_ids = av->sets_ids;
	av->domain = domain_of(domain);
	av->domain->users++;
	attr->type = attr->type ?: av->domain->av_type;
	*fid = &av->fid;
	return 0;
}
