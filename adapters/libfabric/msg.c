// SPDX-License-Identifier: MIT
/* fi_msg(3) and fi_tagged(3). */
#include "cq.h"
#include "post.h"

/* What tells a tagged call from a plain one. */
struct match {
	uint32_t flag;
	uint64_t tag;
	uint64_t ignore;
};

#define UNTAGGED ((struct match){})
#define TAGGED(tag, ignore) ((struct match){ SHIM_MSG_TAGGED, tag, ignore })

static __always_inline ssize_t post_send(struct fid_ep *fid, struct post post,
					 struct match match)
{
	struct ep *ep = view_of(fid)->ep;
	struct domain *domain = ep->domain;
	struct iovec room[SHIM_IOV_MAX];
	struct shim_msg msg;
	int err;

	domain_enter(domain);
	err = post_prepare(ep, POST_SEND, &post, &msg, room);
	if (likely(!err)) {
		msg.flags |= match.flag | post_source_flags(post.flags) |
			     (post.flags & CONFIRM_FLAGS ? SHIM_MSG_CONFIRM :
							   0);
		msg.tag = match.tag;
		err = post_send_result(ep, msg.peer,
				       shim_sendmsg(ep->shim, &msg));
	}
	domain_leave(domain);
	return err;
}

/* A peek completes at once, and so does the discarding of a claim. */
static void complete_probe(struct ep *ep, const struct shim_msg *msg,
			   const struct shim_envelope *found, int err)
{
	cq_deliver(ep, &(struct shim_completion){
			       .user_data = msg->user_data,
			       .op = SHIM_OP_RECV,
			       .error = -err,
			       .flags = found->flags |
					(msg->flags & SHIM_MSG_TAGGED),
			       .len = found->len,
			       .tag = found->tag,
			       .peer = found->peer,
			       .data = found->data,
		       });
}

/* A claim is kept in the user's struct fi_context. */
static void **claim_slot(const struct shim_msg *msg)
{
	return ((struct fi_context *)msg->user_data)->internal;
}

static int peek(struct ep *ep, const struct shim_msg *filter, uint64_t flags)
{
	struct shim_envelope found = { .peer = filter->peer,
				       .tag = filter->tag };
	struct shim_claim *claim = NULL;
	const bool takes = flags & (FI_CLAIM | FI_DISCARD);
	int err = shim_peek(ep->shim, filter, &found, takes ? &claim : NULL);

	if (err && err != -ENOMSG)
		return fabric_failure(err);
	if (!err && flags & FI_DISCARD)
		shim_claim_discard(ep->shim, claim);
	else if (flags & FI_CLAIM)
		*claim_slot(filter) = claim;
	complete_probe(ep, filter, &found, err);
	return 0;
}

static int end_claim(struct ep *ep, const struct shim_msg *msg, uint64_t flags)
{
	struct shim_claim *claim = *claim_slot(msg);
	struct shim_envelope found;
	int err;

	if (flags & FI_DISCARD)
		err = shim_claim_query(ep->shim, claim, &found) ?:
			      shim_claim_discard(ep->shim, claim);
	else
		err = shim_claim_recv(ep->shim, claim, msg);
	if (err)
		return post_failure(ep, err);

	*claim_slot(msg) = NULL;
	if (flags & FI_DISCARD && !(msg->flags & SHIM_MSG_QUIET))
		complete_probe(ep, msg, &found, 0);
	return 0;
}

static int probe(struct ep *ep, struct shim_msg *msg, uint64_t flags)
{
	if (!(flags & (FI_PEEK | FI_CLAIM)) || flags & FI_MULTI_RECV)
		return -FI_EBADFLAGS;
	if (flags & FI_CLAIM && !msg->user_data)
		return refuse(FI_EINVAL, "a claim needs a struct fi_context\n");
	if (!cq_make_room(ep->cqs[RX]))
		return -FI_EAGAIN;
	if (!(flags & FI_PEEK))
		return end_claim(ep, msg, flags);
	/*
	 * Reading the peek's completion makes the progress, as in libfabric's own
	 * providers. MPICH counts on that: it would otherwise probe a peer's message
	 * before one that it sent to itself, and then receive its own.
	 */
	msg->flags = (msg->flags & SHIM_MSG_TAGGED) | SHIM_MSG_NO_PROGRESS;
	return peek(ep, msg, flags);
}

static __always_inline ssize_t post_recv(struct fid_ep *fid, struct post post,
					 struct match match)
{
	struct ep *ep = view_of(fid)->ep;
	struct domain *domain = ep->domain;
	struct iovec room[SHIM_IOV_MAX];
	struct shim_msg msg;
	int err;

	/* The claim has chosen the sender, and a probe fills no buffer. */
	if ((post.flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		post.addr = FI_ADDR_UNSPEC;
	if (post.flags & (FI_PEEK | FI_DISCARD))
		post.count = 0;

	domain_enter(domain);
	err = post_prepare(ep, POST_RECV, &post, &msg, room);
	msg.flags |= match.flag;
	msg.tag = match.tag;
	msg.ignore = match.ignore;
	ep->spin.recv_posted = !(post.flags & FI_PEEK);
	if (post.flags & FI_MULTI_RECV) {
		msg.flags |= SHIM_MSG_MULTI;
		msg.min_free = ep->min_multi_recv;
	}
	if (likely(!err))
		err = post.flags & (FI_PEEK | FI_CLAIM | FI_DISCARD) ?
			      probe(ep, &msg, post.flags) :
			      post_result(ep, shim_recvmsg(ep->shim, &msg));
	domain_leave(domain);
	return err;
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t addr, void *context)
{
	return post_recv(fid,
			 POST_ONE(buf, len, &desc, .addr = addr,
				  .context = context,
				  .flags = rx_flags(fid) & RX_OP_FLAGS),
			 UNTAGGED);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return post_recv(fid, POST_MSG(msg, flags), UNTAGGED);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov,
			 void **descs, size_t count, fi_addr_t addr,
			 void *context)
{
	const struct fi_msg msg = { iov, descs, count, addr, context, 0 };

	return msg_recvmsg(fid, &msg, rx_flags(fid));
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len,
			void *desc, fi_addr_t addr, void *context)
{
	return post_send(fid,
			 POST_ONE(buf, len, &desc, .addr = addr,
				  .context = context, .flags = tx_flags(fid)),
			 UNTAGGED);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return post_send(fid, POST_MSG(msg, flags), UNTAGGED);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov,
			 void **descs, size_t count, fi_addr_t addr,
			 void *context)
{
	const struct fi_msg msg = { iov, descs, count, addr, context, 0 };

	return msg_sendmsg(fid, &msg, tx_flags(fid));
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len,
			  fi_addr_t addr)
{
	return post_send(fid,
			 POST_ONE(buf, len, NULL, .addr = addr,
				  .flags = INJECT_FLAGS),
			 UNTAGGED);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len,
			    void *desc, uint64_t data, fi_addr_t addr,
			    void *context)
{
	return post_send(fid,
			 POST_ONE(buf, len, &desc, .addr = addr,
				  .context = context, .data = data,
				  .flags = tx_flags(fid) | FI_REMOTE_CQ_DATA),
			 UNTAGGED);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len,
			      uint64_t data, fi_addr_t addr)
{
	return post_send(fid,
			 POST_ONE(buf, len, NULL, .addr = addr, .data = data,
				  .flags = INJECT_FLAGS | FI_REMOTE_CQ_DATA),
			 UNTAGGED);
}

struct fi_ops_msg msg_ops = {
	.size = sizeof(msg_ops),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

/* An endpoint's default FI_MULTI_RECV is for untagged receives. */
static __flatten ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len,
				     void *desc, fi_addr_t addr, uint64_t tag,
				     uint64_t ignore, void *context)
{
	return post_recv(fid,
			 POST_ONE(buf, len, &desc, .addr = addr,
				  .context = context,
				  .flags = rx_flags(fid) & FI_COMPLETION),
			 TAGGED(tag, ignore));
}

static ssize_t tagged_recvmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_recv(fid, POST_MSG(msg, flags),
			 TAGGED(msg->tag, msg->ignore));
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov,
			    void **descs, size_t count, fi_addr_t addr,
			    uint64_t tag, uint64_t ignore, void *context)
{
	const struct fi_msg_tagged msg = { iov, descs,	count,	 addr,
					   tag, ignore, context, 0 };

	return tagged_recvmsg(fid, &msg, rx_flags(fid) & FI_COMPLETION);
}

static __flatten ssize_t tagged_send(struct fid_ep *fid, const void *buf,
				     size_t len, void *desc, fi_addr_t addr,
				     uint64_t tag, void *context)
{
	return post_send(fid,
			 POST_ONE(buf, len, &desc, .addr = addr,
				  .context = context, .flags = tx_flags(fid)),
			 TAGGED(tag, 0));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_send(fid, POST_MSG(msg, flags), TAGGED(msg->tag, 0));
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov,
			    void **descs, size_t count, fi_addr_t addr,
			    uint64_t tag, void *context)
{
	const struct fi_msg_tagged msg = { iov, descs, count,	addr,
					   tag, 0,     context, 0 };

	return tagged_sendmsg(fid, &msg, tx_flags(fid));
}

static __flatten ssize_t tagged_inject(struct fid_ep *fid, const void *buf,
				       size_t len, fi_addr_t addr, uint64_t tag)
{
	return post_send(fid,
			 POST_ONE(buf, len, NULL, .addr = addr,
				  .flags = INJECT_FLAGS),
			 TAGGED(tag, 0));
}

static __flatten ssize_t tagged_senddata(struct fid_ep *fid, const void *buf,
					 size_t len, void *desc, uint64_t data,
					 fi_addr_t addr, uint64_t tag,
					 void *context)
{
	return post_send(fid,
			 POST_ONE(buf, len, &desc, .addr = addr,
				  .context = context, .data = data,
				  .flags = tx_flags(fid) | FI_REMOTE_CQ_DATA),
			 TAGGED(tag, 0));
}

static __flatten ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf,
					   size_t len, uint64_t data,
					   fi_addr_t addr, uint64_t tag)
{
	return post_send(fid,
			 POST_ONE(buf, len, NULL, .addr = addr, .data = data,
				  .flags = INJECT_FLAGS | FI_REMOTE_CQ_DATA),
			 TAGGED(tag, 0));
}

struct fi_ops_tagged tagged_ops = {
	.size = sizeof(tagged_ops),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
