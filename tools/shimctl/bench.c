// SPDX-License-Identifier: MIT
/* shimctl bench: measures speed on this machine. */
#include "../bench/bench.h"

#include "command.h"

static void run_bench(const struct args *args)
{
	const struct bench_opts opts = {
		.rounds = args->rounds,
		.sweep = args->given & OPTION_SWEEP,
		.json = args->given & OPTION_JSON,
	};

	bench_run(&opts);
}

const struct command bench_command = {
	.name = "bench",
	.usage = "[--sweep] [--rounds N] [--json]",
	.summary = "measure speed on this machine",
	.help = "Measures libshim between two pinned processes, in turn with bare loops that\n"
		"show what this machine can do. \"Fresh\" messages are rewritten by the sender\n"
		"and read by the receiver, in malloc'ed memory unless it says otherwise.\n"
		"SHIM_PATH chooses the path, and taskset the CPUs. Use an idle machine.\n",
	.options = OPTION_SWEEP | OPTION_ROUNDS | OPTION_JSON,
	.run_alone = run_bench,
};
