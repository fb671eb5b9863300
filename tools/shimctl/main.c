// SPDX-License-Identifier: MIT
/* shimctl: picks the command, and turns its result into the exit status. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "settings.h"
#include "signals.h"

static const struct command *const commands[] = {
	&info_command, &share_command, &get_command,   &recv_command,
	&send_command, &ls_command,    &bench_command,
};

static void print_help(FILE *out)
{
	fputs("Usage: shimctl COMMAND [ARGUMENT...]\n"
	      "\n"
	      "Passes buffers and files between processes, with libshim.\n"
	      "\n"
	      "Commands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-7s%s\n", commands[i]->name,
			commands[i]->summary);
	fputs("  help   explain a command: shimctl help COMMAND\n"
	      "\n"
	      "Settings, from the environment:\n",
	      out);
	for (const struct setting *setting = settings; setting->name; setting++)
		fprintf(out, "  %-18s%s\n", setting->name, setting->help);
	fputs("\n"
	      "shimctl --version prints the version.\n"
	      "Exit status: 0 done, 1 failed, 2 wrong usage.\n",
	      out);
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(commands[i]->name, name))
			return commands[i];
	report("there is no %s \"%s\"; see shimctl --help",
	       *name == '-' ? "option" : "command", name);
	return NULL;
}

/* This is also what checks the settings. */
static int open_context(const struct command *command, const struct args *args,
			struct shim_context **ctx)
{
	if (shim_context_open(NULL, ctx)) {
		report("%s", shim_last_error());
		if (command->refused)
			command->refused(args, last_report());
		return -1;
	}
	return 0;
}

static int run_alone(const struct command *command, const struct args *args)
{
	struct shim_context *ctx;

	if (open_context(command, args, &ctx))
		return EXIT_FAILURE;
	shim_context_close(ctx);
	command->run_alone(args);
	return EXIT_SUCCESS;
}

static int run_with_context(const struct command *command,
			    const struct args *args)
{
	struct shim_context *ctx;
	int ret;

	signals_init();
	if (open_context(command, args, &ctx))
		return EXIT_FAILURE;
	ret = command->run(ctx, args);
	if (shim_context_close(ctx))
		ret = fail_library("cannot clean up");
	obey_end_signal();
	return ret ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* @argv starts with the command's name. */
static int run_command(int argc, char **argv)
{
	const struct command *command = find_command(argv[0]);
	struct args args;

	if (!command)
		return EXIT_USAGE;
	if (parse_args(command, argc, argv, &args)) {
		fprintf(stderr, "Usage: shimctl %s %s\n", command->name,
			command->usage);
		return EXIT_USAGE;
	}
	if (args.given & OPTION_HELP) {
		print_command_help(command);
		return EXIT_SUCCESS;
	}
	if (command->run_alone)
		return run_alone(command, &args);
	return run_with_context(command, &args);
}

static bool asks_for_help(const char *word)
{
	return !strcmp(word, "help") || !strcmp(word, "--help") ||
	       !strcmp(word, "-h");
}

static int run(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "--version")) {
		printf("shimctl %s (libshim %s)\n", SHIM_VERSION,
		       shim_version());
		return EXIT_SUCCESS;
	}
	if (!asks_for_help(argv[1]))
		return run_command(argc - 1, argv + 1);
	if (argc > 2 && !asks_for_help(argv[2]))
		return run_command(2, (char *[]){ argv[2], "--help", NULL });
	print_help(stdout);
	return EXIT_SUCCESS;
}

/*
 * If a standard descriptor is closed, the next file opened would take its
 * place and get our messages. Fill it with one on which I/O still fails.
 */
static void guard_standard_fds(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", fd ? O_RDONLY : O_WRONLY);
}

int main(int argc, char **argv)
{
	int status;

	guard_standard_fds();
	/* Keeps each message in one piece among those of other processes. */
	setvbuf(stderr, NULL, _IOLBF, 0);

	status = run(argc, argv);
	if (status == EXIT_SUCCESS && flush_stdout())
		return EXIT_FAILURE;
	return status;
}
