// SPDX-License-Identifier: MIT
/* shimctl ls: the buffers that the module knows, and who holds them. */
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>

#include "command.h"
#include "escape.h"
#include "report.h"

#define NAME_OF(names, value) name_of(names, ARRAY_SIZE(names), value)

struct holders {
	struct shim_holder *all;
	size_t count;
	size_t room;
};

static const char *const types[] = {
	[SHIM_BUFFER_DMABUF] = "dmabuf",
	[SHIM_BUFFER_MEMFD] = "host",
	[SHIM_BUFFER_SYNC_FILE] = "fence",
	[SHIM_BUFFER_PAGES] = "pinned",
};

static const char *const roles[] = {
	[SHIM_HOLDER_EXPORT] = "export",
	[SHIM_HOLDER_IMPORT] = "import",
	[SHIM_HOLDER_CACHE] = "cache",
	[SHIM_HOLDER_ADOPTION] = "adopted",
};

static const struct mark {
	const char *name;
	uint32_t export_flag;
	uint32_t state;
} marks[] = {
	{ "enforced", SHIM_EXPORT_ENFORCED, 0 },
	{ "single-use", SHIM_EXPORT_SINGLE_USE, 0 },
	{ "used", 0, SHIM_STATE_USED },
	{ "revoked", 0, SHIM_STATE_REVOKED },
	{ "released", 0, SHIM_STATE_RELEASED },
	{ "exporter-gone", 0, SHIM_STATE_EXPORTER_GONE },
};

static const char *name_of(const char *const *names, size_t count,
			   uint32_t value)
{
	return value < count && names[value] ? names[value] : "unknown";
}

static const char *access_name(const struct shim_holder *holder)
{
	return holder->access & SHIM_ACCESS_WRITE ? "rw" : "r";
}

static int add_holder(const struct shim_holder *holder, void *arg)
{
	struct holders *holders = arg;

	if (holders->count == holders->room) {
		size_t room = holders->room * 2 + 64;
		void *all = reallocarray(holders->all, room, sizeof(*holder));

		if (!all)
			return 1;
		holders->all = all;
		holders->room = room;
	}
	holders->all[holders->count++] = *holder;
	return 0;
}

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* By buffer; within one, exports first and then the oldest. */
static int compare_holders(const void *left, const void *right)
{
	const struct shim_holder *a = left, *b = right;

	if (a->buffer_id != b->buffer_id)
		return compare(a->buffer_id, b->buffer_id);
	return compare(a->role, b->role) ?: compare(b->age_ms, a->age_ms);
}

/* The number of holders, from @first on, of one buffer. */
static size_t count_of_buffer(const struct holders *holders, size_t first)
{
	size_t end = first;

	while (end < holders->count &&
	       holders->all[end].buffer_id == holders->all[first].buffer_id)
		end++;
	return end - first;
}

/* NULL if every holder adopted the buffer. */
static const struct shim_process *exporter_of(const struct shim_holder *holder)
{
	if (holder->role == SHIM_HOLDER_EXPORT)
		return &holder->process;
	return holder->exporter.pid || holder->exporter.name[0] ?
		       &holder->exporter :
		       NULL;
}

static void print_marks(const struct shim_holder *holder, const char *first,
			const char *quote)
{
	const char *separator = first;

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		if (!(holder->export_flags & marks[i].export_flag) &&
		    !(holder->state & marks[i].state))
			continue;
		printf("%s%s%s%s", separator, quote, marks[i].name, quote);
		separator = ", ";
	}
}

static void print_age(uint64_t ms)
{
	uint64_t value = ms / 1000;
	char unit = 's';

	if (value >= 48 * 3600) {
		value /= 24 * 3600;
		unit = 'd';
	} else if (value >= 2 * 3600) {
		value /= 3600;
		unit = 'h';
	} else if (value >= 2 * 60) {
		value /= 60;
		unit = 'm';
	}
	printf(" %4" PRIu64 "%c  ", value, unit);
}

/* A look-up may go over the network, and most lines name the same user. */
static const char *user_name(uid_t uid)
{
	static char name[64];
	static uid_t known;
	const struct passwd *user;

	if (*name && known == uid)
		return name;
	known = uid;
	user = getpwuid(uid);
	if (user)
		snprintf(name, sizeof(name), "%s", user->pw_name);
	else
		snprintf(name, sizeof(name), "uid %u", uid);
	return name;
}

static void print_process(const struct shim_process *process)
{
	if (!process) {
		printf("unknown");
		return;
	}
	put_escaped(stdout, process->name);
	if (process->pid)
		printf("[%u] (", process->pid);
	else
		printf("[?] (");
	put_escaped(stdout, user_name(process->uid));
	putchar(')');
}

static void print_buffer(const struct shim_holder *holder, size_t count)
{
	printf("%016" PRIx64 " %-7s %10s", holder->buffer_id,
	       NAME_OF(types, holder->buffer_type),
	       format_size(holder->buffer_size).text);
	print_age(holder->buffer_age_ms);
	print_process(exporter_of(holder));
	putchar('\n');

	for (; count--; holder++) {
		printf("  %-14s %-7s %10s", NAME_OF(roles, holder->role),
		       access_name(holder), format_size(holder->len).text);
		print_age(holder->age_ms);
		print_process(&holder->process);
		print_marks(holder, " ", "");
		putchar('\n');
	}
}

static void print_json_process(const struct shim_process *process)
{
	printf("\"pid\": %u, \"uid\": %u, \"name\": ", process->pid,
	       process->uid);
	put_json(stdout, process->name);
}

static void print_json_buffer(const struct shim_holder *holder, size_t count)
{
	const struct shim_process *exporter = exporter_of(holder);

	printf("\n  {\"id\": \"%016" PRIx64
	       "\", \"kind\": \"%s\", \"size\": %" PRIu64
	       ", \"age_ms\": %" PRIu64 ", \"inode\": %" PRIu64
	       ",\n   \"exporter\": %s",
	       holder->buffer_id, NAME_OF(types, holder->buffer_type),
	       holder->buffer_size, holder->buffer_age_ms, holder->inode,
	       exporter ? "{" : "null");
	if (exporter) {
		print_json_process(exporter);
		putchar('}');
	}

	printf(",\n   \"holders\": [");
	for (; count--; holder++) {
		printf("\n    {\"role\": \"%s\", ",
		       NAME_OF(roles, holder->role));
		print_json_process(&holder->process);
		printf(", \"access\": \"%s\", \"offset\": %" PRIu64
		       ", \"length\": %" PRIu64 ", \"age_ms\": %" PRIu64
		       ", \"state\": [",
		       access_name(holder), holder->offset, holder->len,
		       holder->age_ms);
		print_marks(holder, "", "\"");
		printf("]}%s", count ? "," : "]}");
	}
}

static void print_holders(const struct holders *holders, bool json)
{
	size_t count;

	if (json)
		printf("{\"buffers\": [");
	else
		printf("%-16s %-7s %10s %5s  %s\n", "BUFFER", "KIND", "SIZE",
		       "AGE", "EXPORTER, THEN HOLDERS");
	for (size_t i = 0; i < holders->count; i += count) {
		count = count_of_buffer(holders, i);
		if (json) {
			printf("%s", i ? "," : "");
			print_json_buffer(&holders->all[i], count);
		} else {
			print_buffer(&holders->all[i], count);
		}
	}
	if (json)
		puts(holders->count ? "\n]}" : "]}");
}

static int run_ls(struct shim_context *ctx, const struct args *args)
{
	struct holders holders = {};
	int ret = shim_list_holders(ctx, add_holder, &holders);

	if (ret < 0) {
		ret = fail_library("cannot list buffers");
	} else if (ret) {
		ret = fail("out of memory");
	} else {
		if (holders.count)
			qsort(holders.all, holders.count, sizeof(*holders.all),
			      compare_holders);
		print_holders(&holders, args->given & OPTION_JSON);
	}
	free(holders.all);
	return ret;
}

const struct command ls_command = {
	.name = "ls",
	.usage = "[--json]",
	.summary = "list shared buffers and their holders",
	.help = "Lists each buffer with its kind, size, age and exporter, and below it each\n"
		"holder with its role, rights, length, age and process. A user sees the buffers\n"
		"that they export or hold, and root sees all. It needs the module.\n",
	.options = OPTION_JSON,
	.run = run_ls,
};
