// SPDX-License-Identifier: MIT
/* One descriptor for each backing file, however many exports it has. */
#include <fcntl.h>
#include <linux/sync_file.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "share/export/export.h"

static uint64_t hash_of(const uint64_t key[FILE_KEY_WORDS])
{
	return hash_mix(hash_mix(key[0], key[1]), hash_mix(key[2], key[3]));
}

static void destroy(struct shim_context *ctx, struct deferred_free *deferred)
{
	struct held_file *file = container_of(deferred, struct held_file,
					      deferred);

	if (file->from_hmem)
		hmem_put_backing(ctx, &file->backing);
	else
		fd_close(file->backing.fd);
	free(file);
}

/* Takes a reference to the file with @key, or else to @fresh if there is one. */
static struct held_file *find_or_add(struct share *share,
				     const uint64_t key[FILE_KEY_WORDS],
				     struct held_file *fresh)
{
	struct held_file *found = NULL;

	share_lock(share);
	hash_for_each_possible(node, &share->files, hash_of(key)) {
		struct held_file *file = container_of(node, struct held_file,
						      node);

		if (!memcmp(file->key, key, sizeof(file->key)))
			found = file;
	}
	if (fresh) {
		memcpy(fresh->key, key, sizeof(fresh->key));
		fresh->deferred.destroy = destroy;
		if (found) {
			share_defer_free(share, &fresh->deferred);
		} else {
			hash_insert(&share->files, &fresh->node, hash_of(key));
			found = fresh;
		}
	}
	if (found)
		found->refs++;
	share_unlock(share);
	return found;
}

void file_put(struct share *share, struct held_file *file)
{
	if (!file || --file->refs)
		return;
	hash_remove(&share->files, &file->node);
	share_defer_free(share, &file->deferred);
}

int file_get_allocation(struct share *share, const struct shim_mem_info *info,
			struct held_file **out)
{
	const uint64_t key[] = { info->kind, info->id, (uintptr_t)info->base,
				 info->size };
	struct held_file *file;
	int err;

	*out = find_or_add(share, key, NULL);
	if (*out)
		return 0;
	file = calloc(1, sizeof(*file));
	if (!file)
		return fail_no_memory();
	err = hmem_get_backing(share->ctx, info, &file->backing);
	if (err) {
		free(file);
		return err;
	}
	file->from_hmem = true;
	*out = find_or_add(share, key, file);
	return 0;
}

static bool is_sync_file(int fd, const struct stat *status)
{
	struct sync_file_info info = {};

	/* An anonymous inode has no type, so no device gets this ioctl. */
	return !(status->st_mode & S_IFMT) &&
	       !ioctl(fd, SYNC_IOC_FILE_INFO, &info);
}

int file_get_fd(struct share *share, int fd, struct held_file **out)
{
	struct hmem_backing backing = { .module_ok = true };
	struct held_file *file;
	struct stat status;
	uint64_t key[FILE_KEY_WORDS] = {};

	if (fstat(fd, &status))
		return fail_errno("cannot export descriptor %d", fd);
	if (!is_sync_file(fd, &status)) {
		int err = hmem_backing_of_fd(fd, &backing);

		if (err)
			return err;
		key[0] = UINT64_MAX - (fcntl(fd, F_GETFL) & O_ACCMODE);
		key[1] = status.st_dev;
		key[2] = status.st_ino;
		key[3] = backing.wire.size;
		*out = find_or_add(share, key, NULL);
		if (*out)
			return 0;
	}

	file = calloc(1, sizeof(*file));
	if (!file)
		return fail_no_memory();
	file->backing = backing;
	file->backing.fd = fd_new(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	if (file->backing.fd < 0) {
		int err = fail_errno("cannot keep the file open");

		free(file);
		return err;
	}
	/* Sync files all share one inode, so each is held by itself. */
	if (!key[0])
		key[1] = (uintptr_t)file;
	*out = find_or_add(share, key, file);
	return 0;
}
