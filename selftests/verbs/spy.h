/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Stands between the library and the real libibverbs, to count its calls and to
 * break them. The test is linked with --wrap=dlsym.
 */
#ifndef SELFTESTS_VERBS_SPY_H
#define SELFTESTS_VERBS_SPY_H

#include <stdbool.h>

/* For this process. */
struct spy {
	/* Now. Objects are all that libibverbs made and has yet to free. */
	long objects;
	long regions;
	/* Totals. */
	long registrations;
	long dmabuf_registrations;
	long queue_pairs;
	long binds;
	long writes;
	/* Calls that post RDMA reads, and the reads in them. */
	long read_chains;
	long reads;
	/* Registrations that asked for on-demand paging. */
	long on_demand;

	/* The Nth call from now that makes or connects something fails. */
	long fail_call;
	/* The Nth data write from now goes to a wrong key. */
	long spoil_write;
	/* So does the Nth read, which must not be the first in its chain. */
	long spoil_read;
	/* Bits to flip in the immediate data of the next KiB or more of frames. */
	unsigned int spoil_immediate;
	/* The process stops itself just before it posts the next data write. */
	bool stop_before_write;
	/* Unless 0, RDMA reads go to this remote key and address instead. */
	unsigned int guessed_key;
	unsigned long long guessed_addr;
	/* Those of the last registration that peers may read. */
	unsigned int readable_key;
	unsigned long long readable_addr;
	/* Queue pairs are connected to ones that do not exist. */
	bool misroute;
	bool hide_windows;
	/* The device claims to have windows, but makes none. */
	bool refuse_windows;
	/* Takes invalidation out: windows and remote keys all stay valid. */
	bool keep_keys;
	/*
	 * ibv_reg_dmabuf_mr() works for a fake GPU's memory. Otherwise it is the
	 * device's own.
	 */
	bool emulate_dmabuf;
	/* Called once, before the next queue pair is destroyed. */
	void (*before_destroy_qp)(void);
	/*
	 * As on a NIC that was removed: work is taken and never completed, and
	 * what needs the kernel gives EIO.
	 */
	bool unplugged;
};

extern struct spy spy;

#endif
