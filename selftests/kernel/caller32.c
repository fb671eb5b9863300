// SPDX-License-Identifier: GPL-2.0
/*
 * A 32-bit x86 caller, with no C library so that it needs no 32-bit packages.
 * It imports the token on standard input, swaps the first and last bytes of
 * the range, and writes the token of a page of its own to standard output.
 * Its exit status is the step that failed.
 */
#include "layout.h"

enum {
	EXIT = 1,
	READ = 3,
	WRITE = 4,
	OPEN = 5,
	IOCTL = 54
};

#define POINTER(p) ((__u32)(__UINTPTR_TYPE__)(p))

static char page[4096] __attribute__((aligned(4096)));
static char ends[2], metadata[8];
static struct hmem_shim_segment segments[2];
static struct hmem_shim_import import = { .size = sizeof(import) };
static struct hmem_shim_copy copy = { .size = sizeof(copy), .count = 2 };
static struct hmem_shim_export export = {
	.size = sizeof(export),
	.source_type = HMEM_SHIM_SOURCE_MEMORY,
	.rights = HMEM_SHIM_READ,
	.length = sizeof(page),
};

static int system_call(int number, __u32 a, __u32 b, __u32 c)
{
	__asm__ volatile("int $0x80"
			 : "+a"(number)
			 : "b"(a), "c"(b), "d"(c)
			 : "memory");
	return number;
}

static int run(void)
{
	int dev = system_call(OPEN, POINTER(HMEM_SHIM_DEVICE), 2, 0);

	if (system_call(READ, 0, POINTER(import.token), 16) != 16)
		return 1;
	import.metadata = POINTER(metadata);
	import.metadata_size = sizeof(metadata);
	if (system_call(IOCTL, dev, HMEM_SHIM_IMPORT, POINTER(&import)))
		return 2;

	segments[1].offset = import.out_length - 1;
	segments[0].length = 1;
	segments[1].length = 1;
	copy.id = import.out_id;
	copy.segments = POINTER(segments);
	for (int writing = 0; writing < 2; writing++) {
		segments[0].address = POINTER(&ends[writing]);
		segments[1].address = POINTER(&ends[!writing]);
		copy.flags = writing ? HMEM_SHIM_COPY_WRITE : 0;
		if (system_call(IOCTL, dev, HMEM_SHIM_COPY, POINTER(&copy)))
			return 3;
	}

	page[0] = metadata[0];
	export.source = POINTER(page);
	if (system_call(IOCTL, dev, HMEM_SHIM_EXPORT, POINTER(&export)))
		return 4;
	system_call(WRITE, 1, POINTER(export.out_token), 16);
	return system_call(READ, 0, POINTER(ends), 1) == 1 ? 0 : 5;
}

void start(void);

void start(void)
{
	system_call(EXIT, run(), 0, 0);
}
