/* SPDX-License-Identifier: MIT */
/*
 * Showing an exporter's death to importers that make no system call.
 *
 * A thread that lives as long as the context holds a word of the table as a
 * robust futex. When the thread ends, as at exit, kill or exec, the kernel marks
 * the word.
 */
#ifndef SHIM_SHARE_ROBUST_FUTEX_H
#define SHIM_SHARE_ROBUST_FUTEX_H

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel reads it as the thread ends, so it must outlive the thread. */
struct sentinel {
	struct robust_list_head head;
	struct robust_list entry;
};

/*
 * Only for a thread of the library's own: this replaces libc's list of the
 * robust mutexes that it holds. If it fails, the word stays 0.
 */
static inline void sentinel_post(struct sentinel *sentinel,
				 _Atomic uint32_t *word)
{
	const long thread = syscall(SYS_gettid);

	if (thread < 0)
		return;
	sentinel->entry.next = &sentinel->head.list;
	sentinel->head = (struct robust_list_head){
		.list.next = &sentinel->entry,
		.futex_offset =
			(long)((uintptr_t)word - (uintptr_t)&sentinel->entry),
	};
	if (!syscall(SYS_set_robust_list, &sentinel->head,
		     sizeof(sentinel->head)))
		*word = thread;
}

static inline bool sentinel_is_posted(const _Atomic uint32_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed);
}

static inline bool sentinel_has_fallen(const _Atomic uint32_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed) &
	       FUTEX_OWNER_DIED;
}

#endif
