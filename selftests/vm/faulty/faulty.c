// SPDX-License-Identifier: GPL-2.0
/*
 * Commits the fault that its parameter names, to prove that tools/vm/run
 * notices. Only for throwaway guests.
 */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>
#include <linux/string.h>

static char *fault = "";
module_param(fault, charp, 0);

static DEFINE_MUTEX(first_lock);
static DEFINE_MUTEX(second_lock);

/* Hides each fault from the compiler. */
static char *pointer;

static void lock_both(struct mutex *outer, struct mutex *inner)
{
	mutex_lock(outer);
	mutex_lock(inner);
	mutex_unlock(inner);
	mutex_unlock(outer);
}

static int __init faulty_init(void)
{
	int i;

	if (!strcmp(fault, "warning")) {
		WARN_ON(1);
	} else if (!strcmp(fault, "oops")) {
		WRITE_ONCE(pointer, NULL);
		WRITE_ONCE(*READ_ONCE(pointer), 1);
	} else if (!strcmp(fault, "use-after-free")) {
		WRITE_ONCE(pointer, kzalloc(64, GFP_KERNEL));
		kfree(READ_ONCE(pointer));
		WRITE_ONCE(*READ_ONCE(pointer), 1);
	} else if (!strcmp(fault, "lock-order")) {
		lock_both(&first_lock, &second_lock);
		lock_both(&second_lock, &first_lock);
	} else if (!strcmp(fault, "leak")) {
		/* Several, as a stale word on some stack may point at one. */
		for (i = 0; i < 16; i++)
			WRITE_ONCE(pointer, kzalloc(200, GFP_KERNEL));
	} else if (!strcmp(fault, "hold-module")) {
		return PTR_ERR_OR_ZERO(filp_open("/dev/hmem_shim", O_RDWR, 0));
	} else {
		return -EINVAL;
	}
	return 0;
}
module_init(faulty_init);

MODULE_DESCRIPTION("Deliberate faults for testing the guest runner");
MODULE_LICENSE("GPL");
