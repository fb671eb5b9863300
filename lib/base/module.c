// SPDX-License-Identifier: MIT
#include "base/module.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/sysfile.h"

#define SYS_MODULE "/sys/module/hmem_shim"

/* Why the device cannot be used. @error is a positive errno. */
struct diagnosis {
	int error;
	char cause[128];
	const char *remedy;
};

struct module_client {
	/* Guards the writing of all fields. */
	pthread_mutex_t lock;
	atomic_int fd;
	/* Opening failed in a way that trying again would not change. */
	atomic_bool absent;
	struct diagnosis why;
};

int module_open(struct shim_context *ctx)
{
	struct module_client *client = calloc(1, sizeof(*client));

	if (!client)
		return fail_no_memory();
	pthread_mutex_init(&client->lock, NULL);
	client->fd = -1;
	ctx->module = client;
	return 0;
}

void module_close(struct shim_context *ctx)
{
	struct hmem_shim_shutdown shutdown = { .size = sizeof(shutdown) };
	struct module_client *client = ctx->module;

	if (client->fd >= 0)
		TEMP_FAILURE_RETRY(
			ioctl(client->fd, HMEM_SHIM_SHUTDOWN, &shutdown));
	fd_close(client->fd);
	pthread_mutex_destroy(&client->lock);
	free(client);
}

static bool signatures_required(void)
{
	char text[128];

	sysfile_read("/sys/module/module/parameters/sig_enforce", text,
		     sizeof(text));
	if (*text == 'Y')
		return true;
	sysfile_read("/sys/kernel/security/lockdown", text, sizeof(text));
	return *text && !strstr(text, "[none]");
}

static struct diagnosis diagnose_missing(void)
{
	if (!access(SYS_MODULE, F_OK))
		return (struct diagnosis){
			ENODEV,
			"the module is loaded, but its node " HMEM_SHIM_DEVICE
			" is missing",
			"pass the node into this container (--device " HMEM_SHIM_DEVICE
			")"
		};
	if (signatures_required())
		return (struct diagnosis){
			ENOKEY,
			"the hmem_shim module is not loaded, and this kernel refuses unsigned modules",
			"sign it, enrol the key (mokutil --import) and run modprobe hmem_shim"
		};
	return (struct diagnosis){ ENODEV, "the hmem_shim module is not loaded",
				   "install it and run modprobe hmem_shim" };
}

static struct diagnosis diagnose_open(int error)
{
	struct diagnosis why = { .error = error, .remedy = "try again" };

	switch (error) {
	case ENOENT:
	case ENODEV:
	case ENXIO:
		return diagnose_missing();
	case EACCES:
		why.remedy = "join the group that owns it, usually render";
		break;
	case EPERM:
		why.remedy = "allow the device in this container or service";
		break;
	case EDQUOT:
		why.remedy = "close some contexts, or raise " SYS_MODULE
			     "/parameters/max_clients";
		break;
	case EMFILE:
		why.remedy =
			"close some descriptors or raise the limit (ulimit -n)";
		break;
	}
	snprintf(why.cause, sizeof(why.cause), "cannot open %s: %s",
		 HMEM_SHIM_DEVICE, error_name(error));
	return why;
}

static struct diagnosis diagnose_abi(int fd)
{
	struct hmem_shim_info info = { .size = sizeof(info) };
	struct diagnosis why = {
		.error = EPROTO,
		.remedy =
			"install the module and libshim from the same release",
	};
	const bool failed =
		TEMP_FAILURE_RETRY(ioctl(fd, HMEM_SHIM_INFO, &info));

	if (failed && errno == ENOMEM)
		return diagnose_open(ENOMEM);
	if (failed)
		snprintf(why.cause, sizeof(why.cause),
			 "%s does not speak the hmem_shim ABI: %s",
			 HMEM_SHIM_DEVICE, error_name(errno));
	else if (info.out_abi_version != HMEM_SHIM_ABI_VERSION)
		snprintf(why.cause, sizeof(why.cause),
			 "the module speaks ABI %u, and this library ABI %u",
			 info.out_abi_version, HMEM_SHIM_ABI_VERSION);
	else
		why.error = 0;
	return why;
}

static void open_device(struct module_client *client)
{
	int fd =
		fd_new(open(HMEM_SHIM_DEVICE, O_RDWR | O_CLOEXEC | O_NONBLOCK));
	int error;

	client->why = fd < 0 ? diagnose_open(errno) : diagnose_abi(fd);
	error = client->why.error;
	if (error)
		fd_close(fd);
	else
		client->fd = fd;
	client->absent = error && error != EMFILE && error != ENFILE &&
			 error != ENOMEM && error != EDQUOT && error != EINTR;
}

static struct diagnosis find_device(struct module_client *client, bool again)
{
	struct diagnosis why;

	pthread_mutex_lock(&client->lock);
	if (client->fd < 0 && (again || !client->absent))
		open_device(client);
	why = client->why;
	pthread_mutex_unlock(&client->lock);
	return why;
}

int module_fd(struct shim_context *ctx)
{
	if (unlikely(ctx->module->fd < 0)) {
		struct diagnosis why = find_device(ctx->module, false);

		if (why.error)
			return fail(why.error, "%s; %s", why.cause, why.remedy);
	}
	return ctx->module->fd;
}

bool module_present(struct shim_context *ctx)
{
	return !ctx->module->absent && module_fd(ctx) >= 0;
}

int module_support(struct shim_context *ctx, struct shim_support *support)
{
	struct diagnosis why = find_device(ctx->module, true);
	char detail[SHIM_ERROR_TEXT_MAX];

	if (why.error)
		return support_report(support, why.error, why.cause,
				      why.remedy);
	snprintf(detail, sizeof(detail), "%s, ABI %u", HMEM_SHIM_DEVICE,
		 HMEM_SHIM_ABI_VERSION);
	return support_report(support, 0, detail, "");
}

int module_call(struct shim_context *ctx, unsigned long command, void *arg)
{
	int fd = module_fd(ctx);

	if (fd < 0)
		return fd;
	return TEMP_FAILURE_RETRY(ioctl(fd, command, arg)) ? -errno : 0;
}

int module_call_fd(struct shim_context *ctx, unsigned long command, void *arg,
		   int32_t *fd)
{
	/* Opening takes a lock, so it must come before fork_block(). */
	int err = module_fd(ctx);

	if (err < 0)
		return err;
	fork_block();
	err = module_call(ctx, command, arg);
	if (!err && *fd >= 0) {
		*fd = fd_adopt(*fd);
		err = *fd < 0 ? -errno : 0;
	}
	fork_unblock();
	return err;
}

static int fail_quota(struct shim_context *ctx, const char *action)
{
	struct hmem_shim_info info = { .size = sizeof(info) };
	const struct {
		const char *name;
		const struct hmem_shim_quota *quota;
	} quotas[] = {
		{ "grants", &info.out_grants },
		{ "imports", &info.out_imports },
		{ "buffers", &info.out_buffers },
		{ "events", &info.out_events },
	};
	char full[SHIM_ERROR_TEXT_MAX / 2] = "";
	size_t used = 0;

	module_call(ctx, HMEM_SHIM_INFO, &info);
	for (size_t i = 0; i < ARRAY_SIZE(quotas); i++)
		if (quotas[i].quota->used >= quotas[i].quota->limit)
			used += snprintf(full + used, sizeof(full) - used,
					 " max_%s (%u)", quotas[i].name,
					 quotas[i].quota->limit);
	return fail(
		EDQUOT,
		"cannot %s: this user has reached the module's quota%s; release some, or raise it in %s/parameters",
		action, full, SYS_MODULE);
}

int module_fail(struct shim_context *ctx, int err, const char *action)
{
	const char *cause;

	/* module_fd() has explained why there is no device. */
	if (ctx->module->fd < 0)
		return err;

	switch (-err) {
	case EDQUOT:
		return fail_quota(ctx, action);
	case ESTALE:
		cause = "the handle is stale: it was released, revoked or used up, or its exporter is gone; ask for a new one";
		break;
	case EKEYREVOKED:
		cause = "the export has been revoked";
		break;
	case EPERM:
		cause = "the export is for another uid";
		break;
	case EACCES:
		cause = "the buffer is read-only";
		break;
	case EMEDIUMTYPE:
		cause = "the module cannot do that with this kind of buffer";
		break;
	default:
		errno = -err;
		return fail_errno("cannot %s", action);
	}
	return fail(-err, "cannot %s: %s", action, cause);
}

int module_fail_pin(struct shim_context *ctx, int err, uint64_t len)
{
	struct hmem_shim_info info = { .size = sizeof(info) };
	struct rlimit limit = {};

	if (err == -EFAULT)
		return fail(
			EFAULT,
			"cannot pin the range: it is unmapped, lacks the rights asked for, or maps a device or a file on disk; use shim_mem_alloc()");
	if (err != -ENOBUFS)
		return module_fail(ctx, err, "pin the range");

	module_call(ctx, HMEM_SHIM_INFO, &info);
	getrlimit(RLIMIT_MEMLOCK, &limit);
	return fail(
		ENOBUFS,
		"pinning %" PRIu64 " bytes beside this user's %" PRIu64
		" would exceed the memlock limit (RLIMIT_MEMLOCK) of %" PRIu64
		"; raise it (ulimit -l), or use shim_mem_alloc()",
		len, (uint64_t)info.out_locked_bytes, (uint64_t)limit.rlim_cur);
}

void module_release(struct shim_context *ctx, uint64_t id)
{
	struct hmem_shim_release release = { .size = sizeof(release),
					     .id = id };

	if (id)
		module_call(ctx, HMEM_SHIM_RELEASE, &release);
}

int module_pin_dmabuf(struct shim_context *ctx, const void *ptr, size_t len)
{
	struct hmem_shim_pin_dmabuf pin = {
		.size = sizeof(pin),
		.address = (uintptr_t)ptr,
		.length = len,
		.rights = HMEM_SHIM_READ | HMEM_SHIM_WRITE,
	};
	int err = module_fd(ctx);

	if (err < 0)
		return fail(
			-err,
			"ordinary memory becomes a dma-buf only through the module, so allocate SHIM_MEM_DMABUF with shim_mem_alloc() instead: %s",
			shim_last_error());
	if (!len || (pin.address | len) % getpagesize())
		return fail(
			EINVAL,
			"only whole pages of ordinary memory can become a dma-buf; align the address and the length to %d bytes",
			getpagesize());

	/* Pinning can take long, so fork() is not held off meanwhile. */
	stdio_reserve();
	err = module_call(ctx, HMEM_SHIM_PIN_DMABUF, &pin);
	if (err == -EFAULT) {
		pin.rights = HMEM_SHIM_READ;
		err = module_call(ctx, HMEM_SHIM_PIN_DMABUF, &pin);
	}
	stdio_release();
	if (err)
		return module_fail_pin(ctx, err, len);
	pin.out_fd = fd_adopt(pin.out_fd);
	return pin.out_fd < 0 ? fail_errno("cannot keep the dma-buf") :
				pin.out_fd;
}
