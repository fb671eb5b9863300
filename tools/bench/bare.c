// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "loops.h"

/* Far longer than any wait, unless the other process needs our CPU. */
#define SPINS_PER_YIELD (1 << 20)

struct signals {
	_Atomic uint64_t *ours;
	_Atomic uint64_t *theirs;
};

/* Both lines are at 0 on return. */
static struct signals next_signals(struct pair *pair)
{
	struct line *lines =
		&pair->lines[(size_t)2 * (pair->next_line++ % LINE_PAIRS)];

	/* The lines of the loop after this one, which nobody reads by now. */
	pair->lines[2 * (pair->next_line % LINE_PAIRS) + pair->is_parent].value =
		0;
	return (struct signals){ &lines[pair->is_parent].value,
				 &lines[!pair->is_parent].value };
}

static inline void raise_to(struct signals signals, uint64_t value)
{
	atomic_store_explicit(signals.ours, value, memory_order_release);
}

static inline void await(struct signals signals, uint64_t value)
{
	for (unsigned int spins = 1;
	     atomic_load_explicit(signals.theirs, memory_order_acquire) < value;
	     spins++)
		if (!(spins % SPINS_PER_YIELD))
			sched_yield();
}

const char *bare_hop(struct pair *pair, const struct workload *work,
		     uint64_t turns)
{
	const struct signals signals = next_signals(pair);

	(void)work;
	for (uint64_t turn = 1; turn <= turns; turn++) {
		if (pair->is_parent)
			raise_to(signals, turn);
		await(signals, turn);
		if (!pair->is_parent)
			raise_to(signals, turn);
	}
	return NULL;
}

/* Returns 0 or an errno. */
typedef int fetch_fn(struct pair *pair, size_t offset, size_t len);

/* The library's fresh stream, with a flag for each message and each turn. */
static const char *bare_stream(struct pair *pair, const struct workload *work,
			       uint64_t turns, char *source, fetch_fn *fetch)
{
	const struct signals signals = next_signals(pair);
	uint64_t messages = 0;
	int error = 0;

	for (uint64_t turn = 1; turn <= turns; turn++) {
		for (unsigned int i = 0; i < work->window; i++) {
			if (pair->is_parent) {
				await(signals, ++messages);
				error = fetch(pair, i * work->size, work->size);
				continue;
			}
			memset(source + i * work->size, fresh_byte(turn, i),
			       work->size);
			raise_to(signals, ++messages);
		}
		if (!pair->is_parent) {
			await(signals, turn);
			continue;
		}
		if (!error)
			check_window(pair->private, work, turn);
		raise_to(signals, turn);
	}
	return error ? strerror(error) : NULL;
}

static int fetch_by_kernel(struct pair *pair, size_t offset, size_t len)
{
	const struct iovec local = { pair->private + offset, len };
	const struct iovec remote = { pair->remote + offset, len };

	return process_vm_readv(pair->other, &local, 1, &remote, 1, 0) < 0 ?
		       errno :
		       0;
}

static int fetch_from_mapping(struct pair *pair, size_t offset, size_t len)
{
	memcpy(pair->private + offset, pair->mapped + offset, len);
	return 0;
}

const char *bare_readv(struct pair *pair, const struct workload *work,
		       uint64_t turns)
{
	return bare_stream(pair, work, turns, pair->private, fetch_by_kernel);
}

const char *bare_mapped_copy(struct pair *pair, const struct workload *work,
			     uint64_t turns)
{
	return bare_stream(pair, work, turns, pair->mapped, fetch_from_mapping);
}

const char *bare_import(struct pair *pair, const struct workload *work,
			uint64_t turns)
{
	const char *failure = NULL;
	int pidfd;

	if (!pair->is_parent)
		return NULL;
	pidfd = (int)syscall(SYS_pidfd_open, pair->other, 0);
	if (pidfd < 0)
		return strerror(errno);

	while (turns-- && !failure) {
		int fd = (int)syscall(SYS_pidfd_getfd, pidfd, pair->remote_fd,
				      0);
		void *ptr = fd < 0 ? MAP_FAILED :
				     mmap(NULL, work->size, PROT_READ,
					  MAP_SHARED, fd, 0);

		if (ptr == MAP_FAILED)
			failure = strerror(errno);
		else
			munmap(ptr, work->size);
		if (fd >= 0)
			close(fd);
	}
	close(pidfd);
	return failure;
}
