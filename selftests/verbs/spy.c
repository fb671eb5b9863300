// SPDX-License-Identifier: GPL-2.0
#include "spy.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "common/process.h"

#define PAGE 4096
#define NO_SUCH_QUEUE_PAIR 0xfff0
#define COOKIE UINT64_C(0x8badf00d5ca1ab1e)

/* clang-format off */
#define SPIED(F)							\
	F(open_device) F(close_device) F(query_device) F(alloc_pd)	\
	F(dealloc_pd) F(reg_mr_iova2) F(reg_dmabuf_mr) F(dereg_mr)	\
	F(create_comp_channel) F(destroy_comp_channel) F(create_cq)	\
	F(destroy_cq) F(create_qp) F(modify_qp) F(destroy_qp)
/* clang-format on */

#define POINTER(name) __typeof__(ibv_##name) *name;

struct spy spy;

static struct {
	SPIED(POINTER)
	struct ibv_context_ops ops;
} real;

static bool must_fail(void)
{
	if (!spy.unplugged && (!spy.fail_call || --spy.fail_call))
		return false;
	errno = EIO;
	return true;
}

static void *made(void *object)
{
	spy.objects += !!object;
	return object;
}

/* The library ignores these results, so a refusal would be a silent leak. */
static int freed(int error)
{
	MUST(!error || spy.keep_keys || spy.unplugged);
	spy.objects -= !error;
	return error;
}

static int spy_post_send(struct ibv_qp *qp, struct ibv_send_wr *work,
			 struct ibv_send_wr **refused)
{
	struct ibv_send_wr changed = *work;

	if (spy.unplugged)
		return 0;
	spy.binds += work->opcode == IBV_WR_BIND_MW;
	if (work->opcode == IBV_WR_LOCAL_INV && spy.keep_keys) {
		/* It completes in the same place, and does nothing. */
		changed.opcode = IBV_WR_RDMA_WRITE;
		changed.num_sge = 0;
	}
	if (work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM &&
	    work->sg_list->length >= KIB) {
		changed.imm_data ^= htobe32(spy.spoil_immediate);
		spy.spoil_immediate = 0;
	}
	if (work->opcode == IBV_WR_RDMA_WRITE) {
		spy.writes++;
		if (spy.spoil_write && !--spy.spoil_write)
			changed.wr.rdma.rkey ^= 1;
		if (spy.stop_before_write) {
			spy.stop_before_write = false;
			raise(SIGSTOP);
		}
	}
	if (work->opcode == IBV_WR_RDMA_READ) {
		spy.read_chains++;
		for (; work; work = work->next) {
			spy.reads++;
			if (spy.spoil_read && !--spy.spoil_read)
				work->wr.rdma.rkey ^= 1;
		}
		if (spy.guessed_key) {
			changed.wr.rdma.rkey = spy.guessed_key;
			changed.wr.rdma.remote_addr = spy.guessed_addr;
		}
	}
	return real.ops.post_send(qp, &changed, refused);
}

static int spy_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return spy.unplugged ? EIO : real.ops.req_notify_cq(cq, solicited_only);
}

static struct ibv_mw *spy_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	MUST(!spy.hide_windows);
	if (spy.refuse_windows) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	/* Opening tries one, and does not fail for lack of it. */
	if (spy.queue_pairs && must_fail())
		return NULL;
	return made(real.ops.alloc_mw(pd, type));
}

static int spy_dealloc_mw(struct ibv_mw *mw)
{
	return freed(real.ops.dealloc_mw(mw));
}

static struct ibv_context *spy_open_device(struct ibv_device *device)
{
	struct ibv_context *context = must_fail() ? NULL :
						    real.open_device(device);

	if (context) {
		real.ops = context->ops;
		context->ops.post_send = spy_post_send;
		context->ops.req_notify_cq = spy_req_notify_cq;
		context->ops.alloc_mw = spy_alloc_mw;
		context->ops.dealloc_mw = spy_dealloc_mw;
	}
	return made(context);
}

static int spy_close_device(struct ibv_context *context)
{
	return freed(real.close_device(context));
}

static int spy_query_device(struct ibv_context *context,
			    struct ibv_device_attr *attr)
{
	const int error = must_fail() ? EIO : real.query_device(context, attr);

	if (spy.hide_windows)
		attr->device_cap_flags &= ~(IBV_DEVICE_MEM_WINDOW_TYPE_2A |
					    IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	return error;
}

static struct ibv_pd *spy_alloc_pd(struct ibv_context *context)
{
	return must_fail() ? NULL : made(real.alloc_pd(context));
}

static int spy_dealloc_pd(struct ibv_pd *pd)
{
	return freed(real.dealloc_pd(pd));
}

static struct ibv_mr *registered(struct ibv_mr *mr, long *total)
{
	spy.regions += !!mr;
	*total += !!mr;
	return made(mr);
}

static struct ibv_mr *spy_reg_mr_iova2(struct ibv_pd *pd, void *addr,
				       size_t len, uint64_t iova,
				       unsigned int access)
{
	struct ibv_mr *mr;

	if (must_fail())
		return NULL;
	spy.on_demand += !!(access & IBV_ACCESS_ON_DEMAND);
	mr = real.reg_mr_iova2(pd, addr, len, iova, access);
	/* The one word is the key epoch. */
	if (mr && access & IBV_ACCESS_REMOTE_READ && len != sizeof(uint64_t)) {
		spy.readable_key = mr->rkey;
		spy.readable_addr = iova;
	}
	return registered(mr, &spy.registrations);
}

/* Looks at one word in each page of every memfd that is mapped here. */
static char *find_cookie(size_t in_page)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], *found = NULL;

	MUST(maps);
	while (!found && fgets(line, sizeof(line), maps)) {
		char *start, *end;

		if (!strstr(line, " rw-s ") || !strstr(line, "/memfd:") ||
		    sscanf(line, "%p-%p", (void **)&start, (void **)&end) != 2)
			continue;
		for (; start < end && !found; start += PAGE)
			if (*(uint64_t *)(start + in_page) == COOKIE)
				found = start + in_page;
	}
	fclose(maps);
	return found;
}

/*
 * Soft-RoCE cannot pin a dma-buf's mapping, but the fake driver has the same
 * pages in a memfd. A mark made through @fd finds them, so a wrong descriptor
 * or offset moves the wrong bytes, as it would on a NIC.
 */
static char *pages_of(int fd, uint64_t offset)
{
	const size_t in_page = align_down(offset % PAGE, sizeof(uint64_t));
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			  (off_t)align_down(offset, PAGE));
	uint64_t *word = (uint64_t *)(page + in_page), saved;
	char *found;

	MUST(page != MAP_FAILED);
	saved = *word;
	*word = COOKIE;
	munmap(page, PAGE);
	found = find_cookie(in_page);
	MUST(found);
	*(uint64_t *)found = saved;
	return found + offset % sizeof(uint64_t);
}

static struct ibv_mr *spy_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
					size_t len, uint64_t iova, int fd,
					int access)
{
	/* The rules of ibv_reg_mr(3), and the kernel's check of the bounds. */
	MUST(iova % PAGE == offset % PAGE);
	MUST(!(access & IBV_ACCESS_MW_BIND));
	MUST(range_fits(offset, len, lseek(fd, 0, SEEK_END)));

	if (must_fail())
		return NULL;
	return registered(spy.emulate_dmabuf ?
				  real.reg_mr_iova2(pd, pages_of(fd, offset),
						    len, iova, access) :
				  real.reg_dmabuf_mr(pd, offset, len, iova, fd,
						     access),
			  &spy.dmabuf_registrations);
}

static int spy_dereg_mr(struct ibv_mr *mr)
{
	if (spy.keep_keys)
		return 0;
	spy.regions--;
	return freed(real.dereg_mr(mr));
}

static struct ibv_comp_channel *
spy_create_comp_channel(struct ibv_context *context)
{
	return must_fail() ? NULL : made(real.create_comp_channel(context));
}

static int spy_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return freed(real.destroy_comp_channel(channel));
}

static struct ibv_cq *spy_create_cq(struct ibv_context *context, int size,
				    void *user,
				    struct ibv_comp_channel *channel,
				    int vector)
{
	if (must_fail())
		return NULL;
	return made(real.create_cq(context, size, user, channel, vector));
}

static int spy_destroy_cq(struct ibv_cq *cq)
{
	return spy.unplugged ? EIO : freed(real.destroy_cq(cq));
}

static struct ibv_qp *spy_create_qp(struct ibv_pd *pd,
				    struct ibv_qp_init_attr *attr)
{
	/* The library tries once more without inline data. */
	if (attr->cap.max_inline_data && spy.fail_call == 1)
		return NULL;
	if (must_fail())
		return NULL;
	spy.queue_pairs++;
	return made(real.create_qp(pd, attr));
}

static int spy_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (spy.misroute)
		attr->dest_qp_num = NO_SUCH_QUEUE_PAIR;
	return must_fail() ? EIO : real.modify_qp(qp, attr, mask);
}

static int spy_destroy_qp(struct ibv_qp *qp)
{
	void (*hook)(void) = spy.before_destroy_qp;

	spy.before_destroy_qp = NULL;
	if (hook)
		hook();
	return freed(real.destroy_qp(qp));
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names */
void *__real_dlsym(void *handle, const char *name);

void *__wrap_dlsym(void *handle, const char *name)
{
#define ROW(function) { "ibv_" #function, &real.function, spy_##function },
	const struct {
		const char *name;
		void *real;
		void *spy;
	} rows[] = { SPIED(ROW) };
	void *symbol = __real_dlsym(handle, name);

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (strcmp(rows[i].name, name) != 0)
			continue;
		memcpy(rows[i].real, &symbol, sizeof(symbol));
		return rows[i].spy;
	}
	return symbol;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */
