/* SPDX-License-Identifier: MIT */
/* The commands, and what they get from the command line. */
#ifndef SHIMCTL_COMMAND_H
#define SHIMCTL_COMMAND_H

#include <shim/shim.h>

#define EXIT_USAGE 2
#define OPERANDS_MAX 2

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

enum option_bit {
	OPTION_OUTPUT = 1 << 0,
	OPTION_MEMORY = 1 << 1,
	OPTION_DEVICE = 1 << 2,
	OPTION_TIMEOUT = 1 << 3,
	OPTION_ENFORCE = 1 << 4,
	OPTION_ONCE = 1 << 5,
	OPTION_SWEEP = 1 << 6,
	OPTION_ROUNDS = 1 << 7,
	OPTION_JSON = 1 << 8,
	OPTION_HELP = 1 << 9,
};

/**
 * struct args - a command's parsed arguments
 * @operands: as many as the command takes
 * @given: the OPTION_* that appeared
 * @output: of --output
 * @kind: of --memory
 * @device: of --device
 * @timeout_ms: of --timeout, or 0
 * @rounds: of --rounds, or 0
 */
struct args {
	const char *operands[OPERANDS_MAX];
	unsigned int given;
	const char *output;
	enum shim_mem_kind kind;
	uint32_t device;
	uint32_t timeout_ms;
	unsigned int rounds;
};

/**
 * struct command - one command
 * @name: as typed
 * @usage: what follows the name
 * @summary: one line for the list of commands
 * @help: paragraphs for its own help
 * @operands: their names
 * @options: the OPTION_* that it takes; it cannot do without OPTION_OUTPUT
 * @run: does the job
 * @run_alone: instead of @run, with no context open and no signal caught
 * @refused: if set, reports instead of main() that no context could be opened
 */
struct command {
	const char *name;
	const char *usage;
	const char *summary;
	const char *help;
	const char *operands[OPERANDS_MAX];
	unsigned int options;
	int (*run)(struct shim_context *ctx, const struct args *args);
	void (*run_alone)(const struct args *args);
	void (*refused)(const struct args *args, const char *reason);
};

extern const struct command info_command, share_command, get_command,
	send_command, recv_command, ls_command, bench_command;

/* @argv starts with the command's name. */
int parse_args(const struct command *command, int argc, char **argv,
	       struct args *args);

void print_command_help(const struct command *command);

#endif
