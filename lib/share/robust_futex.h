/* SPDX-License-Identifier: MIT */
/*
 * Lets importers see an exporter's death without a system call.
 *
 * A thread that lives as long as the context holds a word of the table as a
 * robust futex. When the thread ends, as at exit, kill or exec, the kernel sets
 * FUTEX_OWNER_DIED in the word.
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
struct robust_futex {
	struct robust_list_head head;
	struct robust_list entry;
};

/*
 * Only for a thread of the library's own: this replaces libc's list of the
 * robust mutexes that it holds. If it fails, the word stays 0.
 */
static inline void robust_futex_hold(struct robust_futex *robust_futex,
				     _Atomic uint32_t *word)
{
	const long thread = syscall(SYS_gettid);

	if (thread < 0)
		return;
	robust_futex->entry.next = &robust_futex->head.list;
	robust_futex->head = (struct robust_list_head){
		.list.next = &robust_futex->entry,
		.futex_offset = (long)((uintptr_t)word -
				       (uintptr_t)&robust_futex->entry),
	};
	if (!syscall(SYS_set_robust_list, &robust_futex->head,
		     sizeof(robust_futex->head)))
		*word = thread;
}

static inline bool robust_futex_has_owner(const _Atomic uint32_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed);
}

static inline bool robust_futex_owner_died(const _Atomic uint32_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed) &
	       FUTEX_OWNER_DIED;
}

#endif
