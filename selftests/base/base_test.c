// SPDX-License-Identifier: GPL-2.0
/* The keyed hash, the text form, settings, error text and sized structs. */
#include <ctype.h>
#include <kselftest_harness.h>
#include <shim/shim.h>

#include "base/error.h"
#include "base/secret.h"
#include "base/settings.h"
#include "base/sized.h"
#include "base/text.h"

#define EXPECT_ERROR_HAS(words)                                \
	EXPECT_NE(NULL, strstr(shim_last_error(), words))      \
	{                                                      \
		TH_LOG("the error is: %s", shim_last_error()); \
	}

/* From the SipHash reference: key 00 01 .. 0f, and input 00 01 .. len - 1. */
TEST(siphash_gives_its_published_values)
{
	static const struct {
		size_t len;
		uint8_t mac[SECRET_SIZE + 1];
	} vectors[] = {
		{ 0,
		  "\xa3\x81\x7f\x04\xba\x25\xa8\xe6\x6d\xf6\x72\x14\xc7\x55\x02\x93" },
		{ 1,
		  "\xda\x87\xc1\xd8\x6b\x99\xaf\x44\x34\x76\x59\x11\x9b\x22\xfc\x45" },
		{ 8,
		  "\x3b\x62\xa9\xba\x62\x58\xf5\x61\x0f\x83\xe2\x64\xf3\x14\x97\xb4" },
		{ 15,
		  "\x54\x93\xe9\x99\x33\xb0\xa8\x11\x7e\x08\xec\x0f\x97\xcf\xc3\xd9" },
		{ 63,
		  "\x51\x50\xd1\x77\x2f\x50\x83\x4a\x50\x3e\x06\x9a\x97\x3f\xbd\x7c" },
	};
	uint8_t bytes[64], mac[SECRET_SIZE];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i;
	for (size_t i = 0; i < ARRAY_SIZE(vectors); i++) {
		secret_mac(bytes, bytes, vectors[i].len, mac);
		EXPECT_TRUE(secret_equal(mac, vectors[i].mac));
		mac[i * 3] ^= 1;
		EXPECT_FALSE(secret_equal(mac, vectors[i].mac));
	}
}

/* Base 32 of "123456789" and its CRC-32, which is the check value cbf43926. */
#define SAMPLE "shim-address-gezdgnbvgy3tqojghh2mw"

static int parse(const char *text)
{
	char bytes[10] = {};
	int err = text_parse("address", text, bytes, 9);

	return err ?: strcmp(bytes, "123456789");
}

TEST(the_text_form_is_base_32_with_a_crc)
{
	char text[sizeof(SAMPLE)];

	EXPECT_EQ(-ENOSPC, text_format("address", "123456789", 9, text,
				       sizeof(text) - 1));
	ASSERT_EQ(0,
		  text_format("address", "123456789", 9, text, sizeof(text)));
	EXPECT_STREQ(SAMPLE, text);
}

TEST(text_is_read_as_people_paste_it)
{
	char upper[] = SAMPLE;

	for (char *c = upper; *c; c++)
		*c = (char)toupper(*c);
	EXPECT_EQ(0, parse(upper));
	EXPECT_EQ(0, parse("\ufeff " SAMPLE "\r\n"));
	EXPECT_EQ(0, parse("\"" SAMPLE "\"\n"));
	EXPECT_EQ(0, parse("\u201c\u00a0" SAMPLE "\u200b\u201d"));
	EXPECT_EQ(0, parse("shim-add\n  ress-gezdgnbvgy3tqojghh2mw"));
}

TEST(damaged_text_is_refused_with_the_cause)
{
	char text[5000] = SAMPLE;

	for (size_t i = strlen("shim-address-"); text[i]; i++) {
		text[i] = text[i] == 'a' ? 'b' : 'a';
		EXPECT_EQ(-EINVAL, parse(text));
		EXPECT_ERROR_HAS("checksum");
		text[i] = SAMPLE[i];
	}
	EXPECT_EQ(-EINVAL, parse(" \n"));
	EXPECT_ERROR_HAS("empty");
	EXPECT_EQ(-EINVAL, parse("shim-address-gez"));
	EXPECT_ERROR_HAS("too short");
	EXPECT_EQ(-EINVAL, parse(SAMPLE "a"));
	EXPECT_ERROR_HAS("too long");
	EXPECT_EQ(-EINVAL, parse("shim-address-gez0gnbvgy3tqojghh2mw"));
	EXPECT_ERROR_HAS("stray character");
	EXPECT_EQ(-EINVAL, parse("shim-handle-abc"));
	EXPECT_ERROR_HAS("starts with shim-handle-");
	memset(text, ' ', sizeof(text) - 1);
	EXPECT_EQ(-EINVAL, parse(text));
	EXPECT_ERROR_HAS("over 4096");
}

static int read_with(const char *name, const char *value,
		     struct settings *settings)
{
	clearenv();
	setenv(name, value, 1);
	return settings_read(settings);
}

TEST(settings_are_read_as_people_type_them)
{
	struct settings settings;

	ASSERT_EQ(0,
		  read_with("SHIM_ROUTE", "\" Socket, pidfd,\"\r", &settings));
	EXPECT_EQ(SHIM_ROUTE_SOCKET | SHIM_ROUTE_PIDFD, settings.routes);
	ASSERT_EQ(0, read_with("SHIM_PATH", "", &settings));
	EXPECT_EQ(SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS,
		  settings.paths);
	ASSERT_EQ(0, read_with("SHIM_LOG", "DEBUG", &settings));
	EXPECT_EQ(LOG_DEBUG, settings.log_level);
	ASSERT_EQ(0, read_with("SHIM_RUNTIME_DIR", "/dev/../dev/", &settings));
	EXPECT_STREQ("/dev", settings.runtime_dir);
	EXPECT_EQ(0, read_with("SHIM_OF_ANOTHER_PROGRAM", "1", &settings));
}

TEST(a_mistyped_setting_is_reported)
{
	struct settings settings;

	EXPECT_EQ(-EINVAL, read_with("SHIM_PATH", "shm,tpc", &settings));
	EXPECT_STREQ("SHIM_PATH: \"tpc\" is not one of shm, tcp, verbs",
		     shim_last_error());
	EXPECT_EQ(-EINVAL, read_with("SHIM_ROUTE", ",", &settings));
	EXPECT_EQ(-EINVAL,
		  read_with("SHIM_RUNTIME_DIR", "/dev/null", &settings));
	EXPECT_ERROR_HAS("not a folder");
}

TEST(error_text_is_one_printable_line)
{
	char small[8];

	error_set("%s",
		  "a\n\033[2J\xff\xc2\x9b\xe2\x80\xae \u00e9\u4e16\U0001f600");
	EXPECT_STREQ(
		"a\\x0a\\x1b[2J\\xff\\xc2\\x9b\\xe2\\x80\\xae \u00e9\u4e16\U0001f600",
		shim_last_error());
	error_escape(small, sizeof(small), "abc\u4e16\u4e16");
	EXPECT_STREQ("abc\u4e16", small);
}

TEST(structs_may_be_newer_but_not_short)
{
	uint32_t theirs[4] = { 8, 1, 2, 0 }, ours[3];

	EXPECT_EQ(-EINVAL, sized_read(ours, sizeof(ours), theirs));
	EXPECT_EQ(-EINVAL, sized_write(theirs, theirs, sizeof(ours)));
	theirs[0] = sizeof(theirs);
	ASSERT_EQ(0, sized_read(ours, sizeof(ours), theirs));
	EXPECT_EQ(1, ours[1]);
	theirs[3] = 3;
	EXPECT_EQ(-E2BIG, sized_read(ours, sizeof(ours), theirs));

	ASSERT_EQ(0, sized_write(theirs, ours, sizeof(ours)));
	EXPECT_EQ(sizeof(theirs), theirs[0]);
	EXPECT_EQ(2, theirs[2]);
	EXPECT_EQ(0, theirs[3]);
	theirs[0] = 0;
	EXPECT_EQ(-EINVAL, sized_write(theirs, ours, sizeof(ours)));
}

TEST_HARNESS_MAIN
