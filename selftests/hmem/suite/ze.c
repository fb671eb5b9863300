// SPDX-License-Identifier: GPL-2.0
/* What is peculiar to Level Zero. */
#include "hmem/suite/dmabuf_gpu.h"

#ifdef HAVE_ZE
#define SMALL 5000
/* Too large for the driver's pools, and padded by almost 2 MiB. */
#define ODD (4 * MIB + 1)
#define PIECES_MAX 8

static ze_context_handle_t context;
static ze_device_handle_t devices[FAKE_DEVICES];
static ze_physical_mem_handle_t pieces[PIECES_MAX];
static char *segment;

static void start(uint32_t device)
{
	const ze_context_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC
	};
	ze_driver_handle_t driver;
	uint32_t count = 1;

	OK(ZE(zeInit)(0));
	OK(ZE(zeDriverGet)(&count, &driver));
	count = ARRAY_SIZE(devices);
	OK(ZE(zeDeviceGet)(driver, &count, devices));
	if (device >= count)
		skip("there is one device");
	OK(ZE(zeContextCreate)(driver, &desc, &context));
}

static char *reserve(size_t size, uint32_t device)
{
	start(device);
	if (ZE(zeVirtualMemReserve)(context, NULL, size, (void **)&segment))
		skip("this driver has no virtual memory");
	return segment;
}

static ze_physical_mem_handle_t *piece_at(const char *ptr)
{
	return &pieces[(ptr - segment) / SEGMENT_PIECE];
}

static void map(char *ptr, uint32_t device)
{
	ze_physical_mem_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC,
		.size = SEGMENT_PIECE,
	};

	OK(ZE(zePhysicalMemCreate)(context, devices[device], &desc,
				   piece_at(ptr)));
	OK(ZE(zeVirtualMemMap)(context, ptr, SEGMENT_PIECE, *piece_at(ptr), 0,
			       ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
}

static void unmap(char *ptr)
{
	OK(ZE(zeVirtualMemUnmap)(context, ptr, SEGMENT_PIECE));
	OK(ZE(zePhysicalMemDestroy)(context, *piece_at(ptr)));
}

static void unreserve(char *ptr, size_t size)
{
	OK(ZE(zeVirtualMemFree)(context, ptr, size));
	OK(ZE(zeContextDestroy)(context));
}

const struct segment_ops ze_segments = { reserve, map, unmap, unreserve };

static char *plain_alloc(size_t size, uint32_t device)
{
	const ze_device_mem_alloc_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
	};
	void *ptr;

	start(device);
	OK(ZE(zeMemAllocDevice)(context, &desc, size, 0, devices[device],
				&ptr));
	fill(ptr, size, 1);
	return ptr;
}

static void plain_free(char *ptr)
{
	OK(ZE(zeMemFree)(context, ptr));
	OK(ZE(zeContextDestroy)(context));
}

static void an_allocation_may_exceed_the_devices_usual_limit(void)
{
	struct shim_mem_opts opts = { sizeof(opts), 0, SHIM_MEM_ZE, 0 };
	const size_t size = 4100 * MIB;
	char *ptr;

	for (int i = 0; i < 2; i++, opts.flags = SHIM_MEM_MANAGED) {
		int err = shim_mem_alloc(ctx, size, &opts, (void **)&ptr);

		if (err == -ENOMEM && !gpu)
			skip("the device has no 4 GiB to spare");
		OK(err);
		fill(ptr + size - SMALL, SMALL, 1);
		CHECK(holds(ptr + size - SMALL, SMALL, 1));
		OK(shim_mem_free(ctx, ptr));
	}
}

static void a_padded_allocation_crosses(void)
{
	char *ptr = plain_alloc(ODD, 0);

	share_with_peer(ptr, ODD);
	plain_free(ptr);
}

static void a_padded_allocation_crosses_peer(void)
{
	check_share(ODD, 1);
}

static void refuse_and_send(char *ptr, const char *cause, const char *remedy)
{
	struct shim_export *exp;
	uint64_t offset;
	int fd;

	CHECK(is_refusal(try_export(ptr, ODD, 0, &exp), cause, remedy));
	CHECK(is_refusal(shim_mem_get_dmabuf_fd(ctx, ptr, ODD, &fd, &offset),
			 cause, remedy));
	send_to_peer(ptr, ODD);
	plain_free(ptr);
}

static void compressed_memory_is_sent(void)
{
	refuse_and_send(plain_alloc(ODD, 1), "compress", "shim_mem_alloc()");
}

static void compressed_memory_is_sent_peer(void)
{
	check_message(ODD, 1);
}

static void memory_on_two_tiles_is_sent(void)
{
	gpu->two_tiles = true;
	refuse_and_send(plain_alloc(ODD, 0), "tiles",
			"ZE_FLAT_DEVICE_HIERARCHY");
}

static void memory_on_two_tiles_is_sent_peer(void)
{
	check_message(ODD, 1);
}

/* Virtual memory is not compressed, so the fake's second device can do it. */
static void a_slice_of_one_mapping_crosses(void)
{
	uint32_t device = !!gpu;
	char *base = reserve(2 * SEGMENT_PIECE, device);
	char *second = base + SEGMENT_PIECE;
	struct shim_export *exp;
	struct shim_import *imp;

	meet();
	for (unsigned int seed = 1; seed <= 2; seed++) {
		map(second, device);
		fill(second + 512, SMALL, seed);
		exp = offer(second + 512, SMALL, 0);
		meet();
		unmap(second);
		EQUAL(-ESTALE,
		      shim_import_open(allocator(), shim_export_handle(exp),
				       NULL, &imp));
		OK(shim_export_release(exp));
	}
	unreserve(base, 2 * SEGMENT_PIECE);
}

static void a_slice_of_one_mapping_crosses_peer(void)
{
	meet();
	for (unsigned int seed = 1; seed <= 2; seed++)
		check_share(SMALL, seed);
}

static void a_lost_device_is_named(void)
{
	char *ptr = alloc(SMALL), *other = alloc(SMALL);
	struct shim_copy *copy;

	OK(shim_copy_start(ctx, ptr, other, SMALL, &copy));
	gpu->device_lost = true;
	EQUAL(-EIO, shim_copy_wait(copy, -1));
	CHECK(strstr(shim_last_error(), "was reset"));
	EQUAL(-EIO, shim_mem_copy(ctx, ptr, other, SMALL));
	CHECK(strstr(shim_last_error(), "was reset"));
	OK(shim_mem_free(ctx, ptr));
	OK(shim_mem_free(ctx, other));
}
#endif

const struct test_case ze_cases[] = {
#ifdef HAVE_ZE
	CASE(an_allocation_may_exceed_the_devices_usual_limit, ZE),
	PAIR(a_padded_allocation_crosses, ZE | FAKE),
	PAIR(compressed_memory_is_sent, ZE | FAKE),
	PAIR(memory_on_two_tiles_is_sent, ZE | FAKE),
	PAIR(a_slice_of_one_mapping_crosses, ZE),
	CASE(a_lost_device_is_named, ZE | FAKE),
#endif
	{ 0 },
};
