// SPDX-License-Identifier: GPL-2.0
/* Usage: record_scenes FOLDER. Saves what today's library does in each scene. */
#include "common/process.h"
#include "compat/stage.h"

static const char *folder;

static void record(int sock, void *arg)
{
	const struct scene *scene = arg;
	char path[PATH_MAX];

	(void)sock;
	MUST(!stage_prepare(scene));
	stage_play(scene, NULL);
	snprintf(path, sizeof(path), "%s/%s.txt", folder, scene->name);
	tape_save(&stage.tape, path);
}

int main(int argc, char **argv)
{
	int status = 0;

	MUST(argc == 2);
	folder = argv[1];
	for (const struct scene *scene = scenes; scene->name; scene++) {
		struct test_child child = test_child_start(record,
							   (void *)scene);

		if (test_child_wait(&child)) {
			fprintf(stderr, "%s was not recorded\n", scene->name);
			status = 1;
		}
	}
	return status;
}
