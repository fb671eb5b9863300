// SPDX-License-Identifier: GPL-2.0
/* Handles, addresses and settings work as they arrive, or are refused. */
#include <kselftest_harness.h>
#include <shim/shim.h>
#include <sys/auxv.h>

#include "base/context.h"
#include "common/process.h"
#include "pasted/wrappings.h"

#define EXPECT_SAYS(words)                                \
	EXPECT_NE(NULL, strstr(shim_last_error(), words)) \
	TH_LOG("\"%s\" is not in: %s", words, shim_last_error())

/* clang-format off */
FIXTURE(secret) {
	struct shim_handle bytes;
	char text[SHIM_HANDLE_TEXT_MAX];
};
FIXTURE_VARIANT(secret) {
	bool is_handle;
};
FIXTURE_VARIANT_ADD(secret, handle) { true };
FIXTURE_VARIANT_ADD(secret, address) { false };
/* clang-format on */

FIXTURE_SETUP(secret)
{
	struct shim_endpoint *ep;
	struct shim_context *ctx;
	struct shim_export *exp;
	void *buffer;

	MUST(!shim_context_open(NULL, &ctx));
	MUST(!shim_mem_alloc(ctx, 1, NULL, &buffer));
	MUST(!shim_export_mem(ctx, buffer, 1, NULL, &exp));
	MUST(!shim_endpoint_open(ctx, NULL, &ep));
	if (variant->is_handle) {
		self->bytes = *shim_export_handle(exp);
		MUST(!shim_handle_format(&self->bytes, self->text,
					 sizeof(self->text)));
	} else {
		memcpy(&self->bytes, shim_endpoint_address(ep),
		       SHIM_ADDRESS_SIZE);
		MUST(!shim_address_format(shim_endpoint_address(ep), self->text,
					  sizeof(self->text)));
	}
	MUST(!shim_endpoint_close(ep) && !shim_export_release(exp));
	MUST(!shim_mem_free(ctx, buffer) && !shim_context_close(ctx));
}

FIXTURE_TEARDOWN(secret)
{
}

/* A success must give the very bytes, and a refusal must not show them. */
static int parse(const FIXTURE_DATA(secret) * self, const char *text)
{
	struct shim_handle got = {};
	const int err =
		strstr(self->text, "handle") == self->text + strlen("shim-") ?
			shim_handle_parse(text, &got) :
			shim_address_parse(text, (struct shim_address *)&got);

	MUST(err ? !memmem(shim_last_error(), strlen(shim_last_error()),
			   self->text + 24, 8) :
		   !memcmp(&got, &self->bytes, sizeof(got)));
	return err;
}

TEST_F(secret, is_read_in_any_wrapping)
{
	for (size_t i = 0; i < WRAPPINGS; i++)
		EXPECT_EQ(0, parse(self, wrapped(i, self->text)));
}

TEST_F(secret, is_read_wherever_its_line_was_broken)
{
	static const char *const breaks[] = { "\n", "\r\n    ", " \\\n\t",
					      "\\\r\n", "\u00ad\n" };
	char text[1024];

	for (size_t i = 0; i < ARRAY_SIZE(breaks); i++) {
		for (int at = 1; self->text[at]; at++) {
			snprintf(text, sizeof(text), "%.*s%s%s", at, self->text,
				 breaks[i], self->text + at);
			ASSERT_EQ(0, parse(self, text));
		}
	}
}

TEST_F(secret, among_other_text_is_refused_with_the_cause)
{
	static const char *const cases[][3] = {
		{ "value=", "", "other text stands before" },
		{ "b'", "\\n'", "other text stands before" },
		{ "\"", "\",", "other text stands before" },
		{ "> ", "", "other text stands before" },
		{ "\033[200~", "\033[201~", "other text stands before" },
		{ "", ".", "other text stands after" },
		{ "", " # of the first camera", "other text stands after" },
		{ "", "\\n", "other text stands after" },
		{ "", "\nshimctl: got it", "stray character" },
	};
	char text[1024];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		snprintf(text, sizeof(text), "%s%s%s", cases[i][0], self->text,
			 cases[i][1]);
		EXPECT_EQ(-EINVAL, parse(self, text));
		EXPECT_SAYS(cases[i][2]);
	}
	snprintf(text, sizeof(text), "%s\n%s\n", self->text, self->text);
	EXPECT_EQ(-EINVAL, parse(self, text));
	EXPECT_SAYS("more than one");
}

TEST_F(secret, cut_off_anywhere_is_refused_with_the_cause)
{
	const size_t prefix = strlen(variant->is_handle ? "shim-handle-" :
							  "shim-address-");
	char text[1024];

	for (size_t len = 1; self->text[len]; len++) {
		snprintf(text, len + 1, "%s", self->text);
		ASSERT_EQ(-EINVAL, parse(self, text));
		EXPECT_SAYS(len < prefix ? "must start with" : "too short");
		ASSERT_EQ(-EINVAL, parse(self, self->text + len));
		EXPECT_SAYS("must start with");
	}
}

/* That variable is the whole environment, as setenv() refuses some names. */
static int open_with(const char *name, const char *value,
		     struct settings *settings)
{
	char entry[2048], **saved = environ;
	struct shim_context *ctx;
	int err;

	snprintf(entry, sizeof(entry), "%s=%s", name, value);
	environ = (char *[]){ entry, NULL };
	err = shim_context_open(NULL, &ctx);
	environ = saved;
	if (!err) {
		*settings = ctx->settings;
		MUST(!shim_context_close(ctx));
	}
	return err;
}

static struct settings settings_from(const char *name, const char *value)
{
	struct settings settings;

	MUST(!open_with(name, value, &settings));
	return settings;
}

TEST(every_setting_is_read_in_any_wrapping)
{
	struct settings got;

	for (size_t i = 0; i < WRAPPINGS; i++) {
		got = settings_from("SHIM_ROUTE", wrapped(i, "Socket, pidfd"));
		EXPECT_EQ(SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET, got.routes);
		got = settings_from("SHIM_PATH", wrapped(i, "TCP shm,"));
		EXPECT_EQ(SHIM_PATH_SHM | SHIM_PATH_TCP, got.paths);
		got = settings_from("SHIM_LOG", wrapped(i, "Error"));
		EXPECT_EQ(LOG_ERROR, got.log_level);
		got = settings_from("SHIM_TCP_IFACE", wrapped(i, "lo"));
		EXPECT_STREQ("lo", got.tcp_iface);
		got = settings_from("SHIM_RUNTIME_DIR", wrapped(i, "/dev//"));
		EXPECT_STREQ("/dev", got.runtime_dir);
		got = settings_from("SHIM_TCP_IFACE", wrapped(i, ""));
		EXPECT_STREQ("", got.tcp_iface);
	}
}

TEST(a_wrong_value_is_refused_with_the_cause)
{
	static const char *const cases[][3] = {
		{ "SHIM_ROUTE", "sockets",
		  "\"sockets\" is not one of module, pidfd, socket" },
		{ "SHIM_ROUTE", "pidfd;socket",
		  "\"pidfd;socket\" is not one of" },
		{ "SHIM_ROUTE", "shm", "\"shm\" is not one of" },
		{ "SHIM_PATH", "^tcp",
		  "\"^tcp\" is not one of shm, tcp, verbs" },
		{ "SHIM_PATH", "tcp # for now", "\"#\" is not one of" },
		{ "SHIM_PATH", "/home/x/.pyenv/shims", "pyenv overwrites" },
		{ "SHIM_PEER_TIMEOUT", "1,5", "is ambiguous" },
		{ "SHIM_PATH", " , ", "is not one of" },
		{ "SHIM_LOG", "1",
		  "is not one of off, error, warn, info, debug" },
		{ "SHIM_LOG", "info,debug", "is not one of" },
		{ "SHIM_RUNTIME_DIR", "~/sockets",
		  "name a folder that exists" },
		{ "SHIM_RUNTIME_DIR", "$XDG_RUNTIME_DIR",
		  "name a folder that exists" },
	};
	struct settings settings;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT_EQ(-EINVAL,
			  open_with(cases[i][0], cases[i][1], &settings));
		EXPECT_SAYS(cases[i][0]);
		EXPECT_SAYS(cases[i][2]);
	}
}

TEST(any_word_for_no_turns_the_log_off)
{
	static const char *const words[] = { "off", "0", "No", "FALSE" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		EXPECT_EQ(LOG_OFF,
			  settings_from("SHIM_LOG", words[i]).log_level);
}

static void expect_defaults(struct __test_metadata *_metadata, const char *name,
			    const char *value)
{
	struct settings got;

	ASSERT_EQ(0, open_with(name, value, &got))
	TH_LOG("%s=%s: %s", name, value, shim_last_error());
	EXPECT_EQ(SHIM_ROUTE_MODULE | SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET,
		  got.routes);
	EXPECT_EQ(SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS, got.paths);
	EXPECT_EQ(LOG_OFF, got.log_level);
	EXPECT_STREQ("", got.tcp_iface);
	EXPECT_STREQ("", got.runtime_dir);
}

TEST(an_empty_setting_is_unset)
{
	static const char *const names[] = { "SHIM_ROUTE", "SHIM_PATH",
					     "SHIM_LOG", "SHIM_TCP_IFACE",
					     "SHIM_RUNTIME_DIR" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		for (size_t how = 0; how < WRAPPINGS; how++)
			expect_defaults(_metadata, names[i], wrapped(how, ""));
}

TEST(the_names_of_other_programs_change_nothing)
{
	static const char *const cases[][2] = {
		{ "SHIM_RUNTIME", "runc" },    { "SHIM_RUNTIME", "" },
		{ "SHIM_PATCH", "3" },	       { "SHIM_PATHS", "tcp" },
		{ "SHIM_LOG_LEVEL", "debug" }, { "SHIM_IFACE", "lo" },
		{ "SHM_PATH", "shm" },	       { "shim_route", "socket" },
		{ "FI_SHIM_TCP_IFACE", "lo" }, { "", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		expect_defaults(_metadata, cases[i][0], cases[i][1]);
}

/* The next case runs this program again, as if it were set-uid. */
__attribute__((constructor)) static void check_as_privileged(void)
{
	struct settings settings;

	if (!getauxval(AT_SECURE))
		return;
	MUST(settings_from("SHIM_ROUTE", "socket").routes == SHIM_ROUTE_SOCKET);
	MUST(settings_from("SHIM_PATH", "shm").paths == SHIM_PATH_SHM);
	MUST(open_with("SHIM_RUNTIME_DIR", "/dev", &settings) == -EINVAL);
	MUST(strstr(shim_last_error(), "set-uid"));
	_exit(42);
}

static void run_as_privileged(int sock, void *arg)
{
	(void)sock;
	(void)arg;
	MUST(!setresgid(65534, 0, 0));
	execl("/proc/self/exe", "library_test", "-l", NULL);
}

TEST(a_privileged_program_obeys_limits_and_refuses_the_rest)
{
	struct test_child child;

	if (geteuid())
		SKIP(return, "needs root");
	child = test_child_start(run_as_privileged, NULL);
	EXPECT_EQ(42, test_child_wait(&child));
}

TEST_HARNESS_MAIN
