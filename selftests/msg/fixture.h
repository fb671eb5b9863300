/* SPDX-License-Identifier: GPL-2.0 */
/* Two endpoints that know each other, once for each path. */
#ifndef SELFTESTS_MSG_FIXTURE_H
#define SELFTESTS_MSG_FIXTURE_H

#include <kselftest_harness.h>

#include "rig.h"

/* Seconds; an emulated guest needs far more than the harness allows. */
#define CASE_TIMEOUT 300
#define PAIR_TEST(name) TEST_F_TIMEOUT(pair, name, CASE_TIMEOUT)

#define for_each_carriage(carriage) \
	for (enum carriage carriage = 0; carriage < CARRIAGES; carriage++)

FIXTURE(pair)
{
	struct rig *rig;
	/* As a rule, a sends and b receives. */
	struct node *a;
	struct node *b;
	shim_peer_t to_a;
	shim_peer_t to_b;
	int fds;
};

FIXTURE_VARIANT(pair)
{
	enum shim_path path;
};

/* verbs needs a guest, so it gets a build of its own. */
#ifdef RIG_VERBS
FIXTURE_VARIANT_ADD(pair, verbs){ SHIM_PATH_VERBS };
#else
FIXTURE_VARIANT_ADD(pair, shm){ SHIM_PATH_SHM };
FIXTURE_VARIANT_ADD(pair, tcp){ SHIM_PATH_TCP };
#endif

FIXTURE_SETUP(pair)
{
	static struct rig rig;

	self->fds = test_fd_count(0);
	self->rig = &rig;
	rig.paths = variant->path;
	self->a = rig_add(&rig, OPTS());
	self->b = rig_add(&rig, OPTS());
	self->to_a = rig_id(&rig, self->b, self->a);
	self->to_b = rig_id(&rig, self->a, self->b);
}

FIXTURE_TEARDOWN(pair)
{
	if (!__test_passed(_metadata) || _metadata->exit_code == KSFT_SKIP)
		return;
	rig_close(self->rig);
	EXPECT_EQ(self->fds, test_fd_count(0));
}

#endif
