// SPDX-License-Identifier: GPL-2.0
/* Export and import: offsets, stale addresses, and descriptors that add up. */
#include <signal.h>

#include "hmem/suite/suite.h"

#define CYCLES 10000
#define FD_LIMIT 64
#define UNIT (2 * MIB)
#define PROBE 4096

int try_export(const void *ptr, size_t len, uint32_t routes,
	       struct shim_export **exp)
{
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_RANGE,
		.routes = routes,
	};

	return shim_export_mem(ctx, ptr, len, &opts, exp);
}

struct shim_export *offer(const void *ptr, size_t len, uint32_t routes)
{
	struct shim_export *exp;

	OK(try_export(ptr, len, routes, &exp));
	tell(shim_export_handle(exp), sizeof(struct shim_handle), -1);
	return exp;
}

struct shim_import *accept_offer(struct shim_handle *handle)
{
	/* An emulated or loaded exporter is slow to answer. */
	const struct shim_import_opts opts = { .struct_size = sizeof(opts),
					       .timeout_ms = 30000 };
	struct shim_import *imp;

	hear(handle, sizeof(*handle));
	OK(shim_import_open(ctx, handle, &opts, &imp));
	return imp;
}

/* Yama may forbid pidfd_getfd(), and the module carries no VMM descriptor. */
static bool route_works(uint32_t route)
{
	struct shim_support support = { .struct_size = sizeof(support) };

	OK(shim_route_support(ctx, route, &support));
	return !support.error &&
	       !(route == SHIM_ROUTE_MODULE && variant->flags & SHIM_MEM_VMM);
}

static void only_the_exported_bytes_change(void)
{
	for (uint32_t route = SHIM_ROUTE_MODULE; route <= SHIM_ROUTE_SOCKET;
	     route <<= 1) {
		char *ptr = alloc_as(allocator(), variant, EDGE_SIZE, 0);
		struct shim_export *exp;

		for (size_t i = 0; i < EDGES && route_works(route); i++) {
			fill(ptr, EDGE_SIZE, 1);
			exp = offer(ptr + edges[i].offset, edges[i].len, route);
			meet();
			CHECK(only_edge_holds(ptr, &edges[i], 1, 2));
			OK(shim_export_release(exp));
		}
		EQUAL(-EINVAL, try_export(ptr + 1, 2 * UNIT, route, &exp));
		EQUAL(-EINVAL, try_export(ptr + 1, SIZE_MAX, route, &exp));
		OK(shim_mem_free(allocator(), ptr));
	}
	meet();
}

static void only_the_exported_bytes_change_peer(void)
{
	uint8_t *guard = pattern(EDGE_SIZE, 1);

	for (uint32_t route = SHIM_ROUTE_MODULE; route <= SHIM_ROUTE_SOCKET;
	     route <<= 1) {
		for (size_t i = 0; i < EDGES && route_works(route); i++) {
			struct shim_import_info info = { .struct_size =
								 sizeof(info) };
			struct shim_handle handle;
			struct shim_import *imp = accept_offer(&handle);

			OK(shim_import_query(imp, &info));
			EQUAL(route, info.route);
			EQUAL(variant->kind, info.kind);
			EQUAL(edges[i].len, info.len);
			CHECK(equals(shim_import_ptr(imp),
				     guard + edges[i].offset, info.len));
			fill(shim_import_ptr(imp), info.len, 2);
			EQUAL(-ERANGE,
			      shim_import_write(imp, info.len, "x", 1));
			EQUAL(-ERANGE,
			      shim_import_write(imp, UINT64_MAX, "xy", 2));
			OK(shim_import_release(imp));
			meet();
		}
	}
	meet();
	free(guard);
}

/* B takes the place of A: as large, larger, or over A and its neighbour. */
static const struct shape {
	size_t old_count;
	size_t new_size;
	/* Otherwise the peer first sees A's handle after A is gone. */
	bool cached;
} shapes[] = {
	{ 1, UNIT, true },  { 1, 2 * UNIT, true },  { 2, 2 * UNIT, true },
	{ 1, UNIT, false }, { 2, 2 * UNIT, false },
};

/* The allocator fills it, so that @ctx does not hear of it. */
static char *alloc_unseen(size_t size, unsigned int seed)
{
	char *ptr = alloc_as(allocator(), variant, size, 0);
	uint8_t *bytes = pattern(PROBE, seed);

	for (size_t at = 0; at < size; at += UNIT)
		OK(shim_mem_copy(allocator(), ptr + at, bytes, PROBE));
	free(bytes);
	return ptr;
}

static void replace(const struct shape *shape)
{
	struct shim_export *old_exports[2], *exp;
	char *old[2], *new;

	for (size_t i = 0; i < shape->old_count; i++)
		old[i] = alloc_unseen(UNIT, 1);
	for (size_t i = 0; i < shape->old_count; i++)
		old_exports[i] = offer(old[i], UNIT, 0);
	meet();
	for (size_t i = 0; i < shape->old_count; i++)
		OK(shim_mem_free(allocator(), old[i]));
	new = alloc_unseen(shape->new_size, 2);
	if (gpu && shape->old_count == 1 && shape->new_size == UNIT)
		EQUAL(old[0], new);
	meet();
	meet();

	exp = offer(new, shape->new_size, 0);
	meet();
	OK(shim_export_release(exp));
	OK(shim_export_release_batch(old_exports, shape->old_count));
	OK(shim_mem_free(allocator(), new));
}

static void a_reused_address_never_gives_the_wrong_buffer(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		replace(&shapes[i]);
}

static void watch_replacement(const struct shape *shape)
{
	struct shim_handle old[2], handle;
	struct shim_import *imp, *stale;

	for (size_t i = 0; i < shape->old_count; i++) {
		if (!shape->cached) {
			hear(&old[i], sizeof(old[i]));
			continue;
		}
		imp = accept_offer(&old[i]);
		CHECK(holds(shim_import_ptr(imp), PROBE, 1));
		OK(shim_import_release(imp));
	}
	meet();
	meet();
	for (size_t i = 0; i < shape->old_count; i++)
		EQUAL(-ESTALE, shim_import_open(ctx, &old[i], NULL, &stale));
	meet();

	imp = accept_offer(&handle);
	for (size_t at = 0; at < shape->new_size; at += UNIT)
		CHECK(holds((char *)shim_import_ptr(imp) + at, PROBE, 2));
	for (size_t i = 0; i < shape->old_count; i++)
		EQUAL(-ESTALE, shim_import_open(ctx, &old[i], NULL, &stale));
	OK(shim_import_release(imp));
	meet();
}

static void a_reused_address_never_gives_the_wrong_buffer_peer(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		watch_replacement(&shapes[i]);
}

/* A real driver holds many descriptors itself. */
static int fd_limit(void)
{
	return (int)max_u64(FD_LIMIT, open_fds() + FD_LIMIT * 3 / 4);
}

void fail_each_step(int (*step)(void *arg), void *arg)
{
	int limit = fd_limit(), fds = open_fds(), lowest = dup(0);
	long objects = gpu ? gpu->objects : 0;
	int err;

	close(lowest);
	for (long nth = 1; gpu; nth++) {
		gpu->fail_call = nth;
		err = step(arg);
		EQUAL(fds, open_fds());
		EQUAL(objects, gpu->objects);
		if (gpu->fail_call) {
			gpu->fail_call = 0;
			OK(err);
			break;
		}
	}
	for (int room = lowest; gpu || !is_device(variant); room++) {
		CHECK(room < limit);
		limit_fds(room);
		err = step(arg);
		limit_fds(limit);
		EQUAL(fds, open_fds());
		if (!err)
			break;
		/* A driver says only that it is out of resources. */
		CHECK(err == -EMFILE || (gpu && err == -ENOMEM));
	}
}

/* Memory that has no dma-buf here has nothing to register. */
static int register_once(void *ptr)
{
	uint64_t offset;
	int fd, err = shim_mem_get_dmabuf_fd(ctx, ptr, PROBE, &fd, &offset);

	if (err == -EOPNOTSUPP && !gpu)
		return 0;
	return err ?: shim_mem_put_dmabuf_fd(ctx, fd);
}

static int own_once(void *unused)
{
	const struct shim_mem_opts opts = { sizeof(opts), variant->flags,
					    variant->kind, 0 };
	struct shim_export *exp = NULL;
	void *ptr = NULL;
	int err;

	(void)unused;
	err = shim_mem_alloc(ctx, PROBE, &opts, &ptr) ?:
		      try_export(ptr, PROBE, 0, &exp);
	err = err ?: register_once(ptr);
	OK(shim_export_release(exp));
	OK(shim_mem_free(ctx, ptr));
	return err;
}

int import_once(void *handle)
{
	const struct shim_import_opts opts = { .struct_size = sizeof(opts),
					       .timeout_ms = 30000 };
	struct shim_import *imp;

	return shim_import_open(ctx, handle, &opts, &imp) ?:
		       shim_import_release(imp);
}

static void own_cycle(void *ptr)
{
	struct shim_export *exp = offer(ptr, PROBE, 0);

	OK(register_once(ptr));
	meet();
	OK(shim_export_release(exp));
}

/* The exporter's thread closes an importer's connection some time after its end. */
static int settled_fds(void)
{
	int fds = open_fds();

	for (int i = 0; i < 20; i++) {
		usleep(5000);
		fds = (int)min_u64(fds, open_fds());
	}
	return fds;
}

static void descriptors_return_to_their_start(void)
{
	char *ptr = alloc_as(allocator(), variant, PROBE, 0);
	int fds;

	/* The first cycle opens what the context keeps. */
	limit_fds(fd_limit());
	own_cycle(ptr);
	OK(own_once(NULL));
	fail_each_step(own_once, NULL);
	fds = settled_fds();
	for (int i = 0; i < scaled(CYCLES); i++)
		own_cycle(ptr);
	EQUAL(fds, settled_fds());
	meet();
	OK(shim_mem_free(allocator(), ptr));
}

static void descriptors_return_to_their_start_peer(void)
{
	struct shim_handle handle;
	int fds;

	limit_fds(fd_limit());
	OK(shim_import_release(accept_offer(&handle)));
	fail_each_step(import_once, &handle);
	fds = open_fds();
	meet();
	for (int i = 0; i < scaled(CYCLES); i++) {
		OK(shim_import_release(accept_offer(&handle)));
		meet();
	}
	EQUAL(fds, open_fds());
	if (gpu)
		CHECK(gpu->ipc_opens > scaled(CYCLES));
	meet();
}

static void an_exporter_imports_its_own_handle(void)
{
	char *ptr = alloc(PROBE);
	struct shim_export *exp;
	struct shim_import *imp;

	OK(try_export(ptr + 1, 100, 0, &exp));
	OK(shim_import_open(ctx, shim_export_handle(exp), NULL, &imp));
	fill(shim_import_ptr(imp), 100, 1);
	CHECK(holds(ptr + 1, 100, 1));
	OK(shim_export_release(exp));
	OK(shim_mem_free(ctx, ptr));
	CHECK(holds(shim_import_ptr(imp), 100, 1));
	OK(shim_import_release(imp));
}

static void an_import_outlives_the_free(void)
{
	char *ptr = alloc(PROBE);
	struct shim_export *exp;

	fill(ptr, PROBE, 1);
	exp = offer(ptr, PROBE, 0);
	meet();
	OK(shim_export_release(exp));
	OK(shim_mem_free(ctx, ptr));
	meet();
}

static void an_import_outlives_the_free_peer(void)
{
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	struct shim_handle handle;
	struct shim_import *imp = accept_offer(&handle), *late;

	OK(shim_mem_query(ctx, shim_import_ptr(imp), &info));
	meet();
	meet();
	/* The one exception says so. */
	EQUAL(variant->kind == SHIM_MEM_CUDA && !variant->flags,
	      !!(info.flags & SHIM_MEM_LEGACY_IPC));
	if (!(info.flags & SHIM_MEM_LEGACY_IPC))
		CHECK(holds(shim_import_ptr(imp), PROBE, 1));
	EQUAL(-ESTALE, shim_import_open(ctx, &handle, NULL, &late));
	OK(shim_import_release(imp));
}

/* Nothing in the exporter touches the address again, or calls libshim at all. */
static void a_free_by_the_program_makes_handles_stale(void)
{
	for (int cached = 0; cached < 2; cached++) {
		char *ptr = alloc_unseen(UNIT, 1);
		struct shim_export *exp = offer(ptr, UNIT, 0);

		meet();
		OK(shim_mem_free(allocator(), ptr));
		meet();
		meet();
		OK(shim_export_release(exp));
	}
}

static void a_free_by_the_program_makes_handles_stale_peer(void)
{
	for (int cached = 0; cached < 2; cached++) {
		struct shim_handle handle;
		struct shim_import *imp;

		if (cached)
			OK(shim_import_release(accept_offer(&handle)));
		else
			hear(&handle, sizeof(handle));
		meet();
		meet();
		EQUAL(-ESTALE, shim_import_open(ctx, &handle, NULL, &imp));
		meet();
	}
}

static void a_stopped_exporter_fails_no_import(void)
{
	const pid_t pid = getpid();
	char *ptr = alloc_unseen(UNIT, 1);
	struct shim_export *exp = offer(ptr, UNIT, 0);

	tell(&pid, sizeof(pid), -1);
	meet();
	OK(shim_export_release(exp));
	OK(shim_mem_free(allocator(), ptr));
}

static void a_stopped_exporter_fails_no_import_peer(void)
{
	struct shim_import *imp;
	struct shim_handle handle;
	pid_t pid;
	int err;

	hear(&handle, sizeof(handle));
	hear(&pid, sizeof(pid));
	/* A loaded machine may need more than one try in the default time. */
	while ((err = shim_import_open(ctx, &handle, NULL, &imp)) == -ETIMEDOUT)
		;
	OK(err ?: shim_import_release(imp));
	OK(kill(pid, SIGSTOP));
	usleep(20000);
	err = shim_import_open(ctx, &handle, NULL, &imp);
	OK(kill(pid, SIGCONT));
	OK(err);
	CHECK(holds(shim_import_ptr(imp), PROBE, 1));
	OK(shim_import_release(imp));
	meet();
}

static void a_read_only_import_refuses_copies(void)
{
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_ACCESS,
		.access = SHIM_ACCESS_READ,
	};
	struct shim_export_opts unwidened = opts;
	struct shim_export *exps[2];
	char *ptr = alloc(PROBE);

	fill(ptr, PROBE, 1);
	unwidened.flags = 0;
	EQUAL(-EPERM, shim_export_mem(ctx, ptr, PROBE, &unwidened, &exps[0]));
	OK(shim_export_mem(ctx, ptr, PROBE, &opts, &exps[0]));
	tell(shim_export_handle(exps[0]), sizeof(struct shim_handle), -1);
	exps[1] = offer(ptr, PROBE, 0);
	meet();
	OK(shim_export_release_batch(exps, 2));
	OK(shim_mem_free(ctx, ptr));
}

/* A writable import of the same memory is none the worse. */
static void a_read_only_import_refuses_copies_peer(void)
{
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	struct shim_handle handle;
	struct shim_import *reader = accept_offer(&handle);
	struct shim_import *writer = accept_offer(&handle);

	OK(shim_mem_query(ctx, shim_import_ptr(reader), &info));
	/* CUDA cannot protect a legacy import. */
	if (!(info.flags & SHIM_MEM_LEGACY_IPC)) {
		CHECK(info.flags & SHIM_MEM_READ_ONLY);
		EQUAL(-EACCES,
		      shim_mem_copy(ctx, shim_import_ptr(reader), "x", 1));
	}
	CHECK(holds(shim_import_ptr(reader), PROBE, 1));
	fill(shim_import_ptr(writer), PROBE, 2);
	CHECK(holds(shim_import_ptr(reader), PROBE, 2));
	OK(shim_import_release(reader));
	OK(shim_import_release(writer));
	meet();
}

const struct test_case sharing_cases[] = {
	PAIR(only_the_exported_bytes_change, 0),
	PAIR(a_reused_address_never_gives_the_wrong_buffer, 0),
	PAIR(descriptors_return_to_their_start, NO_CACHE),
	CASE(an_exporter_imports_its_own_handle, 0),
	PAIR(an_import_outlives_the_free, 0),
	PAIR(a_free_by_the_program_makes_handles_stale, DEVICE),
	PAIR(a_stopped_exporter_fails_no_import, FAKE | CUDA | PER_DRIVER),
	PAIR(a_read_only_import_refuses_copies, DEVICE),
	{ 0 },
};
