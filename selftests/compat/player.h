/* SPDX-License-Identifier: GPL-2.0 */
/* Recording a conversation, and playing one side of it to today's library. */
#ifndef SELFTESTS_COMPAT_PLAYER_H
#define SELFTESTS_COMPAT_PLAYER_H

#include "compat/tape.h"

#define SCRIPT_TCP_PORT 4711

/**
 * struct script - what the two processes do; a mistake ends them
 * @name: of its tape
 * @socket_type: SOCK_STREAM on SCRIPT_TCP_PORT, or SOCK_SEQPACKET
 * @sides: by enum turn_kind. The listener calls script_invite() and the caller
 *	gets that text. Each calls script_done() before it closes anything.
 */
struct script {
	const char *name;
	int socket_type;
	void (*sides[2])(struct shim_context *ctx, const char *invitation);
};

extern const struct script tcp_script, shm_script, socket_route_script;

void script_invite(const char *invitation);
void script_done(void);

/* Both need a network namespace of their own, and move on to further ones. */
void script_record(const struct script *script, struct tape *tape);
/* Runs the side @live, which must say exactly what it said on the tape. */
void script_replay(const struct script *script, const struct tape *tape,
		   enum turn_kind live);

#endif
