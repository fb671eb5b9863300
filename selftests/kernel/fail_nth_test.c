// SPDX-License-Identifier: GPL-2.0
/*
 * Fails the first step of each call, then the second, until none is left. A
 * step is an allocation or a copy to or from userspace.
 */
#include "fixture.h"
#include "samples.h"

#define DEBUGFS "/sys/kernel/debug/"
#define MAX_STEPS 200

MODULE_FIXTURE(fail_nth);

static int control;

static bool enable_injection(void)
{
	control = open("/proc/thread-self/fail-nth", O_RDWR);
	return control >= 0 &&
	       !write_text(DEBUGFS "failslab/ignore-gfp-wait", "0") &&
	       !write_text(DEBUGFS "failslab/verbose", "0") &&
	       !write_text(DEBUGFS "fail_usercopy/verbose", "0") &&
	       !write_text(DEBUGFS "fail_page_alloc/ignore-gfp-wait", "0") &&
	       !write_text(DEBUGFS "fail_page_alloc/ignore-gfp-highmem", "0") &&
	       !write_text(DEBUGFS "fail_page_alloc/min-order", "0") &&
	       !write_text(DEBUGFS "fail_page_alloc/verbose", "0");
}

static void arm(int nth)
{
	char text[16];
	int size = snprintf(text, sizeof(text), "%d", nth);

	MUST(pwrite(control, text, size, 0) == size);
}

/* Returns whether something was failed before this. */
static bool disarm(void)
{
	char text[16] = "";

	/* The step that gets failed may be one of these two. */
	MUST(pread(control, text, sizeof(text) - 1, 0) > 0 || errno == EFAULT);
	MUST(pwrite(control, "0", 1, 0) == 1 || errno == EFAULT);
	return !strcmp(text, "0\n");
}

/* Returns whether there was an @nth step to fail. */
static bool fail_once(struct __test_metadata *_metadata, struct sample *sample,
		      int nth, int *refusals)
{
	struct footprint before = sample_footprint(sample);
	bool injected;
	int ret;

	arm(nth);
	ret = sample_call(sample);
	injected = disarm();
	if (!ret)
		return injected;

	++*refusals;
	if (ret != -ENOMEM && ret != -EFAULT)
		TH_LOG("%s, step %d: error %d", sample->name, nth, ret);
	EXPECT_TRUE(ret == -ENOMEM || ret == -EFAULT);
	EXPECT_TRUE(injected && !sample->is_teardown);
	EXPECT_TRUE(sample_left_no_trace(sample, &before));
	EXPECT_EQ(0, sample_call(sample));
	return injected;
}

TEST_F_TIMEOUT(fail_nth, every_ioctl_fails_cleanly, LONG_TIMEOUT)
{
	struct sample sample;
	int total = 0;

	if (!enable_injection())
		SKIP(return, "needs a kernel with fault injection");
	for (int i = 0; sample_open(&sample, i); i++) {
		int nth = 1, refusals = 0;

		while (fail_once(_metadata, &sample, nth, &refusals)) {
			ASSERT_LT(nth++, MAX_STEPS);
			sample_close(&sample);
			sample_open(&sample, i);
		}
		sample_close(&sample);
		TH_LOG("%s: %d steps, %d refusals", sample.name, nth - 1,
		       refusals);
		total += refusals;
	}
	EXPECT_LT(20, total);
}

/* Returns whether there was an @nth step to fail. */
static bool live_a_client(const struct hmem_shim_export *grant, int nth)
{
	struct hmem_shim_import import = import_request(grant,
							HMEM_SHIM_IMPORT_FD);
	char *window = MAP_FAILED;
	int dev;

	arm(nth);
	dev = open(HMEM_SHIM_DEVICE, O_RDWR);
	if (dev >= 0 &&
	    mmap(NULL, PAGE, PROT_READ, MAP_SHARED, dev, 0) != MAP_FAILED &&
	    !CALL(dev, &import))
		/* Far from other mappings, so that the fault needs page tables. */
		window = mmap((void *)(1UL << 30), PAGE, PROT_READ, MAP_SHARED,
			      import.out_fd, 0);
	MUST(window == MAP_FAILED ? errno == ENOMEM || errno == EFAULT :
				    *window == 'w');
	return disarm();
}

TEST_F_TIMEOUT(fail_nth, open_mmap_and_faults_fail_cleanly, LONG_TIMEOUT)
{
	struct hmem_shim_export grant = export_memory(self->exporter,
						      make_memory(PAGE, 'w'),
						      PAGE, ENFORCED, RW);
	bool injected = true;
	int nth = 0;

	if (!enable_injection())
		SKIP(return, "needs a kernel with fault injection");
	while (injected) {
		struct peer peer;

		ASSERT_LT(nth++, MAX_STEPS);
		/* A new process, since the first open in each allocates more. */
		if (peer_fork(&peer)) {
			MUST(enable_injection());
			injected = live_a_client(&grant, nth);
			peer_send(&peer, &injected, sizeof(injected));
			_exit(0);
		}
		peer_receive(&peer, &injected, sizeof(injected));
		ASSERT_EQ(0, peer_join(&peer));
	}
	EXPECT_LT(10, nth);
}

TEST_HARNESS_MAIN
