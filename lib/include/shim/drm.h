/* SPDX-License-Identifier: MIT */
/*
 * DRM device files whose GEM handles are counted. The kernel gives one
 * uncounted handle per buffer and file, so create objects and submit work on
 * shim_drm_fd(), but import and close only through these calls.
 */
#ifndef SHIM_DRM_H
#define SHIM_DRM_H

#include <shim/common.h>

SHIM_BEGIN_DECLS

/* An open DRM device. */
struct shim_drm;

/**
 * shim_drm_open() - open a DRM device
 * @ctx: the context
 * @path: a node such as "/dev/dri/renderD128"
 * @drm: gets the device
 *
 * Return: 0, or a negative errno, which may be any of open(2):
 * - ENODEV: it is not a DRM device that shares buffers
 * - ENOSYS: libshim was built without libdrm's headers
 * - ELIBACC: libdrm is missing
 */
int shim_drm_open(struct shim_context *ctx, const char *path,
		  struct shim_drm **drm);

/**
 * shim_drm_close() - close a DRM device
 * @drm: or NULL
 *
 * Return: 0, or a negative errno:
 * - EBUSY: a GEM handle is held
 */
int shim_drm_close(struct shim_drm *drm);

/**
 * shim_drm_fd() - get a DRM device's file
 * @drm: the device
 *
 * Return: the descriptor, which stays @drm's, or a negative errno.
 */
int shim_drm_fd(const struct shim_drm *drm);

/**
 * shim_drm_adopt() - take over a GEM handle, with a count of one
 * @drm: the device
 * @gem_handle: created by the caller on shim_drm_fd()
 *
 * Return: 0, or a negative errno:
 * - EEXIST: it is held already
 */
int shim_drm_adopt(struct shim_drm *drm, uint32_t gem_handle);

/**
 * shim_drm_import() - get a dma-buf's GEM handle, and count it once more
 * @drm: the device
 * @fd: a dma-buf, which stays the caller's
 * @gem_handle: gets the handle
 *
 * Return: 0, or a negative errno, which may be the driver's.
 */
int shim_drm_import(struct shim_drm *drm, int fd, uint32_t *gem_handle);

/**
 * shim_drm_export() - get a GEM handle's dma-buf
 * @drm: the device
 * @gem_handle: adopted or imported
 *
 * Return: a writable dma-buf, which the caller closes, or a negative errno:
 * - ENOENT: the handle is not held
 */
int shim_drm_export(struct shim_drm *drm, uint32_t gem_handle);

/**
 * shim_drm_release() - undo one adoption or import
 * @drm: the device
 * @gem_handle: closed when its count reaches zero
 *
 * Return: 0, or a negative errno:
 * - ENOENT: the handle is not held
 */
int shim_drm_release(struct shim_drm *drm, uint32_t gem_handle);

SHIM_END_DECLS

#endif
