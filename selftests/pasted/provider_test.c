// SPDX-License-Identifier: GPL-2.0
/* The provider's settings and addresses work as they arrive, or are refused. */
#include <kselftest_harness.h>

#include "pasted/wrappings.h"
#include "provider/rig.h"

__attribute__((constructor(102))) static void ask_for_warnings(void)
{
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_PROV", "shim", 1);
}

static char log_text[8192];

static FILE *real_stderr;

static void divert_log(void)
{
	real_stderr = stderr;
	stderr = fmemopen(log_text, sizeof(log_text), "w");
}

static void restore_log(void)
{
	fclose(stderr);
	stderr = real_stderr;
}

/* Leaves the warnings in log_text. */
static int ask(const char *node, struct fi_info **info)
{
	struct fi_info *hints = rig_hints();
	int result;

	divert_log();
	result = fi_getinfo(API, node, NULL, 0, hints, info);
	restore_log();
	fi_freeinfo(hints);
	return result;
}

static bool is_refused(const char *name, const char *value, const char *cause)
{
	struct fi_info *info;
	bool refused;

	setenv(name, value, 1);
	refused = ask(NULL, &info) == -FI_ENODATA && strstr(log_text, cause);
	if (!refused)
		fprintf(stderr, "# %s=%s gave no \"%s\"\n", name, value, cause);
	unsetenv(name);
	return refused;
}

static bool uses_shm(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		found |= !!strstr(line, "hmem-shim-rings");
	fclose(maps);
	return found;
}

TEST(every_setting_is_read_in_any_wrapping)
{
	static const char *const ifaces[] = { "lo", "127.0.0.1",
					      "[127.0.0.1]" };
	struct rig rig;

	for (size_t i = 0; i < WRAPPINGS; i++) {
		setenv("FI_SHIM_TCP_IFACE", wrapped(i, ifaces[i % 3]), 1);
		setenv("FI_SHIM_CONNECT_TIMEOUT",
		       wrapped(i, i & 1 ? "60" : "5m"), 1);
		setenv("FI_SHIM_UNEXPECTED_BYTES",
		       wrapped(i, i & 1 ? "1048576" : "64M"), 1);
		setenv("FI_SHIM_PEERS_MAY_MAP",
		       wrapped(i, i & 1 ? "1" : "true"), 1);
		divert_log();
		rig_open(&rig, wrapped(i, i & 1 ? "TCP," : "tcp, shm"),
			 &(struct setup){});
		restore_log();
		rig_connect(&rig);
		EXPECT_STREQ("lo", rig.a.info->domain_attr->name);
		EXPECT_EQ(!(i & 1), uses_shm());
		rig_close(&rig);
	}
}

TEST(the_interface_of_libshim_is_read_in_any_wrapping)
{
	struct fi_info *info;

	for (size_t i = 0; i < WRAPPINGS; i++) {
		setenv("SHIM_TCP_IFACE", wrapped(i, "lo"), 1);
		ASSERT_EQ(0, ask(NULL, &info));
		EXPECT_STREQ("lo", info->domain_attr->name);
		fi_freeinfo(info);
	}
}

TEST(a_wrong_value_is_refused_with_the_cause)
{
	static const char *const cases[][3] = {
		{ "FI_SHIM_PEERS_MAY_MAP", "\033[1m1",
		  "\"\\x1b[1m1\" is not yes or no" },
		{ "FI_SHIM_CONNECT_TIMEOUT", "1,5",
		  "FI_SHIM_CONNECT_TIMEOUT: \"1,5\" is ambiguous" },
		{ "FI_SHIM_CONNECT_TIMEOUT", "0", "from 1 to 4294967 s" },
		{ "FI_SHIM_CONNECT_TIMEOUT", "50d", "from 1 to 4294967 s" },
		{ "FI_SHIM_UNEXPECTED_BYTES", "30s", "\"30s\" is not a size" },
		{ "FI_SHIM_UNEXPECTED_BYTES", "1 000", "is ambiguous" },
		{ "FI_SHIM_UNEXPECTED_BYTES", "18446744073709551617",
		  "is not from 1 to" },
		{ "FI_SHIM_TCP_IFACE", "\033[1mlo", "entry \"\\x1b[1mlo\"" },
		{ "FI_SHIM_TCP_IFACE", "lo, ^lo", "fits \"lo, ^lo\"" },
		{ "FI_SHIM_TCP_IFACE", "lo 127.1", "entry \"127.1\"" },
		{ "SHIM_PEER_TIMEOUT", "0", "from 1 to 86400 s" },
		{ "SHIM_TCP_PORTS", "9-8", "\"9-8\" is not a range" },
		{ "SHIM_PATH", "smh", "SHIM_PATH: \"smh\" is not one of" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		EXPECT_TRUE(is_refused(cases[i][0], cases[i][1], cases[i][2]));
}

TEST(other_names_and_empty_values_change_nothing)
{
	static const char *const others[] = {
		"FI_SHIM_PATH",	    "FI_SHIM_TIMEOUT", "fi_shim_tcp_iface",
		"FI_SHM_TCP_IFACE", "FI_SHIMMER",      "SHIM_PEERS_MAY_MAP",
		"SHIM_RUNTIME",
	};
	static const char *const ours[] = { "FI_SHIM_TCP_IFACE",
					    "FI_SHIM_CONNECT_TIMEOUT",
					    "FI_SHIM_UNEXPECTED_BYTES",
					    "FI_SHIM_PEERS_MAY_MAP" };
	struct fi_info *info;

	setenv("SHIM_TCP_IFACE", "lo", 1);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		setenv(others[i], "runc", 1);
	for (size_t how = 0; how < WRAPPINGS; how++) {
		for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
			setenv(ours[i], wrapped(how, ""), 1);
		ASSERT_EQ(0, ask(NULL, &info));
		EXPECT_STREQ("lo", info->domain_attr->name);
		EXPECT_EQ(NULL, strstr(log_text, "SHIM"));
		fi_freeinfo(info);
	}
}

TEST(an_address_is_read_in_any_wrapping)
{
	char name[NAME_SIZE], found[NAME_SIZE], text[256];
	size_t len = sizeof(name), text_len = sizeof(text);
	struct fi_info *info;
	struct rig rig;
	fi_addr_t addr;

	divert_log();
	rig_open(&rig, "shm", &(struct setup){});
	restore_log();
	ASSERT_EQ(0, fi_getname(&rig.a.ep->fid, name, &len));
	fi_av_straddr(rig.a.av, name, text, &text_len);
	for (size_t i = 0; i < WRAPPINGS; i++) {
		ASSERT_EQ(0, ask(wrapped(i, text), &info));
		EXPECT_EQ(0, memcmp(name, info->dest_addr, len));
		fi_freeinfo(info);
		ASSERT_EQ(1, fi_av_insertsvc(rig.b.av, wrapped(i, text), NULL,
					     &addr, 0, NULL));
		ASSERT_EQ(0, fi_av_lookup(rig.b.av, addr, found, &len));
		EXPECT_EQ(0, memcmp(name, found, len));
	}
	text[strlen(text) - 1] = '\0';
	EXPECT_EQ(-FI_ENODATA, ask(text, &info));
	EXPECT_NE(NULL, strstr(log_text, "too short"));
	rig_close(&rig);
}

TEST_HARNESS_MAIN
