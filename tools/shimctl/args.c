// SPDX-License-Identifier: MIT
/* The options: parsing them, and their help. */
#include <getopt.h>
#include <shim/value.h>
#include <string.h>

#include "../bench/bench.h"
#include "command.h"
#include "report.h"

#define TIMEOUT_MIN_MS 1000
#define TIMEOUT_MAX_MS 86400000
#define DEVICE_MAX 1023
/* getopt_long() returns this plus its row for a long option. */
#define FIRST_ROW 256

static int parse_output(struct args *args, const char *value)
{
	args->output = value;
	return *value ? 0 : fail("the name of the output file is empty");
}

static int parse_memory(struct args *args, const char *value)
{
	char names[64] = "";
	const char *name;
	size_t used = 0, len;
	const char *word = shim_value_trim(value, &len);

	for (args->kind = SHIM_MEM_HOST;
	     (name = shim_mem_kind_name(args->kind)); args->kind++) {
		if (strlen(name) == len && !strncasecmp(name, word, len))
			return 0;
		if (used < sizeof(names))
			used += snprintf(names + used, sizeof(names) - used,
					 "%s%s", used ? ", " : "", name);
	}
	return fail("--memory: \"%s\" is not one of %s", value, names);
}

static int parse_number(const char *option, enum shim_value_type type,
			const char *text, uint32_t min, uint32_t max,
			uint32_t *number)
{
	uint64_t value;

	if (shim_value_parse(type, text, min, max, &value))
		return fail_library(option);
	*number = value;
	return 0;
}

static int parse_device(struct args *args, const char *value)
{
	return parse_number("--device", SHIM_VALUE_COUNT, value, 0, DEVICE_MAX,
			    &args->device);
}

static int parse_timeout(struct args *args, const char *value)
{
	return parse_number("--timeout", SHIM_VALUE_TIME, value, TIMEOUT_MIN_MS,
			    TIMEOUT_MAX_MS, &args->timeout_ms);
}

static int parse_rounds(struct args *args, const char *value)
{
	return parse_number("--rounds", SHIM_VALUE_COUNT, value, 1, ROUNDS_MAX,
			    &args->rounds);
}

static const struct option_row {
	enum option_bit bit;
	char letter;
	const char *name;
	const char *value;
	int (*parse)(struct args *args, const char *value);
	const char *help;
} rows[] = {
	{ OPTION_OUTPUT, 'o', "output", "FILE", parse_output,
	  "where to write; - is standard output" },
	{ OPTION_MEMORY, 0, "memory", "KIND", parse_memory,
	  "host (the default), dmabuf, cuda, ze or rocr" },
	{ OPTION_DEVICE, 0, "device", "N", parse_device,
	  "which device of that kind (default 0)" },
	{ OPTION_TIMEOUT, 0, "timeout", "TIME", parse_timeout,
	  "how long the other side may stay silent: 30s, 5m, 1h" },
	{ OPTION_ENFORCE, 0, "enforce", NULL, NULL,
	  "cut off all readers on exit; needs the module" },
	{ OPTION_ONCE, 0, "once", NULL, NULL,
	  "allow one import, and exit after it; needs the module" },
	{ OPTION_SWEEP, 0, "sweep", NULL, NULL,
	  "latency and bandwidth at each size from 1 B to 64 MiB" },
	{ OPTION_ROUNDS, 0, "rounds", "N", parse_rounds,
	  "take the median of N rounds, 1 to 99 (default 9)" },
	{ OPTION_JSON, 0, "json", NULL, NULL, "print one JSON object" },
	{ OPTION_HELP, 'h', "help", NULL, NULL, "show this help" },
};

static bool takes(const struct command *command, const struct option_row *row)
{
	return row->bit & (command->options | OPTION_HELP);
}

void print_command_help(const struct command *command)
{
	printf("Usage: shimctl %s %s\n\n%s\nOptions:\n", command->name,
	       command->usage, command->help);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct option_row *row = &rows[i];
		char form[32];

		if (!takes(command, row))
			continue;
		snprintf(form, sizeof(form), "--%s %s", row->name,
			 row->value ?: "");
		if (row->letter)
			printf("  -%c, %-18s %s\n", row->letter, form,
			       row->help);
		else
			printf("      %-18s %s\n", form, row->help);
	}
}

static const struct option_row *find_row(int code)
{
	if (code >= FIRST_ROW)
		return &rows[code - FIRST_ROW];
	for (size_t i = 0; code && i < ARRAY_SIZE(rows); i++)
		if (rows[i].letter == code)
			return &rows[i];
	return NULL;
}

static int take_operand(const struct command *command, struct args *args,
			const char *operand)
{
	for (int i = 0; i < OPERANDS_MAX && command->operands[i]; i++) {
		if (!args->operands[i]) {
			args->operands[i] = operand;
			return 0;
		}
	}
	return fail("unexpected operand \"%s\"", operand);
}

/* @code is what getopt_long() made of the argument @typed. */
static int take_option(const struct command *command, struct args *args,
		       int code, const char *typed)
{
	bool refused = code == '?' || code == ':';
	const struct option_row *row = find_row(refused ? optopt : code);

	if (!row || !takes(command, row))
		return fail("%s has no option %s", command->name, typed);
	if (refused)
		return fail("--%s %s", row->name,
			    row->value ? "needs a value" : "takes no value");
	if (row->value && args->given & row->bit)
		return fail("--%s is given twice", row->name);
	args->given |= row->bit;
	return row->parse ? row->parse(args, optarg) : 0;
}

static int check_complete(const struct command *command,
			  const struct args *args)
{
	for (int i = 0; i < OPERANDS_MAX; i++)
		if (command->operands[i] && !args->operands[i])
			return fail("%s is missing", command->operands[i]);
	if (command->options & OPTION_OUTPUT && !args->output)
		return fail("-o FILE is missing");
	return 0;
}

int parse_args(const struct command *command, int argc, char **argv,
	       struct args *args)
{
	struct option options[ARRAY_SIZE(rows) + 1] = {}, *next = options;

	for (int i = 0; i < (int)ARRAY_SIZE(rows); i++)
		if (takes(command, &rows[i]))
			*next++ = (struct option){ rows[i].name,
						   !!rows[i].value, NULL,
						   FIRST_ROW + i };
	*args = (struct args){ .kind = SHIM_MEM_HOST };

	while (!(args->given & OPTION_HELP)) {
		const char *typed = argv[optind];
		/* "-" takes operands anywhere, even under POSIXLY_CORRECT. */
		int code = getopt_long(argc, argv, "-:ho:", options, NULL);

		if (code < 0)
			break;
		if (code == 1 ? take_operand(command, args, optarg) :
				take_option(command, args, code, typed))
			return -1;
	}
	if (args->given & OPTION_HELP)
		return 0;

	while (optind < argc)
		if (take_operand(command, args, argv[optind++]))
			return -1;
	return check_complete(command, args);
}
