/* SPDX-License-Identifier: GPL-2.0 */
/* The module by raw ioctl, and child processes to use it from. */
#ifndef SELFTESTS_KERNEL_RAW_H
#define SELFTESTS_KERNEL_RAW_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <hmem_shim.h>

#include "common/dmabuf.h"

#define PAGE ((size_t)getpagesize())
#define RO HMEM_SHIM_READ
#define RW (HMEM_SHIM_READ | HMEM_SHIM_WRITE)
#define ENFORCED HMEM_SHIM_EXPORT_ENFORCED
#define PROT_RW (PROT_READ | PROT_WRITE)

/* Users that own nothing on a real machine. */
#define ALICE 61001
#define BOB 61002
#define CAROL 61003

/* clang-format off */
#define COMMAND_OF(cmd) _Generic((cmd),					\
	struct hmem_shim_info * : HMEM_SHIM_INFO,			\
	struct hmem_shim_export * : HMEM_SHIM_EXPORT,			\
	struct hmem_shim_import * : HMEM_SHIM_IMPORT,			\
	struct hmem_shim_adopt * : HMEM_SHIM_ADOPT,			\
	struct hmem_shim_release * : HMEM_SHIM_RELEASE,			\
	struct hmem_shim_batch * : HMEM_SHIM_BATCH,			\
	struct hmem_shim_revoke * : HMEM_SHIM_REVOKE,			\
	struct hmem_shim_grant_state * : HMEM_SHIM_GRANT_STATE,		\
	struct hmem_shim_revalidate * : HMEM_SHIM_REVALIDATE,		\
	struct hmem_shim_get_fd * : HMEM_SHIM_GET_FD,			\
	struct hmem_shim_copy * : HMEM_SHIM_COPY,			\
	struct hmem_shim_get_fence * : HMEM_SHIM_GET_FENCE,		\
	struct hmem_shim_add_fence * : HMEM_SHIM_ADD_FENCE,		\
	struct hmem_shim_pin_dmabuf * : HMEM_SHIM_PIN_DMABUF,		\
	struct hmem_shim_list * : HMEM_SHIM_LIST,			\
	struct hmem_shim_shutdown * : HMEM_SHIM_SHUTDOWN)
/* clang-format on */

/* These give 0 or a negative errno. TRY() throws the outputs away. */
int raw_call(int dev, unsigned int command, void *cmd);
#define CALL(dev, cmd) raw_call(dev, COMMAND_OF(cmd), cmd)
#define REQUEST(name, ...)                                                   \
	((struct hmem_shim_##name){ .size = sizeof(struct hmem_shim_##name), \
				    __VA_ARGS__ })
#define TRY(dev, name, ...) CALL(dev, &REQUEST(name, __VA_ARGS__))

/* For set-up steps and child processes: says what failed, and exits. */
#define MUST(condition) must(condition, #condition, __FILE__, __LINE__)
void must(bool holds, const char *text, const char *file, int line);

static inline __u64 address_of(const void *pointer)
{
	return (uintptr_t)pointer;
}

/* Those below that return no error exit on failure. */
int open_device(void);
struct hmem_shim_info info_of(int dev);
struct hmem_shim_grant_state state_of(int dev, __u64 id);
struct hmem_shim_export export_fd(int dev, int fd, __u32 flags, __u32 rights);
struct hmem_shim_export export_memory(int dev, void *start, size_t length,
				      __u32 flags, __u32 rights);
struct hmem_shim_import import_request(const struct hmem_shim_export *grant,
				       __u32 flags);
int try_import(int dev, const struct hmem_shim_export *grant, __u32 flags);
struct hmem_shim_import import_grant(int dev,
				     const struct hmem_shim_export *grant,
				     __u32 flags);
/* Imports and maps the whole range, and keeps no fd. */
void *map_grant(int dev, const struct hmem_shim_export *grant, int prot);
int copy_range(int dev, __u64 id, __u32 flags, __u64 offset, void *memory,
	       size_t length);
/* Waits for the next event. */
struct hmem_shim_event next_event(int dev);
/* Returns how many entries of the buffer (of any, for 0) the caller can see. */
int list_buffer(int dev, __u64 buffer_id, struct hmem_shim_entry *entries,
		int capacity);

int make_memfd(size_t size);
int make_dmabuf(size_t size);
void *map_fd(int fd, size_t size, int prot);
/* Anonymous memory, filled with @byte. */
void *make_memory(size_t size, int byte);
bool all_bytes(const void *memory, size_t size, int byte);
/* These return false if the access raised SIGBUS. */
bool try_load(const void *address, char *value);
bool try_store(void *address, char value);
bool is_readable(int fd, int timeout_ms);
int count_fds(void);
void set_limit(int resource, size_t limit);
void become(uid_t uid);
/* Both return a negative errno on failure. */
int read_text(const char *path, char *text, size_t size);
int write_text(const char *path, const char *text);
/* Sets a module parameter, and returns its old value. */
unsigned int set_parameter(const char *name, unsigned int value);
/* Memory that stalls whoever touches it, until @uffd is closed. */
void *make_stalling_memory(size_t size, int *uffd);

/* A child process with a channel to its parent. It exits if the parent does. */
struct peer {
	pid_t pid;
	int channel;
};

/* Returns true in the child. */
bool peer_fork(struct peer *peer);
void peer_send(struct peer *peer, const void *data, size_t size);
void peer_receive(struct peer *peer, void *data, size_t size);
void peer_post(struct peer *peer);
void peer_wait(struct peer *peer);
/* In the child: posts, then waits to be killed. */
void peer_linger(struct peer *peer) __attribute__((noreturn));
void peer_stop(struct peer *peer);
/* Returns the wait status, which is 0 for a child that succeeded. */
int peer_join(struct peer *peer);
void peer_kill(struct peer *peer);

/* What is in use, by the caller's user and in the kernel as a whole. */
struct usage {
	unsigned int clients, buffers, grants, imports, events;
	int dmabufs;
	long locked_pages;
	/* Negative in an expectation that allows any number. */
	long module_refs;
};

struct usage usage_now(void);
/* Waits for deferred frees, and says what is left if they do not come. */
bool usage_returns_to(const struct usage *before);

#endif
