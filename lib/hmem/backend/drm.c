// SPDX-License-Identifier: MIT
/* DRM PRIME through libdrm: counted GEM handles, and dumb buffers as dma-bufs. */
#include <fcntl.h>
#include <shim/drm.h>
#include <stdlib.h>

#include "hmem/file.h"

#ifdef HAVE_DRM
#include <xf86drm.h>

/* clang-format off */
#define DRM_FUNCTIONS(each) \
	each(drmIoctl) \
	each(drmGetCap) \
	each(drmPrimeHandleToFD) \
	each(drmPrimeFDToHandle)
/* clang-format on */

struct drm_file {
	DRM_FUNCTIONS(LIBRARY_POINTER)
	int fd;
};

#define DRM_SYMBOL(name) LIBRARY_SYMBOL(struct drm_file, name, false)

static int file_open(struct drm_file *file, const char *path)
{
	static const struct library_symbol symbols[] = {
		DRM_FUNCTIONS(DRM_SYMBOL){},
	};
	uint64_t prime;
	int err;

	file->fd = fd_new(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY));
	if (file->fd < 0)
		return fail_errno("cannot open %s", path);
	err = library_load("libdrm.so.2", "install libdrm2", symbols, file);
	if (!err &&
	    (file->drmGetCap(file->fd, DRM_CAP_PRIME, &prime) || !prime))
		err = fail(ENODEV, "%s is not a DRM device that shares buffers",
			   path);
	if (err) {
		fd_close(file->fd);
		return err;
	}
	/*
	 * The first to open a card becomes DRM master, which blocks a display
	 * server.
	 */
	file->drmIoctl(file->fd, DRM_IOCTL_DROP_MASTER, NULL);
	return 0;
}

static int file_export(struct drm_file *file, uint32_t handle)
{
	int fd;

	if (file->drmPrimeHandleToFD(file->fd, handle, DRM_CLOEXEC | DRM_RDWR,
				     &fd))
		return fail_errno("cannot export GEM handle %u", handle);
	return fd;
}

static int file_import(struct drm_file *file, int fd, uint32_t *handle)
{
	if (file->drmPrimeFDToHandle(file->fd, fd, handle))
		return fail_errno("the DRM device cannot import descriptor %d",
				  fd);
	return 0;
}

static void file_close_handle(struct drm_file *file, uint32_t handle)
{
	struct drm_gem_close request = { .handle = handle };

	file->drmIoctl(file->fd, DRM_IOCTL_GEM_CLOSE, &request);
}

/* Creates a dumb buffer whose rows are one page each. */
static int file_create(struct drm_file *file, size_t size, uint32_t *handle)
{
	struct drm_mode_create_dumb request = {
		.width = hmem_page_size() / 4,
		.height = min_u64(size / hmem_page_size(), UINT32_MAX),
		.bpp = 32,
	};

	if (file->drmIoctl(file->fd, DRM_IOCTL_MODE_CREATE_DUMB, &request))
		return fail_errno("the DRM device cannot allocate %zu bytes%s",
				  size,
				  size >> 31 >> 1 ? " (its limit is 4 GiB)" :
						    "");
	*handle = request.handle;
	return 0;
}

#else

struct drm_file {
	int fd;
};

static int not_built(void)
{
	return fail(
		ENOSYS,
		"not built: this libshim cannot use DRM devices; install xf86drm.h (libdrm-dev) and rebuild it");
}

#define file_open(file, path) ((void)(path), not_built())
#define file_export(file, handle) not_built()
#define file_import(file, fd, handle) ((void)(fd), not_built())
#define file_close_handle(file, handle) ((void)0)
#define file_create(file, size, handle) \
	((void)(size), (void)(handle), not_built())

#endif

int hmem_drm_alloc(const char *path, size_t size)
{
	struct drm_file file = { .fd = -1 };
	uint32_t handle;
	int err, fd;

	err = file_open(&file, path);
	if (err)
		return err;
	err = file_create(&file, size, &handle);
	fd = err ?: fd_new(file_export(&file, handle));
	/* That closes the handle too. The dma-buf keeps the object. */
	fd_close(file.fd);
	return fd;
}

struct shim_drm {
	struct shim_context *ctx;
	struct drm_file file;
	/*
	 * Makes importing or closing a handle atomic with the change of its
	 * count.
	 */
	pthread_mutex_t lock;
	struct hash_table objects;
};

struct gem_object {
	/* The handle is its own hash: the kernel counts from one. */
	struct hash_node node;
	size_t count;
};

int shim_drm_open(struct shim_context *ctx, const char *path,
		  struct shim_drm **out)
{
	struct shim_drm *drm;
	int err = hmem_enter(ctx);

	if (err)
		return err;
	if (!path || !out)
		return fail(EINVAL,
			    "the path or the place for the result is NULL");
	drm = calloc(1, sizeof(*drm));
	if (!drm)
		return fail_no_memory();
	err = hash_init(&drm->objects) ? fail_no_memory() :
					 file_open(&drm->file, path);
	if (err) {
		hash_destroy(&drm->objects);
		free(drm);
		return err;
	}
	drm->ctx = ctx;
	pthread_mutex_init(&drm->lock, NULL);
	ctx->hmem->held++;
	*out = drm;
	return 0;
}

static int drm_enter(const struct shim_drm *drm)
{
	return drm ? hmem_enter(drm->ctx) :
		     fail(EINVAL, "the DRM device is NULL");
}

int shim_drm_close(struct shim_drm *drm)
{
	int err = drm ? drm_enter(drm) : 0;

	if (err || !drm)
		return err;
	if (drm->objects.count)
		return fail(EBUSY,
			    "%zu GEM handles are held; release them first",
			    drm->objects.count);
	fd_close(drm->file.fd);
	hash_destroy(&drm->objects);
	pthread_mutex_destroy(&drm->lock);
	drm->ctx->hmem->held--;
	free(drm);
	return 0;
}

int shim_drm_fd(const struct shim_drm *drm)
{
	return drm_enter(drm) ?: drm->file.fd;
}

static struct gem_object *find_object(struct shim_drm *drm, uint32_t handle)
{
	hash_for_each_possible(node, &drm->objects, handle)
		if (node->hash == handle)
			return container_of(node, struct gem_object, node);
	return NULL;
}

static int add_object(struct shim_drm *drm, uint32_t handle)
{
	struct gem_object *object = malloc(sizeof(*object));

	if (!object)
		return fail_no_memory();
	object->count = 1;
	hash_insert(&drm->objects, &object->node, handle);
	return 0;
}

static int not_held(uint32_t handle)
{
	return fail(ENOENT,
		    "GEM handle %u is not held; import or adopt it first",
		    handle);
}

int shim_drm_adopt(struct shim_drm *drm, uint32_t gem_handle)
{
	int err = drm_enter(drm);

	if (err)
		return err;
	pthread_mutex_lock(&drm->lock);
	if (!gem_handle)
		err = fail(EINVAL, "0 is not a GEM handle");
	else if (find_object(drm, gem_handle))
		err = fail(EEXIST, "GEM handle %u is held already", gem_handle);
	else
		err = add_object(drm, gem_handle);
	pthread_mutex_unlock(&drm->lock);
	return err;
}

static int import_locked(struct shim_drm *drm, int fd, uint32_t *gem_handle)
{
	struct gem_object *object;
	uint32_t handle = 0;
	int err;

	err = file_import(&drm->file, fd, &handle);
	if (err)
		return err;
	object = find_object(drm, handle);
	if (object)
		object->count++;
	else
		err = add_object(drm, handle);
	if (err)
		file_close_handle(&drm->file, handle);
	else
		*gem_handle = handle;
	return err;
}

int shim_drm_import(struct shim_drm *drm, int fd, uint32_t *gem_handle)
{
	int err = drm_enter(drm);

	if (err)
		return err;
	if (!gem_handle)
		return fail(EINVAL, "the place for the GEM handle is NULL");
	pthread_mutex_lock(&drm->lock);
	err = import_locked(drm, fd, gem_handle);
	pthread_mutex_unlock(&drm->lock);
	return err;
}

int shim_drm_export(struct shim_drm *drm, uint32_t gem_handle)
{
	int ret = drm_enter(drm);

	if (ret)
		return ret;
	pthread_mutex_lock(&drm->lock);
	ret = find_object(drm, gem_handle) ?
		      file_export(&drm->file, gem_handle) :
		      not_held(gem_handle);
	pthread_mutex_unlock(&drm->lock);
	return ret;
}

int shim_drm_release(struct shim_drm *drm, uint32_t gem_handle)
{
	struct gem_object *object;
	int err = drm_enter(drm);

	if (err)
		return err;
	pthread_mutex_lock(&drm->lock);
	object = find_object(drm, gem_handle);
	if (!object) {
		err = not_held(gem_handle);
	} else if (!--object->count) {
		file_close_handle(&drm->file, gem_handle);
		hash_remove(&drm->objects, &object->node);
		free(object);
	}
	pthread_mutex_unlock(&drm->lock);
	return err;
}
