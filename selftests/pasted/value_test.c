// SPDX-License-Identifier: GPL-2.0
/* Numbers, sizes, times and booleans are read as people write them. */
#include <kselftest_harness.h>
#include <shim/value.h>

#include "pasted/wrappings.h"

#define COUNT SHIM_VALUE_COUNT
#define SIZE SHIM_VALUE_SIZE
#define TIME SHIM_VALUE_TIME
#define BOOL SHIM_VALUE_BOOL

TEST(each_spelling_gives_its_value_in_any_wrapping)
{
	static const struct {
		enum shim_value_type type;
		const char *text;
		uint64_t value;
	} cases[] = {
		{ COUNT, "0", 0 },
		{ COUNT, "+010", 10 },
		{ COUNT, "18446744073709551615", UINT64_MAX },
		{ SIZE, "4096", 4096 },
		{ SIZE, "12 bytes", 12 },
		{ SIZE, "64k", 65536 },
		{ SIZE, "64M", 67108864 },
		{ SIZE, "64MB", 67108864 },
		{ SIZE, "64Mi", 67108864 },
		{ SIZE, "64\u00a0MiB", 67108864 },
		{ SIZE, "1.5G", 1610612736 },
		{ SIZE, ".5K", 512 },
		{ SIZE, "0.1K", 102 },
		{ SIZE, "2 TB", 2199023255552 },
		{ SIZE, "16777215.99999999999999999999T", UINT64_MAX },
		{ TIME, "30", 30000 },
		{ TIME, "1.001", 1001 },
		{ TIME, "250ms", 250 },
		{ TIME, "30s", 30000 },
		{ TIME, "30 Seconds", 30000 },
		{ TIME, "5m", 300000 },
		{ TIME, "5 MIN", 300000 },
		{ TIME, "1.5h", 5400000 },
		{ TIME, "2d", 172800000 },
		{ BOOL, "1", 1 },
		{ BOOL, "True", 1 },
		{ BOOL, "YES", 1 },
		{ BOOL, "y", 1 },
		{ BOOL, "on", 1 },
		{ BOOL, "0", 0 },
		{ BOOL, "false", 0 },
		{ BOOL, "no", 0 },
		{ BOOL, "N", 0 },
		{ BOOL, "Off", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t how = 0; how < WRAPPINGS; how++) {
			uint64_t value = 77;

			ASSERT_EQ(0,
				  shim_value_parse(cases[i].type,
						   wrapped(how, cases[i].text),
						   0, UINT64_MAX, &value))
			TH_LOG("%s", shim_last_error());
			ASSERT_EQ(cases[i].value, value)
			TH_LOG("%s", cases[i].text);
		}
	}
}

TEST(anything_else_is_refused_with_the_cause)
{
	static const struct {
		enum shim_value_type type;
		int error;
		const char *text, *cause;
	} cases[] = {
		{ SIZE, ENODATA, NULL, "is empty" },
		{ TIME, ENODATA, " ''\r", "is empty" },
		{ SIZE, EINVAL, "1,500", "\"1,500\" is ambiguous" },
		{ SIZE, EINVAL, "1,5G", "is ambiguous" },
		{ SIZE, EINVAL, "1.048.576", "is ambiguous" },
		{ SIZE, EINVAL, "1 048 576", "is ambiguous" },
		{ SIZE, EINVAL, "1\u202f024", "is ambiguous" },
		{ SIZE, EINVAL, "1'024", "is ambiguous" },
		{ SIZE, EINVAL, "1_024", "is ambiguous" },
		{ TIME, EINVAL, "86,400", "is ambiguous" },
		{ SIZE, EINVAL, "1.500", "no point or separator" },
		{ TIME, EINVAL, "1.500ms", "no point or separator" },
		{ COUNT, EINVAL, "1.000", "no point or separator" },
		{ COUNT, EINVAL, "1k", "is not a whole number" },
		{ SIZE, EINVAL, "M", "is not a size, such as" },
		{ SIZE, EINVAL, "30s", "is not a size" },
		{ SIZE, EINVAL, "0x100", "is not a size" },
		{ SIZE, EINVAL, "1e6", "is not a size" },
		{ SIZE, EINVAL, "64Mbit", "is not a size" },
		{ TIME, EINVAL, "1h30m", "is not a time, such as" },
		{ TIME, EINVAL, "1:30", "is not a time" },
		{ TIME, EINVAL, "inf", "is not a time" },
		{ TIME, EINVAL, ".", "is not a time" },
		{ BOOL, EINVAL, "2", "is not yes or no" },
		{ BOOL, EINVAL, "\033[1m", "\"\\x1b[1m\"" },
		{ COUNT, EINVAL,
		  "0000000000000000000000000000000000000000000000000000000000001000",
		  "over 63 bytes" },
		{ 0, EINVAL, "1", "not a type" },
		{ COUNT, ERANGE, "999", "\"999\" is not from 1000 to 5000" },
		{ COUNT, ERANGE, "-2000", "is not from" },
		{ COUNT, ERANGE, "18446744073709553616", "is not from" },
		{ SIZE, ERANGE, "5K", "from 1000 to 5000 bytes" },
		{ SIZE, ERANGE, "18014398509481985K", "is not from" },
		{ TIME, ERANGE, "5001ms", "from 1 to 5 s" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = 77;

		EXPECT_EQ(-cases[i].error,
			  shim_value_parse(cases[i].type, cases[i].text, 1000,
					   5000, &value));
		EXPECT_NE(NULL, strstr(shim_last_error(), cases[i].cause))
		TH_LOG("\"%s\" is not in: %s", cases[i].cause,
		       shim_last_error());
		EXPECT_EQ(77, value);
	}
	EXPECT_EQ(-EINVAL, shim_value_parse(COUNT, "1", 0, 1, NULL));
}

TEST_HARNESS_MAIN
