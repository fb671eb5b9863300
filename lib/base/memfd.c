// SPDX-License-Identifier: MIT
#include "base/memfd.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fork.h"

int memfd_new(const char *name, size_t size)
{
	struct rlimit limit;
	int fd, err;

	/* Past this limit, ftruncate() would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
		return fail(
			EFBIG,
			"%zu bytes of shared memory exceed the file size limit; raise it (ulimit -f)",
			size);

	fd = fd_new(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd < 0)
		return fail_errno("memfd_create");
	if (TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)size)) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)) {
		err = fail_errno("cannot make %zu bytes of shared memory",
				 size);
		fd_close(fd);
		return err;
	}
	return fd;
}

int memfd_map(int fd, size_t size, int prot, void **ptr)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs filesystem;
	struct stat status;
	void *mapping;

	if (seals >= 0 && (fstat(fd, &status) || fstatfs(fd, &filesystem)))
		return fail_errno("cannot examine the shared memory");
	/* A hugetlb memfd has seals too, but may have no pages to give. */
	if (seals < 0 || !(seals & F_SEAL_SHRINK) ||
	    (uint64_t)status.st_size < size || filesystem.f_type != TMPFS_MAGIC)
		return fail(
			EPROTO,
			"the shared memory is not a sealed memfd of %zu bytes",
			size);

	mapping = mmap(NULL, size, prot, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED)
		return fail_errno("cannot map %zu bytes of shared memory",
				  size);
	madvise(mapping, size, MADV_DONTFORK);
	*ptr = mapping;
	return 0;
}
