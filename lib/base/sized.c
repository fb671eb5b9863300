// SPDX-License-Identifier: MIT
#include "base/sized.h"

#include <string.h>

#include "base/error.h"

#define SIZE_FIELD sizeof(uint32_t)
#define STRUCT_SIZE_MAX (4 * KIB)

/*
 * A size that no release had is a mistake, such as the size of a pointer, and
 * would drop options unseen.
 */
static int size_of(const void *theirs, size_t least, size_t *size)
{
	*size = *(const uint32_t *)theirs;
	if (*size < least || *size > STRUCT_SIZE_MAX || *size % SIZE_FIELD)
		return fail(EINVAL,
			    "struct_size is %zu; set it to the struct's sizeof",
			    *size);
	return 0;
}

static void copy_and_zero(char *to, size_t to_size, const char *from,
			  size_t from_size)
{
	size_t common = min_u64(to_size, from_size);

	memcpy(to + SIZE_FIELD, from + SIZE_FIELD, common - SIZE_FIELD);
	memset(to + common, 0, to_size - common);
	*(uint32_t *)to = to_size;
}

int sized_read_grown(void *ours, size_t size, size_t first_size,
		     const void *theirs)
{
	size_t their_size;
	int err;

	if (!theirs) {
		memset(ours, 0, size);
		return 0;
	}
	err = size_of(theirs, first_size, &their_size);
	if (err)
		return err;
	if (their_size > size &&
	    !all_zero((const char *)theirs + size, their_size - size))
		return fail(E2BIG,
			    "an option is newer than libshim %s; upgrade it",
			    SHIM_VERSION);
	copy_and_zero(ours, size, theirs, their_size);
	return 0;
}

int sized_write_grown(void *theirs, const void *ours, size_t size,
		      size_t first_size)
{
	size_t their_size;
	int err;

	if (!theirs)
		return fail(EINVAL, "the struct for the result is NULL");
	err = size_of(theirs, first_size, &their_size);
	if (!err)
		copy_and_zero(theirs, their_size, ours, size);
	return err;
}

int flags_check(uint32_t flags, uint32_t known, const char *what)
{
	if (flags & ~known)
		return fail(EOPNOTSUPP, "unknown bits %#x in %s",
			    flags & ~known, what);
	return 0;
}
