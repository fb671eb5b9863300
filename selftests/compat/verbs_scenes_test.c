// SPDX-License-Identifier: GPL-2.0
/* Today's library plays each scene of verbs as the first release did. */
#include "compat/scene_test.h"
#include "path/verbs/verbs.h"

/* For Soft-RoCE in an emulated guest, on a loaded machine. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 300

SCENE_TEST(verbs, frames)
SCENE_TEST(verbs, bulk)
SCENE_TEST(verbs, rewind)
SCENE_TEST(verbs, refusal)

TEST(a_note_type_is_saved_or_unknown)
{
	bool found[256] = {};
	struct verbs_link *link;

	NEED(scene_named("verbs-frames"));
	find_saved(TURN_NOTE, 0, found);
	link = verbs_link_of(connect_actors(SHIM_PATH_VERBS));
	ASSERT_NE(NULL, link->link.bulk);
	for (int type = 0; type < 256; type++) {
		const struct verbs_note note = { .type = type };

		if (found[type])
			continue;
		EXPECT_EQ(-EPROTO, verbs_lanes_on_note(link, &note))
		TH_LOG("no scene has a note of type %d", type);
	}
	stage_close();
}

TEST_HARNESS_MAIN
