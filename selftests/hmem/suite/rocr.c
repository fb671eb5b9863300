// SPDX-License-Identifier: GPL-2.0
/* What is peculiar to ROCr. */
#include "hmem/suite/dmabuf_gpu.h"

#ifdef HAVE_ROCR
#define SMALL 5000
#define LARGE (3 * MIB)

static hsa_agent_t agents[FAKE_DEVICES];
static uint32_t agent_count;

static hsa_status_t note_agent(hsa_agent_t agent, void *unused)
{
	hsa_device_type_t type;

	(void)unused;
	OK(HSA(hsa_agent_get_info)(agent, HSA_AGENT_INFO_DEVICE, &type));
	if (type == HSA_DEVICE_TYPE_GPU && agent_count < ARRAY_SIZE(agents))
		agents[agent_count++] = agent;
	return HSA_STATUS_SUCCESS;
}

static hsa_status_t note_pool(hsa_amd_memory_pool_t pool, void *found)
{
	hsa_amd_segment_t segment;
	uint32_t flags = 0;

	OK(HSA(hsa_amd_memory_pool_get_info)(pool,
					     HSA_AMD_MEMORY_POOL_INFO_SEGMENT,
					     &segment));
	if (segment == HSA_AMD_SEGMENT_GLOBAL)
		OK(HSA(hsa_amd_memory_pool_get_info)(
			pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
	if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED)
		*(hsa_amd_memory_pool_t *)found = pool;
	return HSA_STATUS_SUCCESS;
}

static char *reserve(size_t size, uint32_t device)
{
	bool has_vmem = false;
	void *ptr;

	OK(HSA(hsa_init)());
	OK(HSA(hsa_iterate_agents)(note_agent, NULL));
	HSA(hsa_system_get_info)(ROCR_SYSTEM_INFO_HAS_VMEM, &has_vmem);
	if (!has_vmem)
		skip("this ROCr or kernel has no virtual memory");
	if (device >= agent_count)
		skip("there is one device");
	OK(HSA(hsa_amd_vmem_address_reserve)(&ptr, size, 0, 0));
	return ptr;
}

/* PyTorch gives access to the owner and its peers. */
static void map(char *ptr, uint32_t device)
{
	hsa_amd_vmem_alloc_handle_t handle;
	hsa_amd_memory_pool_t pool = { 0 };

	OK(HSA(hsa_amd_agent_iterate_memory_pools)(agents[device], note_pool,
						   &pool));
	OK(HSA(hsa_amd_vmem_handle_create)(pool, SEGMENT_PIECE,
					   MEMORY_TYPE_PINNED, 0, &handle));
	OK(HSA(hsa_amd_vmem_map)(ptr, SEGMENT_PIECE, 0, handle, 0));
	OK(HSA(hsa_amd_vmem_handle_release)(handle));
	for (uint32_t i = 0; i < agent_count; i++) {
		const hsa_amd_memory_access_desc_t desc = {
			HSA_ACCESS_PERMISSION_RW, agents[i]
		};
		hsa_amd_memory_pool_access_t access;

		OK(HSA(hsa_amd_agent_memory_pool_get_info)(
			agents[i], pool, HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS,
			&access));
		if (access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED)
			OK(HSA(hsa_amd_vmem_set_access)(ptr, SEGMENT_PIECE,
							&desc, 1));
	}
}

static void unmap(char *ptr)
{
	OK(HSA(hsa_amd_vmem_unmap)(ptr, SEGMENT_PIECE));
}

static void unreserve(char *ptr, size_t size)
{
	OK(HSA(hsa_amd_vmem_address_free)(ptr, size));
	OK(HSA(hsa_shut_down)());
}

const struct segment_ops rocr_segments = { reserve, map, unmap, unreserve };

static void copies_leave_the_compute_units_alone(void)
{
	char *near = alloc(SMALL), *far = alloc_as(ctx, variant, SMALL, 1);

	fill(near, SMALL, 1);
	OK(shim_mem_copy(ctx, far, near, SMALL));
	CHECK(holds(far, SMALL, 1));
	EQUAL(3, gpu->copies);
	EQUAL(0, gpu->kernel_copies);
	OK(shim_mem_free(ctx, near));
	OK(shim_mem_free(ctx, far));
}

static void memory_that_no_peer_may_access_is_copied(void)
{
	const struct bare_ops *bare = bare_ops(SHIM_MEM_ROCR);
	char *far = alloc_as(ctx, variant, SMALL, 1), *near;

	bare->open();
	near = bare->alloc(SMALL);
	fill(near, SMALL, 1);
	OK(shim_mem_copy(ctx, far, near, SMALL));
	CHECK(holds(far, SMALL, 1));
	fill(far, SMALL, 2);
	OK(shim_mem_copy(ctx, near, far, SMALL));
	CHECK(holds(near, SMALL, 2));
	bare->free(near);
	bare->close();
	OK(shim_mem_free(ctx, far));
}

static void registrations_nest_but_do_not_overlap(void)
{
	uint8_t *bytes = pattern(LARGE, 1);
	char *ptr = alloc(LARGE);

	OK(shim_mem_register_host(ctx, SHIM_MEM_ROCR, bytes, 2 * MIB));
	OK(shim_mem_register_host(ctx, SHIM_MEM_ROCR, bytes, 2 * MIB));
	EQUAL(-EINVAL,
	      shim_mem_register_host(ctx, SHIM_MEM_ROCR, bytes + MIB, 2 * MIB));
	CHECK(strstr(shim_last_error(), "overlap"));
	OK(shim_mem_unregister_host(ctx, SHIM_MEM_ROCR, bytes));
	OK(shim_mem_copy(ctx, ptr, bytes + 1, MIB));
	if (gpu)
		EQUAL(1, gpu->copies);
	/* This runs out of what is registered. */
	OK(shim_mem_copy(ctx, ptr, bytes, LARGE));
	CHECK(holds(ptr, LARGE, 1));
	OK(shim_mem_unregister_host(ctx, SHIM_MEM_ROCR, bytes));
	OK(shim_mem_free(ctx, ptr));
	free(bytes);
}

static void later_allocations_stay_out_of_an_import(void)
{
	const struct bare_ops *bare = bare_ops(SHIM_MEM_ROCR);
	char *ptr = alloc(SMALL), *later;
	struct shim_export *exp;
	struct shim_import *imp;

	fill(ptr, SMALL, 1);
	OK(try_export(ptr, SMALL, 0, &exp));
	OK(shim_import_open(allocator(), shim_export_handle(exp), NULL, &imp));
	OK(shim_export_release(exp));
	OK(shim_mem_free(ctx, ptr));

	bare->open();
	later = bare->alloc(SMALL);
	fill(later, SMALL, 2);
	CHECK(holds(shim_import_ptr(imp), SMALL, 1));
	bare->free(later);
	bare->close();
	OK(shim_import_release(imp));
}

static void a_released_import_hides_no_later_allocation(void)
{
	const struct bare_ops *bare = bare_ops(SHIM_MEM_ROCR);
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	char *ptr = alloc(SMALL), *later;
	struct shim_export *exp;
	struct shim_import *imp;

	OK(try_export(ptr, SMALL, 0, &exp));
	OK(shim_import_open(ctx, shim_export_handle(exp), NULL, &imp));
	OK(shim_import_release(imp));
	OK(shim_export_release(exp));
	OK(shim_mem_free(ctx, ptr));

	bare->open();
	later = bare->alloc(64 * MIB);
	OK(shim_mem_query(ctx, later + 63 * MIB, &info));
	EQUAL(later, info.base);
	bare->free(later);
	bare->close();
}

/* A write would fault, which ends the process, so ask instead. */
static void a_read_only_import_is_mapped_so(void)
{
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_ACCESS,
		.access = SHIM_ACCESS_READ,
	};
	char *unused = reserve(SEGMENT_PIECE, 0), *ptr = alloc(SMALL);
	hsa_access_permission_t access;
	struct shim_export *exp;
	struct shim_import *imp;

	OK(shim_export_mem(ctx, ptr, SMALL, &opts, &exp));
	OK(shim_import_open(allocator(), shim_export_handle(exp), NULL, &imp));
	OK(HSA(hsa_amd_vmem_get_access)(shim_import_ptr(imp), &access,
					agents[0]));
	EQUAL(HSA_ACCESS_PERMISSION_RO, access);
	/* To this context it is the program's own mapping. */
	EQUAL(-EACCES, shim_mem_copy(ctx, shim_import_ptr(imp), "x", 1));
	OK(shim_import_release(imp));
	OK(shim_export_release(exp));
	OK(shim_mem_free(ctx, ptr));
	unreserve(unused, SEGMENT_PIECE);
}

static void without_dmabufs_memory_is_sent(void)
{
	const struct variant visible = { .kind = SHIM_MEM_ROCR,
					 .flags = SHIM_MEM_PEER_VISIBLE };
	struct shim_export *exp;
	char *ptr;

	gpu->version = FAKE_ROCM_NO_DMABUF;
	ptr = alloc_as(ctx, &visible, LARGE, 0);
	fill(ptr, LARGE, 1);
	CHECK(is_refusal(try_export(ptr, LARGE, 0, &exp), "dma-buf", "Linux"));
	send_to_peer(ptr, LARGE);
	OK(shim_mem_free(ctx, ptr));
}

static void without_dmabufs_memory_is_sent_peer(void)
{
	gpu->version = FAKE_ROCM_NO_DMABUF;
	check_message(LARGE, 1);
}
#endif

const struct test_case rocr_cases[] = {
#ifdef HAVE_ROCR
	CASE(copies_leave_the_compute_units_alone, ROCR | FAKE),
	CASE(memory_that_no_peer_may_access_is_copied, ROCR | FAKE),
	CASE(registrations_nest_but_do_not_overlap, ROCR),
	CASE(later_allocations_stay_out_of_an_import, ROCR),
	CASE(a_released_import_hides_no_later_allocation, ROCR | NO_CACHE),
	CASE(a_read_only_import_is_mapped_so, ROCR | VMM),
	PAIR(without_dmabufs_memory_is_sent, ROCR | FAKE),
#endif
	{ 0 },
};
