// SPDX-License-Identifier: GPL-2.0
#include <dirent.h>
#include <grp.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <setjmp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "raw.h"

#define EVENT_TIMEOUT_MS 20000

void must(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "# %s:%d: failed: %s (last error: %s)\n", file, line,
		text, strerror(errno));
	_exit(1);
}

int raw_call(int dev, unsigned int command, void *cmd)
{
	return ioctl(dev, command, cmd) ? -errno : 0;
}

int open_device(void)
{
	int dev = open(HMEM_SHIM_DEVICE, O_RDWR | O_CLOEXEC | O_NONBLOCK);

	MUST(dev >= 0);
	return dev;
}

struct hmem_shim_info info_of(int dev)
{
	struct hmem_shim_info info = REQUEST(info);

	MUST(!CALL(dev, &info));
	return info;
}

struct hmem_shim_grant_state state_of(int dev, __u64 id)
{
	struct hmem_shim_grant_state state = REQUEST(grant_state, .id = id);

	MUST(!CALL(dev, &state));
	return state;
}

struct hmem_shim_export export_fd(int dev, int fd, __u32 flags, __u32 rights)
{
	struct hmem_shim_export grant = REQUEST(export, .flags = flags,
						.rights = rights, .source = fd);

	MUST(!CALL(dev, &grant));
	return grant;
}

struct hmem_shim_export export_memory(int dev, void *start, size_t length,
				      __u32 flags, __u32 rights)
{
	struct hmem_shim_export grant =
		REQUEST(export, .flags = flags, .rights = rights,
			.source_type = HMEM_SHIM_SOURCE_MEMORY,
			.source = address_of(start), .length = length);

	MUST(!CALL(dev, &grant));
	return grant;
}

struct hmem_shim_import import_request(const struct hmem_shim_export *grant,
				       __u32 flags)
{
	struct hmem_shim_import import = REQUEST(import, .flags = flags);

	memcpy(import.token, grant->out_token, sizeof(import.token));
	return import;
}

int try_import(int dev, const struct hmem_shim_export *grant, __u32 flags)
{
	struct hmem_shim_import import = import_request(grant, flags);

	return CALL(dev, &import);
}

struct hmem_shim_import import_grant(int dev,
				     const struct hmem_shim_export *grant,
				     __u32 flags)
{
	struct hmem_shim_import import = import_request(grant, flags);

	MUST(!CALL(dev, &import));
	return import;
}

void *map_grant(int dev, const struct hmem_shim_export *grant, int prot)
{
	struct hmem_shim_import import = import_grant(dev, grant,
						      HMEM_SHIM_IMPORT_FD);
	char *map = map_fd(import.out_fd, import.out_offset + import.out_length,
			   prot);

	close(import.out_fd);
	return map + import.out_offset;
}

int copy_range(int dev, __u64 id, __u32 flags, __u64 offset, void *memory,
	       size_t length)
{
	struct hmem_shim_segment segment = { offset, address_of(memory),
					     length };

	return TRY(dev, copy, .flags = flags, .id = id,
		   .segments = address_of(&segment), .count = 1);
}

struct hmem_shim_event next_event(int dev)
{
	struct hmem_shim_event event;

	MUST(is_readable(dev, EVENT_TIMEOUT_MS));
	MUST(read(dev, &event, sizeof(event)) == sizeof(event));
	return event;
}

int list_buffer(int dev, __u64 buffer_id, struct hmem_shim_entry *entries,
		int capacity)
{
	struct hmem_shim_entry page[7];
	struct hmem_shim_list list = REQUEST(list, .entries = address_of(page),
					     .entry_size = sizeof(*page),
					     .capacity = 7);
	int count = 0;

	do {
		MUST(!CALL(dev, &list));
		for (__u32 i = 0; i < list.out_count; i++) {
			if (buffer_id && page[i].buffer_id != buffer_id)
				continue;
			if (count < capacity)
				entries[count] = page[i];
			count++;
		}
		list.cursor = list.out_cursor;
	} while (list.cursor);
	return count;
}

int make_memfd(size_t size)
{
	int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	MUST(fd >= 0 && !ftruncate(fd, (off_t)size));
	return fd;
}

int make_dmabuf(size_t size)
{
	int fd = test_dmabuf_create(TEST_DMABUF_ANY, size, O_RDWR);

	MUST(fd >= 0);
	return fd;
}

void *map_fd(int fd, size_t size, int prot)
{
	void *map = mmap(NULL, size, prot, MAP_SHARED, fd, 0);

	MUST(map != MAP_FAILED);
	return map;
}

void *make_memory(size_t size, int byte)
{
	void *map = mmap(NULL, size, PROT_RW, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			 0);

	MUST(map != MAP_FAILED);
	return memset(map, byte, size);
}

bool all_bytes(const void *memory, size_t size, int byte)
{
	const unsigned char *bytes = memory;

	return !size || (*bytes == byte && !memcmp(bytes, bytes + 1, size - 1));
}

static __thread sigjmp_buf bus_error;

static void on_bus_error(int number)
{
	(void)number;
	siglongjmp(bus_error, 1);
}

static bool try_move(char *to, const char *from)
{
	static const struct sigaction action = { .sa_handler = on_bus_error,
						 .sa_flags = SA_NODEFER };

	sigaction(SIGBUS, &action, NULL);
	if (sigsetjmp(bus_error, 0))
		return false;
	__atomic_store_n(to, __atomic_load_n(from, __ATOMIC_SEQ_CST),
			 __ATOMIC_SEQ_CST);
	return true;
}

bool try_load(const void *address, char *value)
{
	return try_move(value, address);
}

bool try_store(void *address, char value)
{
	return try_move(address, &value);
}

bool is_readable(int fd, int timeout_ms)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	return poll(&entry, 1, timeout_ms) == 1 && (entry.revents & POLLIN);
}

int count_fds(void)
{
	DIR *fds = opendir("/proc/self/fd");
	int count = 0;

	MUST(fds);
	while (readdir(fds))
		count++;
	closedir(fds);
	return count;
}

void set_limit(int resource, size_t limit)
{
	struct rlimit both;

	MUST(!getrlimit(resource, &both));
	both.rlim_cur = limit;
	if (both.rlim_max < limit)
		both.rlim_max = limit;
	MUST(!setrlimit(resource, &both));
}

/* Keeps the device node's group, as a user who is allowed the module has. */
void become(uid_t uid)
{
	struct stat node;

	MUST(!stat(HMEM_SHIM_DEVICE, &node));
	MUST(!setgroups(1, &node.st_gid) && !setgid(uid) && !setuid(uid));
}

int read_text(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t done = 0;
	ssize_t got;

	if (fd < 0)
		return -errno;
	while ((got = read(fd, text + done, size - 1 - done)) > 0)
		done += got;
	text[done] = '\0';
	got = got < 0 ? -errno : 0;
	close(fd);
	return (int)got;
}

int write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	int ret;

	if (fd < 0)
		return -errno;
	ret = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return ret;
}

static long read_number(const char *path)
{
	char text[32];

	MUST(!read_text(path, text, sizeof(text)));
	return strtol(text, NULL, 10);
}

unsigned int set_parameter(const char *name, unsigned int value)
{
	char path[96], text[16];
	unsigned int old;

	snprintf(path, sizeof(path), "/sys/module/hmem_shim/parameters/%s",
		 name);
	snprintf(text, sizeof(text), "%u", value);
	old = read_number(path);
	MUST(!write_text(path, text));
	return old;
}

void *make_stalling_memory(size_t size, int *uffd)
{
	void *map = mmap(NULL, size, PROT_RW, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			 0);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = {
		.range = { address_of(map), size },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};

	*uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	MUST(map != MAP_FAILED && *uffd >= 0);
	MUST(!ioctl(*uffd, UFFDIO_API, &api) &&
	     !ioctl(*uffd, UFFDIO_REGISTER, &range));
	return map;
}

bool peer_fork(struct peer *peer)
{
	int ends[2];

	MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	peer->pid = fork();
	MUST(peer->pid >= 0);
	peer->channel = ends[!peer->pid];
	close(ends[!!peer->pid]);
	return !peer->pid;
}

void peer_send(struct peer *peer, const void *data, size_t size)
{
	MUST(send(peer->channel, data, size, MSG_NOSIGNAL) == (ssize_t)size);
}

void peer_receive(struct peer *peer, void *data, size_t size)
{
	MUST(recv(peer->channel, data, size, MSG_WAITALL) == (ssize_t)size);
}

void peer_post(struct peer *peer)
{
	peer_send(peer, "", 1);
}

void peer_wait(struct peer *peer)
{
	char byte;

	peer_receive(peer, &byte, 1);
}

void peer_linger(struct peer *peer)
{
	char byte;

	peer_post(peer);
	_exit(read(peer->channel, &byte, 1) < 0);
}

void peer_stop(struct peer *peer)
{
	int status;

	MUST(!kill(peer->pid, SIGSTOP));
	MUST(waitpid(peer->pid, &status, WUNTRACED) == peer->pid &&
	     WIFSTOPPED(status));
}

int peer_join(struct peer *peer)
{
	int status;

	MUST(waitpid(peer->pid, &status, 0) == peer->pid);
	close(peer->channel);
	return status;
}

void peer_kill(struct peer *peer)
{
	MUST(!kill(peer->pid, SIGKILL));
	MUST(peer_join(peer) == SIGKILL);
}

struct usage usage_now(void)
{
	int dev = open_device();
	struct hmem_shim_info info = info_of(dev);

	close(dev);
	return (struct usage){
		.clients = info.out_clients.used,
		.buffers = info.out_buffers.used,
		.grants = info.out_grants.used,
		.imports = info.out_imports.used,
		.events = info.out_events.used,
		.dmabufs = test_dmabuf_count(),
		.locked_pages = (long)(info.out_locked_bytes / PAGE),
		.module_refs = read_number("/sys/module/hmem_shim/refcnt"),
	};
}

static void print_usage(const char *when, const struct usage *u)
{
	fprintf(stderr,
		"# %s: %u clients, %u buffers, %u grants, %u imports, %u events, ",
		when, u->clients, u->buffers, u->grants, u->imports, u->events);
	fprintf(stderr,
		"%d dma-bufs, %ld locked pages, %ld module references\n",
		u->dmabufs, u->locked_pages, u->module_refs);
}

bool usage_returns_to(const struct usage *before)
{
	struct usage now;

	for (int tries = 0; tries < 1000; tries++) {
		now = usage_now();
		if (before->module_refs < 0)
			now.module_refs = before->module_refs;
		if (!memcmp(&now, before, sizeof(now)))
			return true;
		usleep(5000);
	}
	print_usage("before", before);
	print_usage("after", &now);
	return false;
}
