// SPDX-License-Identifier: MIT
/* fi_rma(3). Every operation completes at the delivery level. */
#include "post.h"

static ssize_t post_rma(struct fid_ep *fid, enum shim_op op, struct post post,
			uint64_t offset, uint64_t key)
{
	struct ep *ep = view_of(fid)->ep;
	struct iovec room[SHIM_IOV_MAX];
	struct shim_msg msg;
	int err;

	domain_enter(ep->domain);
	err = post_prepare(ep, POST_RMA, &post, &msg, room);
	if (!err && op == SHIM_OP_READ) {
		err = post_result(ep, shim_read(ep->shim, &msg, key, offset));
	} else if (!err) {
		msg.flags |= post_source_flags(post.flags);
		err = post_result(ep, shim_write(ep->shim, &msg, key, offset));
	}
	domain_leave(ep->domain);
	return err;
}

static ssize_t post_rma_msg(struct fid_ep *fid, enum shim_op op,
			    const struct fi_msg_rma *msg, uint64_t flags)
{
	size_t len = 0;

	if (msg->rma_iov_count != 1 || !msg->rma_iov)
		return refuse(FI_EINVAL, "the remote buffer has one segment\n");
	for (size_t i = 0; msg->msg_iov && i < msg->iov_count; i++)
		len += msg->msg_iov[i].iov_len;
	if (len > msg->rma_iov->len)
		return refuse(FI_EINVAL, "the remote buffer is too short\n");
	return post_rma(fid, op, POST_MSG(msg, flags), msg->rma_iov->addr,
			msg->rma_iov->key);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov,
			 void **descs, size_t count, fi_addr_t addr,
			 uint64_t offset, uint64_t key, void *context)
{
	return post_rma(fid, SHIM_OP_READ,
			(struct post){ iov, descs, count, addr, context, 0,
				       tx_flags(fid) },
			offset, key);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t addr, uint64_t offset, uint64_t key,
			void *context)
{
	return rma_readv(fid, &(struct iovec){ buf, len }, &desc, 1, addr,
			 offset, key, context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
			   uint64_t flags)
{
	return post_rma_msg(fid, SHIM_OP_READ, msg, flags);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov,
			  void **descs, size_t count, fi_addr_t addr,
			  uint64_t offset, uint64_t key, void *context)
{
	return post_rma(fid, SHIM_OP_WRITE,
			(struct post){ iov, descs, count, addr, context, 0,
				       tx_flags(fid) },
			offset, key);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len,
			 void *desc, fi_addr_t addr, uint64_t offset,
			 uint64_t key, void *context)
{
	return rma_writev(fid, &(struct iovec){ (void *)buf, len }, &desc, 1,
			  addr, offset, key, context);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
			    uint64_t flags)
{
	return post_rma_msg(fid, SHIM_OP_WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len,
			  fi_addr_t addr, uint64_t offset, uint64_t key)
{
	return post_rma(fid, SHIM_OP_WRITE,
			POST_ONE(buf, len, NULL, .addr = addr,
				 .flags = INJECT_FLAGS),
			offset, key);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len,
			     void *desc, uint64_t data, fi_addr_t addr,
			     uint64_t offset, uint64_t key, void *context)
{
	return post_rma(fid, SHIM_OP_WRITE,
			POST_ONE(buf, len, &desc, .addr = addr,
				 .context = context, .data = data,
				 .flags = tx_flags(fid) | FI_REMOTE_CQ_DATA),
			offset, key);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len,
			      uint64_t data, fi_addr_t addr, uint64_t offset,
			      uint64_t key)
{
	return post_rma(fid, SHIM_OP_WRITE,
			POST_ONE(buf, len, NULL, .addr = addr, .data = data,
				 .flags = INJECT_FLAGS | FI_REMOTE_CQ_DATA),
			offset, key);
}

struct fi_ops_rma rma_ops = {
	.size = sizeof(rma_ops),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
