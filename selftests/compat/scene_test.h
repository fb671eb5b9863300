/* SPDX-License-Identifier: GPL-2.0 */
/* What the two programs that play the saved scenes have in common. */
#ifndef SELFTESTS_COMPAT_SCENE_TEST_H
#define SELFTESTS_COMPAT_SCENE_TEST_H

#include <kselftest_harness.h>

#include "common/process.h"
#include "compat/stage.h"
#include "proto/channel.h"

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

#endif
