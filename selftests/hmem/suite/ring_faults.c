// SPDX-License-Identifier: GPL-2.0
/*
 * A message through the ring, with a fault after each number of steps. A victim
 * process makes progress only when it is told to, so every point is reached.
 */
#include <signal.h>
#include <sys/wait.h>

#include "hmem/suite/device.h"

/* Two slots of the first ring. */
#define TWO_SLOTS (8 * MIB + 4 * KIB)
#define RUNNING (-1)

enum fault {
	KILL,
	/* The victim is stopped meanwhile. */
	CANCEL,
	DISCONNECT,
};

struct trial {
	enum fault fault;
	bool victim_sends;
	uint32_t flags;
	size_t len;
};

enum command {
	STEP,
	/* Runs the message to its end, or cancels a receive that never matched. */
	FINISH,
};

static const struct trial trials[] = {
	{ KILL, false, 0, RINGED },
	{ KILL, true, 0, RINGED },
	/* Here the send completes before its bytes are copied out. */
	{ KILL, true, SHIM_ENDPOINT_KEEP_MATCHED, RINGED },
	{ CANCEL, false, 0, TWO_SLOTS },
	{ CANCEL, true, 0, RINGED },
	{ DISCONNECT, false, 0, RINGED },
};

static char *buffer, *later;
static size_t len;
static int result;

static void note(struct shim_completion done, bool sends)
{
	CHECK(done.user_data == buffer && result == RUNNING);
	result = done.error;
	if (sends)
		stamp(buffer, len, 100);
	else if (!result)
		CHECK(is_stamped(buffer, len, 1));
}

static void step(bool sends)
{
	struct shim_completion done;

	if (shim_poll(ep, &done, 1) == 1)
		note(done, sends);
}

static void begin(const struct trial *trial, bool sends)
{
	char hello = 0;

	len = trial->len;
	buffer = alloc(len);
	later = alloc(RINGED);
	result = RUNNING;
	talk_open(trial->flags);
	if (sends) {
		stamp(buffer, len, 1);
		fill(later, RINGED, 2);
		send_all(&hello, 1);
		meet();
		OK(shim_tsend(ep, partner, buffer, len, 1, buffer));
	} else {
		recv_all(&hello, 1);
		OK(shim_trecv(ep, partner, buffer, len, 1, 0, buffer));
		meet();
	}
}

static void end(void)
{
	OK(shim_endpoint_close(ep));
	OK(shim_mem_free(ctx, buffer));
	OK(shim_mem_free(ctx, later));
}

static void post_later(bool sends)
{
	if (sends)
		post_send(later, RINGED);
	else
		OK(shim_recv(ep, partner, later, RINGED, later));
}

/* The next message must find the connection, and the ring, in order. */
static void await_later(bool sends)
{
	struct shim_completion done;

	while ((done = await()).user_data != later)
		note(done, sends);
	OK(done.error);
	CHECK(holds(later, RINGED, 2));
}

static void be_victim(const struct trial *trial)
{
	const bool sends = trial->victim_sends;
	const pid_t pid = getpid();
	enum command command;

	OK(shim_context_open(NULL, &ctx));
	begin(trial, sends);
	/* Killed any earlier, it would leave something unread for its parent. */
	tell(&pid, sizeof(pid), -1);
	for (hear(&command, sizeof(command)); command == STEP;
	     hear(&command, sizeof(command))) {
		step(sends);
		tell(&result, sizeof(result), -1);
	}
	if (trial->fault == CANCEL) {
		post_later(sends);
		await_later(sends);
		/* Nobody will match it now. */
		if (result == RUNNING)
			shim_cancel(ep, buffer);
	}
	if (result == RUNNING)
		note(await(), sends);
	tell(&result, sizeof(result), -1);
	meet();
	end();
	OK(shim_context_close(ctx));
	EQUAL(0, gpu->objects);
	_exit(0);
}

/* A driver does not survive a fork, so this process starts none. */
static void faults_at_every_step_peer(void)
{
	size_t index;

	for (hear(&index, sizeof(index)); index < ARRAY_SIZE(trials);
	     hear(&index, sizeof(index))) {
		const pid_t pid = fork();
		int status;

		if (!pid)
			be_victim(&trials[index]);
		EQUAL(pid, waitpid(pid, &status, 0));
		EQUAL(trials[index].fault == KILL ? SIGKILL : 0, status);
		tell(&status, sizeof(status), -1);
	}
}

static int command_victim(enum command command)
{
	int theirs;

	tell(&command, sizeof(command), -1);
	hear(&theirs, sizeof(theirs));
	return theirs;
}

/* Its own end completes with no help. Gives the victim's result. */
static int give_up(const struct trial *trial, pid_t victim)
{
	const enum command finish = FINISH;
	const bool sends = !trial->victim_sends;
	int theirs;

	OK(kill(victim, SIGSTOP));
	if (trial->fault == DISCONNECT)
		OK(shim_peer_remove(ep, partner));
	else
		shim_cancel(ep, buffer);
	if (result == RUNNING)
		note(await(), sends);
	EQUAL(0, gpu->copies_in_flight);
	if (trial->fault == CANCEL)
		post_later(sends);
	OK(kill(victim, SIGCONT));

	tell(&finish, sizeof(finish), -1);
	if (trial->fault == CANCEL)
		await_later(sends);
	hear(&theirs, sizeof(theirs));
	meet();
	return theirs;
}

/* Returns whether the fault came before both ends were done. */
static bool run_trial(size_t index, int steps)
{
	const struct trial *trial = &trials[index];
	const bool sends = !trial->victim_sends;
	int theirs = RUNNING, status, sent, received;
	bool in_time;
	pid_t victim;

	tell(&index, sizeof(index), -1);
	begin(trial, sends);
	hear(&victim, sizeof(victim));
	for (int i = 0; i < steps; i++) {
		if (i % 2)
			step(sends);
		else
			theirs = command_victim(STEP);
	}
	in_time = result == RUNNING || theirs == RUNNING;

	if (trial->fault == KILL)
		OK(kill(victim, SIGKILL));
	else
		theirs = give_up(trial, victim);
	hear(&status, sizeof(status));
	if (result == RUNNING)
		note(await(), sends);
	EQUAL(0, gpu->copies_in_flight);

	sent = sends ? result : theirs;
	received = sends ? theirs : result;
	CHECK(sent || !received || received == RUNNING);
	CHECK(sent != ECANCELED || received);
	if (!in_time && trial->fault != DISCONNECT)
		CHECK(moved_by(SHIM_PROTOCOL_DEVICE) >= len);
	end();
	EQUAL(0, gpu->memory_in_use);
	return in_time;
}

static void faults_at_every_step(void)
{
	size_t index;

	for (index = 0; index < ARRAY_SIZE(trials); index++) {
		int steps = 0;

		while (run_trial(index, steps))
			steps++;
		CHECK(steps > 6);
	}
	tell(&index, sizeof(index), -1);
}

const struct test_case ring_fault_cases[] = {
	PAIR(faults_at_every_step, FAKE | ONCE),
	{ 0 },
};
