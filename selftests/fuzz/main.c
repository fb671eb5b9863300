// SPDX-License-Identifier: GPL-2.0
/* libFuzzer's entry points. --target=NAME, which libFuzzer ignores, picks one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "net/hosts.h"

#define GOALS_MAX 32
#define EXIT_SKIPPED 77

static const struct target *const targets[] = {
	&text_target,	   &request_target, &reply_target,
	&handshake_target, &tcp_target,	    &shm_target,
};

static const struct target *target;
static unsigned long reached[GOALS_MAX];
static bool waived[GOALS_MAX];

void fuzz_fail(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: not true: %s\nlast error: %s\n", file, line,
		condition, shim_last_error());
	abort();
}

void fuzz_reach(const char *goal)
{
	for (int i = 0; target->goals[i]; i++)
		reached[i] += !strcmp(target->goals[i], goal);
}

void fuzz_waive(const char *goal)
{
	for (int i = 0; target->goals[i]; i++)
		waived[i] |= !strcmp(target->goals[i], goal);
}

static void report_goals(void)
{
	for (int i = 0; target->goals[i]; i++)
		fprintf(stderr, "%s: %lu %s\n",
			waived[i] ? "needs the fake GPU" : "goal", reached[i],
			target->goals[i]);
}

void fuzz_isolate(void)
{
	if (!host_isolate()) {
		fprintf(stderr, "SKIP " NO_NAMESPACES "\n");
		_exit(EXIT_SKIPPED);
	}
	host_run("ip link set lo up");
	unsetenv("SHIM_RUNTIME_DIR");
	unsetenv("SHIM_TCP_IFACE");
}

struct shim_context *fuzz_context(void)
{
	const struct shim_context_opts opts = { sizeof(opts),
						.routes = SHIM_ROUTE_SOCKET };
	struct shim_context *ctx;

	REQUIRE(!shim_context_open(&opts, &ctx));
	return ctx;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	static const char option[] = "--target=";
	const char *name = "";

	for (int i = 1; i < *argc; i++)
		if (!strncmp((*argv)[i], option, strlen(option)))
			name = (*argv)[i] + strlen(option);
	for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
		if (!strcmp(name, targets[i]->name))
			target = targets[i];
	if (!target) {
		fprintf(stderr, "give %sNAME, with one of these:\n", option);
		for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
			puts(targets[i]->name);
		exit(2);
	}
	if (target->prepare)
		target->prepare();
	atexit(report_goals);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	target->run(&(struct input){ bytes, len });
	return 0;
}
