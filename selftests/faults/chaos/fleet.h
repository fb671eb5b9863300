/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The supervisor's hold on its workers and their two hosts. The first host has
 * a SHIM_RUNTIME_DIR, and the second none. A check that fails ends the process.
 */
#ifndef SELFTESTS_FAULTS_CHAOS_FLEET_H
#define SELFTESTS_FAULTS_CHAOS_FLEET_H

#include <sys/types.h>

#include "faults/chaos/board.h"

#define FLEET_TIMEOUT_S 500

struct fleet {
	struct board *board;
	uint64_t random;
	pid_t pids[SEATS_MAX];
	unsigned int lives[SEATS_MAX];
	unsigned int started;
	bool closing;
	unsigned int kills, quits, stops, cuts;
	/* A socket in the first host, to reach its end of the link. */
	int wire_socket;
	/* Negative where they cannot be counted. */
	int dmabufs_at_start;
	/* Why a kind of memory that was asked for is not used; or empty. */
	char left_out[SHIM_MEM_ROCR + 1][SHIM_ERROR_TEXT_MAX];
	char runtime_dir[PATH_MAX];
};

/*
 * Returns false if this process may not make namespaces. The workers have only
 * host memory until the next two add the kinds that can be had.
 */
bool fleet_open(struct fleet *fleet, unsigned int seats, uint64_t seed);
void fleet_add_dmabufs(struct fleet *fleet);
void fleet_add_gpus(struct fleet *fleet);

/* From SEED in the environment, or else 1. */
uint64_t fleet_test_seed(void);

/* Has every worker finish and close, and checks that nothing is left. */
void fleet_close(struct fleet *fleet);

void fleet_start(struct fleet *fleet, unsigned int seat);
/* Returns once the process is reaped. */
void fleet_kill(struct fleet *fleet, unsigned int seat);
void fleet_set_link(struct fleet *fleet, bool up);

/* Sleeps, checks on the workers, and replaces those that quit when told to. */
void fleet_watch(struct fleet *fleet, unsigned int microseconds);

/* Waits until each worker has written to each, and read it back. */
void fleet_await_contact(struct fleet *fleet);

unsigned int fleet_count_sockets(const struct fleet *fleet);
void fleet_print_totals(const struct fleet *fleet);

struct storm {
	/* It lasts until both are reached. */
	unsigned int milliseconds, kills;
	/* The mean time between blows. */
	unsigned int pause_ms;
	/* Whether some cuts outlast TCP's deadline. */
	bool long_cuts;
};

/* Starts the workers, and kills, stops and parts them. The first is not killed. */
void storm_run(struct fleet *fleet, const struct storm *storm);

#endif
