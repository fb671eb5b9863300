// SPDX-License-Identifier: MIT
/*
 * The pidfd route: take the file out of the exporter's descriptor table. A PID
 * or a descriptor number may have been reused, so nothing that is fetched is
 * trusted until the exporter's records and table vouch for it.
 */
#include <linux/capability.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/sysfile.h"
#include "share/route/route.h"

#define OTHER_ROUTES "load the module or allow the socket route"

/* Why this route cannot work. @error is a positive errno, or 0. */
struct obstacle {
	int error;
	const char *cause;
	const char *remedy;
};

static int open_pidfd(pid_t pid)
{
	return fd_new((int)syscall(SYS_pidfd_open, pid, 0));
}

static int take_fd(int pidfd, int number)
{
	return fd_new((int)TEMP_FAILURE_RETRY(
		syscall(SYS_pidfd_getfd, pidfd, number, 0)));
}

static struct obstacle filter_obstacle(int error)
{
	return (struct obstacle){
		error,
		error == ENOSYS ?
			"the pidfd calls are blocked by seccomp, or Linux is older than 5.6" :
			"the pidfd calls are blocked by seccomp",
		"allow pidfd_open and pidfd_getfd, " OTHER_ROUTES
	};
}

/* Both calls reject these arguments, so any other error is from seccomp. */
static struct obstacle probe_filter(void)
{
	if (syscall(SYS_pidfd_open, 0, 0) < 0 && errno != EINVAL)
		return filter_obstacle(errno);
	if (syscall(SYS_pidfd_getfd, -1, -1, 0) < 0 && errno != EBADF)
		return filter_obstacle(errno);
	return (struct obstacle){};
}

static bool may_trace_all(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3,
						   0 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = {};

	syscall(SYS_capget, &header, caps);
	return caps[0].effective & CAP_TO_MASK(CAP_SYS_PTRACE);
}

static struct obstacle probe_yama(void)
{
	static const char *const causes[] = {
		"Yama's ptrace_scope is 1, which allows only descendants",
		"Yama's ptrace_scope is 2, which needs CAP_SYS_PTRACE",
		"Yama's ptrace_scope is 3, which allows nobody",
	};
	char text[8];
	int scope = *sysfile_read("/proc/sys/kernel/yama/ptrace_scope", text,
				  sizeof(text)) -
		    '0';

	if (scope < 1 || scope > 3 || (scope < 3 && may_trace_all()))
		return (struct obstacle){};
	return (struct obstacle){
		EPERM, causes[scope - 1],
		scope == 3 ? OTHER_ROUTES :
			     "set kernel.yama.ptrace_scope to 0, " OTHER_ROUTES
	};
}

static struct obstacle explain_refusal(const struct handle *handle, int error)
{
	struct obstacle obstacle = probe_filter();

	if (obstacle.error)
		return obstacle;
	if (handle->uid != getuid() && !may_trace_all())
		return (struct obstacle){
			error, "the exporter has another uid",
			"run both as one user, " OTHER_ROUTES
		};
	obstacle = probe_yama();
	if (obstacle.error)
		return obstacle;
	return (struct obstacle){
		error,
		"ptrace access is denied: the exporter is not dumpable or has more privileges, or a security module forbids it",
		OTHER_ROUTES
	};
}

/* Fails, and makes later imports from this exporter skip the route. */
static int disable_route(struct exporter *exporter, struct obstacle obstacle)
{
	error_set("%s; %s", obstacle.cause, obstacle.remedy);
	exporter->pidfd_error = obstacle.error;
	free(exporter->pidfd_cause);
	exporter->pidfd_cause = strdup(shim_last_error());
	return -obstacle.error;
}

/* Explains errno after a call on @pidfd, or after opening it if that is -1. */
static int fail_call(struct entry *entry, int pidfd)
{
	struct pollfd exited = { .fd = pidfd, .events = POLLIN };
	int error = errno;

	if (is_shortage(-error))
		return fail_errno("cannot fetch a descriptor");
	/* The last two mean that the PID is now a thread's. */
	if (error == ESRCH || error == EBADF || error == EINVAL ||
	    error == ENOENT || poll(&exited, 1, 0) > 0)
		return fail(
			ESTALE,
			"the handle is stale: its export was released, or its exporter has ended");
	return disable_route(entry->exporter,
			     explain_refusal(&entry->handle, error));
}

static int take(struct entry *entry, int pidfd, int number)
{
	int fd = take_fd(pidfd, number);

	return fd < 0 ? fail_call(entry, pidfd) : fd;
}

/*
 * A container that restarts has the PID of the exporter before it. Closing a
 * copy of one of the program's own files would drop its locks on that file.
 */
static bool names_our_own_file(const struct handle *handle)
{
	int seals;

	if (handle->pid != (uint32_t)getpid())
		return false;
	seals = fcntl((int)handle->table_fd, F_GET_SEALS);
	return seals < 0 || !(seals & F_SEAL_FUTURE_WRITE);
}

/* The table and the liveness pipe show that the PID is still the exporter's. */
static int first_contact(struct entry *entry)
{
	const struct handle *handle = &entry->handle;
	struct share *share = entry->share;
	struct exporter *exporter = entry->exporter;
	int pidfd, fd, err = 0;

	if (handle->pid_ns && share->pid_ns && handle->pid_ns != share->pid_ns)
		return disable_route(
			exporter,
			(struct obstacle){
				ESRCH,
				"the exporter is in another PID namespace",
				"share that namespace, " OTHER_ROUTES });
	if (names_our_own_file(handle))
		return fail_gone();
	pidfd = open_pidfd((pid_t)handle->pid);
	if (pidfd < 0)
		return fail_call(entry, -1);

	if (!exporter->table) {
		fd = take(entry, pidfd, (int)handle->table_fd);
		err = fd < 0 ? fd : exporter_set_table(exporter, fd);
	}
	if (!err) {
		fd = take(entry, pidfd, exporter->table->liveness_fd);
		err = fd < 0 ? fd : exporter_set_pipe(share, exporter, fd);
	}
	if (err) {
		fd_close(pidfd);
		return err;
	}
	return exporter_set_pidfd(share, exporter, pidfd);
}

static int read_at(int fd, void *bytes, size_t len, off_t position)
{
	ssize_t got;

	for (size_t at = 0; at < len; at += got) {
		got = TEMP_FAILURE_RETRY(
			pread(fd, (char *)bytes + at, len - at, position + at));
		if (got < 0 && is_shortage(-errno))
			return fail_errno("cannot read the exporter's record");
		if (got <= 0)
			return fail_stale();
	}
	return 0;
}

static int read_record(int fd, const struct handle *handle,
		       struct buffer_desc *desc)
{
	uint32_t slot = slot_of(handle->key.generation);
	struct record record;
	int err;

	/* After an exec this could be any file, and reading one may block. */
	if (fcntl(fd, F_GET_SEALS) < 0)
		return fail_stale();
	err = read_at(fd, &record, sizeof(record), record_position(slot));
	if (err)
		return err;
	if (!secret_equal(record.token, handle->key.token) ||
	    record.file_fd != handle->file_fd ||
	    record.description.metadata_len > SHIM_METADATA_MAX)
		return fail_stale();
	desc->description = record.description;
	return read_at(fd, desc->metadata, record.description.metadata_len,
		       metadata_position(slot));
}

static int register_importer(struct entry *entry)
{
	struct exporter *exporter = entry->exporter;
	const uint64_t inode = exporter->table->registration_inode;
	struct stat status;
	int fd, err;

	if (!inode)
		return fail(EOPNOTSUPP,
			    "the exporter may not use Unix sockets");
	fd = take(entry, exporter->pidfd, exporter->table->registration_fd);
	if (fd < 0)
		return fd;
	if (fstat(fd, &status))
		err = fail_errno("cannot examine the exporter's socket");
	else if (!S_ISSOCK(status.st_mode) || status.st_ino != inode)
		err = fail_gone();
	else
		err = holds_register(exporter, fd);
	fd_close(fd);
	return err;
}

/* A plain export is imported all the same where a sandbox forbids counting. */
static int set_up_holds(struct entry *entry)
{
	const int err = register_importer(entry);

	if (!err || entry->counted || is_shortage(err) || err == -ESTALE ||
	    err == -EUSERS)
		return err;
	log_line(&entry->share->ctx->settings, LOG_INFO,
		 "the exporter will not count an import: %s",
		 shim_last_error());
	return 0;
}

/*
 * The file is taken first. If the records are still there afterwards, the
 * exporter had not called exec; if the generation is then still live, as the
 * caller checks, it had not closed the file.
 */
static int fetch_locked(struct entry *entry, struct fetched *fetched)
{
	const struct handle *handle = &entry->handle;
	struct exporter *exporter = entry->exporter;
	int fd, err;

	if (exporter->pidfd_cause)
		return fail(exporter->pidfd_error, "%s", exporter->pidfd_cause);
	err = exporter->pidfd < 0 ? first_contact(entry) : 0;
	err = err ?: exporter_check(exporter, handle->key.generation);
	if (err)
		return err;

	if (form_has_file(handle->form)) {
		fetched->fd = take(entry, exporter->pidfd,
				   (int)handle->file_fd);
		if (fetched->fd < 0)
			return fetched->fd;
	}
	fd = take(entry, exporter->pidfd, exporter->table->records_fd);
	if (fd < 0)
		return fd;
	err = read_record(fd, handle, &fetched->desc);
	fd_close(fd);
	return err || !entry_lacks_holds(entry) ? err : set_up_holds(entry);
}

static int fetch(struct entry *entry, struct fetched *fetched)
{
	int err;

	share_lock(entry->share);
	err = fetch_locked(entry, fetched);
	/* Without /proc, another process may have the exporter's PID here. */
	if (err == -ESTALE && !entry->exporter->table &&
	    !(entry->handle.pid_ns && entry->share->pid_ns))
		error_set(
			"the exporter has ended, or is in another PID namespace; share that namespace, " OTHER_ROUTES);
	share_unlock(entry->share);
	return err;
}

static int support(struct shim_context *ctx, struct shim_support *out)
{
	struct obstacle obstacle = probe_filter();

	(void)ctx;
	if (!obstacle.error)
		obstacle = probe_yama();
	if (obstacle.error)
		return support_report(out, obstacle.error, obstacle.cause,
				      obstacle.remedy);
	return support_report(
		out, 0,
		"pidfd_getfd, within one PID namespace, from processes that this one may trace",
		"");
}

const struct route pidfd_route = {
	.id = SHIM_ROUTE_PIDFD,
	.fetch = fetch,
	.support = support,
};
