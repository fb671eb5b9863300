// SPDX-License-Identifier: MIT
#include "path/shortage.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/fork.h"
#include "path/handshake.h"

/* Long enough for silent connections to be dropped first. */
#define PATIENCE_NS (3 * NS_PER_S)
#define REFUSAL_BATCH 64

bool shortage_lasts(struct shortage *shortage, int err)
{
	uint64_t now;

	if (!handshake_is_shortage(-err))
		return false;
	now = clock_ns();
	shortage->since = shortage->since ?: now;
	return now - shortage->since >= PATIENCE_NS;
}

void shortage_refuse_clients(struct path_host *host, int listen_fd, int err,
			     void (*hang_up)(int sock))
{
	const struct handshake_msg refusal = handshake_refusal(err);

	loop_drop_spare(&host->loop);
	for (int i = 0; i < REFUSAL_BATCH; i++) {
		int sock = fd_new(accept4(listen_fd, NULL, NULL,
					  SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (sock < 0)
			break;
		/* A caller that misses it calls again. */
		send(sock, &refusal, sizeof(refusal), MSG_NOSIGNAL);
		hang_up(sock);
	}
	loop_take_spare(&host->loop);
}
