// SPDX-License-Identifier: GPL-2.0
/* Usage: record FOLDER. Saves what today's library says in each script. */
#include <limits.h>
#include <stdio.h>

#include "base/util.h"
#include "common/process.h"
#include "compat/player.h"

int main(int argc, char **argv)
{
	const struct script *const scripts[] = { &tcp_script, &shm_script,
						 &socket_route_script };
	static struct tape tape;
	char path[PATH_MAX];

	MUST(argc == 2);
	for (size_t i = 0; i < ARRAY_SIZE(scripts); i++) {
		snprintf(path, sizeof(path), "%s/%s.txt", argv[1],
			 scripts[i]->name);
		script_record(scripts[i], &tape);
		tape_save(&tape, path);
		tape_free(&tape);
	}
	return 0;
}
