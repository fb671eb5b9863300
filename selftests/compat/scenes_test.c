// SPDX-License-Identifier: GPL-2.0
/* Today's library plays each scene as the first release did. */
#include <kselftest_harness.h>

#include "common/process.h"
#include "compat/stage.h"
#include "proto/channel.h"
#ifdef HAVE_VERBS
#include "path/verbs/verbs.h"
#endif

static struct tape saved;

static void load(const struct scene *scene)
{
	char path[64];

	snprintf(path, sizeof(path), "selftests/compat/saved/v1/%s.txt",
		 scene->name);
	tape_free(&saved);
	tape_load(&saved, path);
}

static const struct scene *scene_named(const char *name)
{
	const struct scene *scene = scenes;

	while (strcmp(scene->name, name) != 0)
		MUST((++scene)->name);
	return scene;
}

#define NEED(scene)                                         \
	do {                                                \
		const char *why_not = stage_prepare(scene); \
                                                            \
		if (why_not)                                \
			SKIP(return, "%s", why_not);        \
	} while (0)

#define SCENE_TEST(path, what)                                            \
	TEST(path##_##what##_as_saved)                                    \
	{                                                                 \
		const struct scene *scene = scene_named(#path "-" #what); \
                                                                          \
		NEED(scene);                                              \
		load(scene);                                              \
		stage_play(scene, &saved);                                \
	}

SCENE_TEST(shm, offers)
SCENE_TEST(shm, pinning)
SCENE_TEST(shm, recall)
SCENE_TEST(shm, signals)
SCENE_TEST(tcp, burst)
SCENE_TEST(verbs, frames)
SCENE_TEST(verbs, bulk)
SCENE_TEST(verbs, rewind)
SCENE_TEST(verbs, refusal)

/* Marks the values that byte @at has in the saved turns of @kind. */
static void find_saved(enum turn_kind kind, size_t at, bool found[256])
{
	for (const struct scene *scene = scenes; scene->name; scene++) {
		load(scene);
		for (size_t i = 0; i < saved.count; i++)
			if (saved.turns[i].kind == kind)
				found[saved.turns[i].bytes[at]] = true;
	}
}

static struct link *connect_actors(enum shim_path path)
{
	const struct actor *caller = &stage.actors[TURN_CALLER];

	stage_open(path, NULL);
	MUST(!shim_send(caller->ep, caller->peer, NULL, 0, NULL));
	stage_settle();
	return stage_channel(TURN_CALLER)->link;
}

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

#ifdef HAVE_VERBS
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
#endif

TEST_HARNESS_MAIN
