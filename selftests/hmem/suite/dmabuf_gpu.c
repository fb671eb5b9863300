// SPDX-License-Identifier: GPL-2.0
/* Level Zero and ROCr, whose memory is shared as dma-bufs. */
#include "hmem/suite/dmabuf_gpu.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "hmem/hmem.h"

#define SMALL 5000
#define SPARE_FDS 8

bool is_refusal(int err, const char *cause, const char *remedy)
{
	return err == -EOPNOTSUPP && strstr(shim_last_error(), cause) &&
	       strstr(shim_last_error(), remedy);
}

void share_with_peer(const void *ptr, size_t len)
{
	struct shim_export *exp = offer(ptr, len, 0);

	meet();
	OK(shim_export_release(exp));
}

static struct shim_import *import_from_peer(void)
{
	struct shim_handle handle;

	return accept_offer(&handle);
}

void check_share(size_t len, unsigned int seed)
{
	struct shim_import *imp = import_from_peer();

	CHECK(holds(shim_import_ptr(imp), len, seed));
	OK(shim_import_release(imp));
	meet();
}

void send_to_peer(const void *ptr, size_t len)
{
	talk_open(0);
	send_all(ptr, len);
	talk_close();
}

void check_message(size_t len, unsigned int seed)
{
	char *ptr = alloc(len);

	talk_open(0);
	recv_all(ptr, len);
	talk_close();
	CHECK(holds(ptr, len, seed));
	OK(shim_mem_free(ctx, ptr));
}

static void share_one(void)
{
	char *ptr = alloc(SMALL);

	fill(ptr, SMALL, 1);
	share_with_peer(ptr, SMALL);
	OK(shim_mem_free(ctx, ptr));
}

static void an_import_closes_no_descriptor_of_the_program(void)
{
	share_one();
}

static void an_import_closes_no_descriptor_of_the_program_peer(void)
{
	struct shim_import *imp = import_from_peer();
	int spare[SPARE_FDS];

	for (int i = 0; i < SPARE_FDS; i++)
		spare[i] = dup(peer_socket());
	OK(shim_import_release(imp));
	for (int i = 0; i < SPARE_FDS; i++)
		OK(close(spare[i]));
	meet();
}

static void an_import_has_a_dmabuf(void)
{
	share_one();
}

static void an_import_has_a_dmabuf_peer(void)
{
	struct shim_import *imp = import_from_peer();
	char *ptr = shim_import_ptr(imp);
	uint64_t offset;
	int fd;

	OK(shim_mem_get_dmabuf_fd(ctx, ptr + 9, SMALL - 9, &fd, &offset));
	EQUAL(9, offset);
	CHECK(lseek(fd, 0, SEEK_END) >= SMALL);
	OK(shim_mem_put_dmabuf_fd(ctx, fd));

	/* To another context it is an import of the program's. */
	if (variant->kind == SHIM_MEM_ROCR)
		EQUAL(-EOPNOTSUPP, shim_mem_get_dmabuf_fd(allocator(), ptr,
							  SMALL, &fd, &offset));
	OK(shim_mem_copy(allocator(), &fd, ptr, sizeof(fd)));
	CHECK(holds(&fd, sizeof(fd), 1));
	OK(shim_import_release(imp));
	meet();
}

static void an_overstated_size_is_refused(void)
{
	struct hmem_backing backing;
	struct shim_mem_info info;
	char *ptr = alloc(SMALL);
	void *mapped;
	off_t size;

	OK(hmem_identify(ctx, ptr, SMALL, variant->kind, true, &info));
	OK(hmem_get_backing(ctx, &info, &backing));
	size = lseek(backing.fd, 0, SEEK_END);
	CHECK(size >= SMALL);
	backing.wire.size = 2 * size;
	EQUAL(-EPROTO, hmem_attach(allocator(), &backing, size, 1,
				   SHIM_ACCESS_READ, NULL, &mapped));
	hmem_put_backing(ctx, &backing);
	OK(shim_mem_free(ctx, ptr));
}

static void a_small_allocation_owns_up_to_its_neighbours(void)
{
	const struct bare_ops *bare = bare_ops(variant->kind);
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	struct shim_export *exp;
	struct shim_import *imp;
	char *first, *second;

	bare->open();
	first = bare->alloc(64 * KIB);
	second = bare->alloc(64 * KIB);
	EQUAL(-EPERM, shim_export_mem(ctx, second, 64 * KIB, NULL, &exp));
	CHECK(strstr(shim_last_error(), "SHIM_EXPORT_WIDEN_RANGE"));

	/* Its neighbour keeps the driver's block alive. */
	OK(try_export(second, 64 * KIB, 0, &exp));
	bare->free(second);
	EQUAL(-ESTALE, shim_import_open(allocator(), shim_export_handle(exp),
					NULL, &imp));
	OK(shim_export_release(exp));
	OK(shim_mem_query(ctx, second, &info));
	EQUAL(SHIM_MEM_HOST, info.kind);
	bare->free(first);
	bare->close();
}

static void memory_of_the_second_device_crosses(void)
{
	const struct shim_mem_opts opts = { sizeof(opts), 0, variant->kind, 1 };
	char *ptr;
	int err;

	err = shim_mem_alloc(allocator(), SMALL, &opts, (void **)&ptr);
	if (err == -ENODEV && !gpu)
		skip("there is one device");
	OK(err);
	meet();
	fill(ptr, SMALL, 1);
	share_with_peer(ptr, SMALL);
	OK(shim_mem_free(allocator(), ptr));
}

static void memory_of_the_second_device_crosses_peer(void)
{
	struct shim_import *imp;
	char *near = alloc(SMALL);

	meet();
	imp = import_from_peer();
	OK(shim_mem_copy(ctx, near, shim_import_ptr(imp), SMALL));
	CHECK(holds(near, SMALL, 1));
	if (gpu)
		EQUAL(2, gpu->copies);
	OK(shim_import_release(imp));
	OK(shim_mem_free(ctx, near));
	meet();
}

static void memory_of_a_device_without_peers_crosses(void)
{
	char *ptr;

	gpu->no_peer_access = true;
	ptr = alloc_as(ctx, variant, SMALL, 1);
	fill(ptr, SMALL, 1);
	share_with_peer(ptr, SMALL);
	OK(shim_mem_free(ctx, ptr));
}

static void memory_of_a_device_without_peers_crosses_peer(void)
{
	gpu->no_peer_access = true;
	check_share(SMALL, 1);
}

#define SEGMENT_SIZE (4 * SEGMENT_PIECE)
/* From within the first of three mappings into the last. */
#define TENSOR_AT (SEGMENT_PIECE - 512)
#define TENSOR_SIZE (SEGMENT_PIECE + 4096)

static const struct segment_ops *segments(void)
{
#ifdef HAVE_ZE
	if (variant->kind == SHIM_MEM_ZE)
		return &ze_segments;
#endif
#ifdef HAVE_ROCR
	if (variant->kind == SHIM_MEM_ROCR)
		return &rocr_segments;
#endif
	skip("it was not built");
}

/* Its last piece is not mapped. */
static char *segment_new(uint32_t device)
{
	char *base = segments()->reserve(SEGMENT_SIZE, device);

	for (int i = 0; i < 3; i++)
		segments()->map(base + i * SEGMENT_PIECE, device);
	fill(base + TENSOR_AT, TENSOR_SIZE, 1);
	return base;
}

static void segment_free(char *base)
{
	for (int i = 0; i < 3; i++)
		segments()->unmap(base + i * SEGMENT_PIECE);
	segments()->unreserve(base, SEGMENT_SIZE);
}

static void copy_segment_of(uint32_t device)
{
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	char *base = segment_new(device), *near = alloc(TENSOR_SIZE);
	char *tensor = base + TENSOR_AT;

	OK(shim_mem_query(ctx, tensor + SEGMENT_PIECE, &info));
	EQUAL(variant->kind, info.kind);
	EQUAL(device, info.device);
	OK(shim_mem_copy(ctx, near, tensor, TENSOR_SIZE));
	CHECK(holds(near, TENSOR_SIZE, 1));
	fill(near, TENSOR_SIZE, 2);
	OK(shim_mem_copy(ctx, tensor, near, TENSOR_SIZE));
	CHECK(holds(tensor, TENSOR_SIZE, 2));

	OK(shim_mem_copy(ctx, base + 3 * SEGMENT_PIECE - 2, "ab", 2));
	EQUAL(-EINVAL,
	      shim_mem_copy(ctx, base + 3 * SEGMENT_PIECE - 1, "ab", 2));
	segments()->unmap(base + SEGMENT_PIECE);
	EQUAL(-EINVAL, shim_mem_copy(ctx, near, tensor, TENSOR_SIZE));
	segments()->map(base + SEGMENT_PIECE, device);
	OK(shim_mem_free(ctx, near));
	segment_free(base);
}

static void a_segment_is_copied(void)
{
	copy_segment_of(0);
}

static void a_segment_of_the_second_device_is_copied(void)
{
	copy_segment_of(1);
}

static void a_segment_of_a_device_without_peers_is_copied(void)
{
	gpu->no_peer_access = true;
	copy_segment_of(1);
}

static void a_segment_is_sent(void)
{
	char *base = segment_new(0);
	struct shim_export *exp;

	CHECK(is_refusal(try_export(base + TENSOR_AT, TENSOR_SIZE, 0, &exp),
			 "expandable_segments", "turn that setting off"));
	meet();
	send_to_peer(base + TENSOR_AT, TENSOR_SIZE);
	segment_free(base);
}

static void a_segment_is_sent_peer(void)
{
	meet();
	check_message(TENSOR_SIZE, 1);
}

const struct test_case dmabuf_gpu_cases[] = {
	PAIR(an_import_closes_no_descriptor_of_the_program,
	     ZE | ROCR | NO_CACHE),
	PAIR(an_import_has_a_dmabuf, ZE | ROCR),
	CASE(an_overstated_size_is_refused, ZE | ROCR),
	CASE(a_small_allocation_owns_up_to_its_neighbours, ZE | ROCR | FAKE),
	PAIR(memory_of_the_second_device_crosses, ZE | ROCR),
	PAIR(memory_of_a_device_without_peers_crosses, ZE | ROCR | FAKE),
	CASE(a_segment_is_copied, ZE | ROCR | VMM),
	CASE(a_segment_of_the_second_device_is_copied, ZE | ROCR | VMM),
	CASE(a_segment_of_a_device_without_peers_is_copied,
	     ZE | ROCR | VMM | FAKE),
	PAIR(a_segment_is_sent, ZE | ROCR | VMM),
	{ 0 },
};
