// SPDX-License-Identifier: GPL-2.0
/* Today's library plays each scene of shm and tcp as the first release did. */
#include "compat/scene_test.h"

SCENE_TEST(shm, offers)
SCENE_TEST(shm, pinning)
SCENE_TEST(shm, recall)
SCENE_TEST(shm, signals)
SCENE_TEST(tcp, burst)

/* On tcp, which has a frame of its own besides those of all paths. */
TEST(a_frame_type_is_saved_or_unknown)
{
	bool found[256] = {};

	NEED(scene_named("tcp-burst"));
	find_saved(TURN_TOOK, 0, found);
	for (int type = 0; type < 256; type++) {
		const struct frame frame = { .type = type };
		struct link *link;

		if (found[type])
			continue;
		link = connect_actors(SHIM_PATH_TCP);
		as(TURN_CALLER);
		ASSERT_EQ(0, link->ops->send(link, &frame, NULL));
		stage_turn(TURN_CALLER);
		stage_turn(TURN_LISTENER);
		EXPECT_NE(NULL,
			  strstr(stage_channel(TURN_LISTENER)->reason ?: "",
				 "unknown type"))
		TH_LOG("no scene has a frame of type %d", type);
		stage_close();
		tape_free(&stage.tape);
	}
}

TEST(each_flag_is_saved)
{
	bool found[256] = {};
	int all = 0;

	find_saved(TURN_TOOK, 1, found);
	for (int flags = 0; flags < 256; flags++)
		all |= found[flags] ? flags : 0;
	EXPECT_EQ(0xff, all);
}

TEST_HARNESS_MAIN
