// SPDX-License-Identifier: GPL-2.0
/* Stream points on exports, on the fake drivers. */
#include "fake/fake.h"
#include "hmem/bare.h"

#include "harness.h"

#define SIZE ((size_t)4 << 20)
/* Time enough for the library's threads to do something wrong. */
#define SETTLE_US 5000

struct setting {
	enum shim_mem_kind kind;
	/* The producer allocates from the driver, and uses the default stream. */
	bool bare;
};

/* A process with a GPU, a buffer and a stream. */
struct side {
	struct fake_gpu *gpu;
	const struct bare_ops *bare;
	struct shim_context *ctx;
	void *buffer;
	void *stream;
};

static struct side side_open(enum shim_mem_kind kind)
{
	const struct shim_mem_opts opts = { sizeof(opts), .kind = kind };
	struct side side = { .gpu = fake_gpu_load(kind) };

	side.bare = bare_ops(kind);
	side.bare->open();
	side.stream = side.bare->stream_new();
	side.ctx = open_context(0);
	MUST(!shim_mem_alloc(side.ctx, SIZE, &opts, &side.buffer));
	return side;
}

static long syncs(const struct side *side)
{
	return side->gpu->device_syncs + side->gpu->stream_syncs;
}

enum step {
	/* Start a kernel that writes the next number, and set a point after it. */
	PRODUCE,
	FINISH_OLDEST,
	RELEASE,
};

static void produce(int sock, void *arg)
{
	const struct setting *setting = arg;
	static const int numbers[] = { 1, 2, 3 };
	struct side side = side_open(setting->kind);
	struct fake_kernel kernels[ARRAY_SIZE(numbers)] = {};
	const long syncs_before = syncs(&side);
	struct shim_export *exp = NULL;
	int step, started = 0, finished = 0;

	if (setting->bare) {
		side.buffer = side.bare->alloc(SIZE);
		side.stream = NULL;
	}
	while (test_recv(sock, &step, sizeof(step))) {
		struct shim_handle handle = {};

		if (step == PRODUCE) {
			kernels[started].dst = side.buffer;
			kernels[started].src = &numbers[started];
			kernels[started].len = sizeof(int);
			side.gpu->launch(side.stream, &kernels[started++]);
			if (exp)
				MUST(!shim_export_set_stream(exp, side.stream));
			else
				exp = must_export(
					side.ctx, side.buffer, SIZE,
					EXPORT_OPTS(.flags =
							    SHIM_EXPORT_STREAM |
							    SHIM_EXPORT_NOTIFY_IDLE,
						    .stream = side.stream));
			handle = *shim_export_handle(exp);
		} else if (step == FINISH_OLDEST) {
			side.gpu->release(&kernels[finished++]);
		} else {
			MUST(!shim_export_release(exp));
		}
		MUST(syncs(&side) == syncs_before);
		test_send(sock, &handle, sizeof(handle));
	}
}

static struct shim_handle tell(const struct test_child *producer, int step)
{
	struct shim_handle handle;

	test_send(producer->sock, &step, sizeof(step));
	MUST(test_recv(producer->sock, &handle, sizeof(handle)));
	return handle;
}

/* Lets the kernel run as far as its stream allows, for up to @us. */
static bool runs(const struct side *side, struct fake_kernel *kernel, long us)
{
	for (; !kernel->ended && us > 0; us -= 500) {
		usleep(500);
		side->gpu->release(kernel);
	}
	return kernel->ended;
}

/* clang-format off */
FIXTURE(stream) {
	struct test_child producer;
	struct side side;
	struct shim_handle handle;
	struct shim_import *imp;
};

FIXTURE_VARIANT(stream) {
	struct setting setting;
};

FIXTURE_VARIANT_ADD(stream, cuda) { { SHIM_MEM_CUDA, false } };
FIXTURE_VARIANT_ADD(stream, cuda_bare) { { SHIM_MEM_CUDA, true } };
FIXTURE_VARIANT_ADD(stream, ze) { { SHIM_MEM_ZE, false } };
FIXTURE_VARIANT_ADD(stream, rocr) { { SHIM_MEM_ROCR, false } };
/* clang-format on */

FIXTURE_SETUP(stream)
{
	if (!bare_ops(variant->setting.kind))
		SKIP(return, "this backend is not built");
	self->producer = test_child_start(produce, (void *)&variant->setting);
	self->side = side_open(variant->setting.kind);
	self->handle = tell(&self->producer, PRODUCE);
	ASSERT_EQ(0, shim_import_open(self->side.ctx, &self->handle,
				      IMPORT_OPTS(.flags = SHIM_IMPORT_NO_WAIT),
				      &self->imp));
}

FIXTURE_TEARDOWN(stream)
{
	shim_import_release(self->imp);
	EXPECT_EQ(0, shim_mem_free(self->side.ctx, self->side.buffer));
	EXPECT_EQ(0, shim_context_close(self->side.ctx));
}

/* Queues a kernel that reads the import, behind its point. */
static void consume(FIXTURE_DATA(stream) * self, struct fake_kernel *kernel,
		    int *seen)
{
	*kernel = (struct fake_kernel){ .dst = seen,
					.src = shim_import_ptr(self->imp),
					.len = sizeof(*seen) };
	MUST(!shim_import_wait_stream(self->imp, self->side.stream));
	self->side.gpu->launch(self->side.stream, kernel);
}

TEST_F(stream, a_running_kernel_is_never_overtaken)
{
	const long syncs_before = syncs(&self->side);
	struct fake_kernel kernel;
	int seen = 0;

	consume(self, &kernel, &seen);
	EXPECT_FALSE(runs(&self->side, &kernel, SETTLE_US));
	/* A point that is set later does not hold it up. */
	tell(&self->producer, PRODUCE);
	EXPECT_FALSE(runs(&self->side, &kernel, SETTLE_US));
	tell(&self->producer, FINISH_OLDEST);
	ASSERT_TRUE(runs(&self->side, &kernel, PATIENCE_MS * 1000));
	EXPECT_EQ(1, seen);

	/* The point outlasts its export. */
	tell(&self->producer, RELEASE);
	consume(self, &kernel, &seen);
	EXPECT_FALSE(runs(&self->side, &kernel, SETTLE_US));
	tell(&self->producer, FINISH_OLDEST);
	ASSERT_TRUE(runs(&self->side, &kernel, PATIENCE_MS * 1000));
	EXPECT_EQ(2, seen);
	EXPECT_EQ(0, shim_import_wait(self->imp, 0));
	EXPECT_EQ(syncs_before, syncs(&self->side));
	EXPECT_EQ(0, test_child_wait(&self->producer));
}

TEST_F(stream, an_importer_that_names_no_stream_waits_on_the_host)
{
	const struct shim_import_opts brief = { sizeof(brief),
						.timeout_ms = 5 };
	int seen = 0;
	const struct shim_segment first = { 0, &seen, sizeof(seen) };
	struct shim_import *imp;

	for (int round = 1; round <= 2; round++) {
		EXPECT_EQ(-ETIMEDOUT,
			  shim_import_open(self->side.ctx, &self->handle,
					   &brief, &imp));
		EXPECT_EQ(-ETIMEDOUT, shim_import_wait(self->imp, 0));
		EXPECT_EQ(-ETIMEDOUT,
			  shim_import_readv(self->imp, &first, 1, 1));
		tell(&self->producer, FINISH_OLDEST);
		imp = must_import(self->side.ctx, &self->handle);
		EXPECT_EQ(0, shim_import_readv(imp, &first, 1, 0));
		EXPECT_EQ(round, seen);
		shim_import_release(imp);
		tell(&self->producer, PRODUCE);
	}
	test_child_kill(&self->producer);
}

TEST_F(stream, a_dead_producer_frees_the_stream_and_is_reported)
{
	struct fake_kernel kernel = {};

	ASSERT_EQ(0, shim_import_wait_stream(self->imp, self->side.stream));
	self->side.gpu->launch(self->side.stream, &kernel);
	EXPECT_FALSE(runs(&self->side, &kernel, SETTLE_US));
	test_child_kill(&self->producer);
	EXPECT_TRUE(runs(&self->side, &kernel, PATIENCE_MS * 1000));
	EXPECT_EQ(-EOWNERDEAD, shim_import_wait(self->imp, -1));
	EXPECT_EQ(-EOWNERDEAD,
		  shim_import_wait_stream(self->imp, self->side.stream));
}

TEST_F(stream, the_host_can_wait_for_its_own_stream)
{
	const struct side *side = &self->side;
	struct fake_kernel kernel = {};

	side->gpu->launch(side->stream, &kernel);
	EXPECT_EQ(-ETIMEDOUT, shim_mem_wait_stream(side->ctx, side->buffer,
						   side->stream, 1));
	side->gpu->release(&kernel);
	EXPECT_EQ(0, shim_mem_wait_stream(side->ctx, side->buffer, side->stream,
					  -1));
	test_child_kill(&self->producer);
}

TEST(a_stream_needs_its_flag_and_a_vendor)
{
	struct shim_context *ctx = open_context(0);
	struct shim_export *exp = must_export(ctx, NULL, 0, NULL), *other;
	struct shim_import *imp = must_import(ctx, shim_export_handle(exp));

	EXPECT_EQ(-EINVAL, shim_export_set_stream(exp, NULL));
	EXPECT_EQ(-EINVAL, shim_export_mem(ctx, NULL, 0,
					   EXPORT_OPTS(.stream = ctx), &other));
	EXPECT_EQ(-EINVAL,
		  shim_export_mem(ctx, NULL, 0,
				  EXPORT_OPTS(.flags = SHIM_EXPORT_STREAM),
				  &other));
	EXPECT_EQ(0, shim_import_wait(imp, 0));
	EXPECT_EQ(0, shim_import_wait_stream(imp, NULL));
	shim_import_release(imp);
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
