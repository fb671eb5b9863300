// SPDX-License-Identifier: GPL-2.0
/* Cases that hide an error from the harness, for sanitizer_test.sh to find. */
#include <kselftest_harness.h>
#include <limits.h>

/* Hides each error from the compiler. */
static void *opaque(void *pointer)
{
	asm volatile("" : "+r"(pointer) : : "memory");
	return pointer;
}

static void write_past_the_end(void)
{
	char *block = opaque(malloc(8));

	block[8] = 1;
	free(opaque(block));
}

static void overflow_an_integer(void)
{
	int number = INT_MAX;

	++*(int *)opaque(&number);
}

static void leak(void)
{
	for (int i = 0; i < 16; i++)
		opaque(malloc(100));
}

static void in_ignored_child(void (*error)(void))
{
	if (!fork()) {
		close(STDERR_FILENO);
		error();
		_exit(0);
	}
	wait(NULL);
}

TEST(overrun_in_child)
{
	in_ignored_child(write_past_the_end);
}

TEST(undefined_in_child)
{
	in_ignored_child(overflow_an_integer);
}

TEST(leak_in_case)
{
	leak();
}

FIXTURE(holder)
{
	void *block;
};

FIXTURE_SETUP(holder)
{
	self->block = malloc(100);
}

FIXTURE_TEARDOWN(holder)
{
	free(self->block);
}

TEST_F(holder, leak_in_fixture)
{
	leak();
}

TEST_F(holder, clean)
{
	EXPECT_NE(NULL, self->block);
}

TEST_HARNESS_MAIN
