// SPDX-License-Identifier: MIT
/*
 * Times messages between two MPI ranks. Each argument is KIND:BYTES:WINDOW, and
 * gives one line: the argument, then the nanoseconds that one message takes.
 *
 * latency    half a blocking ping-pong
 * unchanged  WINDOW messages in flight, then a reply
 * fresh      the same, but the sender rewrites each and the receiver reads it
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUFFER_SIZE (64L << 20)
#define WINDOW_MAX 64
#define CACHE_LINE 64
#define SAMPLE_SECONDS 0.04

enum tag {
	TAG_DATA = 1,
	TAG_REPLY
};

struct workload {
	void (*turn)(const struct workload *work, char fill);
	int size;
	int window;
	int messages_per_turn;
	bool fresh;
};

static char *buffer;
static bool is_sender;

static _Noreturn void give_up(const char *cause)
{
	fprintf(stderr, "speed: %s\n", cause);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

/* The sender is rank 0, so the other rank's number equals is_sender. */
static void pass(bool ours, int size, enum tag tag)
{
	if (ours)
		MPI_Send(buffer, size, MPI_CHAR, is_sender, tag,
			 MPI_COMM_WORLD);
	else
		MPI_Recv(buffer, size, MPI_CHAR, is_sender, tag, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
}

static void ping_pong(const struct workload *work, char fill)
{
	(void)fill;
	pass(is_sender, work->size, TAG_DATA);
	pass(!is_sender, work->size, TAG_DATA);
}

static void read_window(const struct workload *work, char fill)
{
	const long total = (long)work->size * work->window;
	char differs = 0;

	for (long at = 0; at < total; at += CACHE_LINE)
		differs |= buffer[at] ^ fill;
	if (differs)
		give_up("a message arrived with the wrong bytes");
}

static void stream(const struct workload *work, char fill)
{
	MPI_Request requests[WINDOW_MAX];
	char *message = buffer;

	for (int i = 0; i < work->window; i++, message += work->size) {
		if (is_sender && work->fresh)
			memset(message, fill, work->size);
		if (is_sender)
			MPI_Isend(message, work->size, MPI_CHAR, 1, TAG_DATA,
				  MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Irecv(message, work->size, MPI_CHAR, 0, TAG_DATA,
				  MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(work->window, requests, MPI_STATUSES_IGNORE);
	if (!is_sender && work->fresh)
		read_window(work, fill);
	pass(!is_sender, 0, TAG_REPLY);
}

static struct workload parse(const char *text)
{
	struct workload work = { .turn = stream };
	char kind[16], rest;

	if (sscanf(text, "%15[a-z]:%9d:%2d%c", kind, &work.size, &work.window,
		   &rest) != 3 ||
	    work.size < 0 || work.window < 1 || work.window > WINDOW_MAX ||
	    work.size > BUFFER_SIZE / work.window)
		give_up("expected KIND:BYTES:WINDOW, with up to 64 messages and 64 MiB in flight");
	work.fresh = !strcmp(kind, "fresh");
	work.messages_per_turn = work.window;
	if (!strcmp(kind, "latency")) {
		work.turn = ping_pong;
		work.messages_per_turn = 2;
	} else if (!work.fresh && strcmp(kind, "unchanged")) {
		give_up("the kinds are latency, unchanged and fresh");
	}
	return work;
}

/* Both ranks get the sender's time. */
static double time_turns(const struct workload *work, long turns)
{
	double seconds = MPI_Wtime();

	for (long i = 0; i < turns; i++)
		work->turn(work, (char)i);
	seconds = MPI_Wtime() - seconds;
	MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	return seconds;
}

/* Finding the number of turns is also the warm-up. */
static double message_ns(const struct workload *work)
{
	long turns = 1;

	time_turns(work, turns);
	while (time_turns(work, turns) < SAMPLE_SECONDS / 2)
		turns *= 2;
	turns *= 2;
	return time_turns(work, turns) * 1e9 /
	       (double)(turns * work->messages_per_turn);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	is_sender = !rank;
	buffer = aligned_alloc(4096, BUFFER_SIZE);
	if (ranks != 2 || !buffer)
		give_up("this needs two ranks, with 64 MiB each");
	memset(buffer, 0, BUFFER_SIZE);

	for (int i = 1; i < argc; i++) {
		const struct workload work = parse(argv[i]);
		const double ns = message_ns(&work);

		if (is_sender)
			printf("%s %.2f\n", argv[i], ns);
	}
	free(buffer);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
