/* SPDX-License-Identifier: MIT */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

/* Runs "shimctl bench". @argv starts with "bench". Returns the exit status. */
int bench_main(int argc, char **argv);

#endif
