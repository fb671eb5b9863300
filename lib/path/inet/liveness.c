// SPDX-License-Identifier: MIT
/*
 * Noticing that a host is gone, and riding out an outage that is shorter.
 *
 * TCP_USER_TIMEOUT is of no use here, since it also ends a connection to a
 * healthy peer that is just not reading.
 */
#include <linux/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/sysfile.h"
#include "path/inet/inet.h"

/* Since Linux 6.15. An older kernel refuses it, and backs off as usual. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif
#define RTO_MAX_LEAST_MS 1000
#define RTO_MAX_USUAL_MS 120000
/* The retransmissions that pass before their pauses reach the maximum. */
#define EARLY_RETRIES 5

/* Linux takes 127 at most. */
#define KEEPALIVE_PROBES_MAX 120
/* Past this timeout, an idle connection is probed every 2 s and not every 1 s. */
#define SHORT_TIMEOUT_S 20

static int timeout_s(const struct path_host *host)
{
	return (int)(align_up(host->peer_timeout_ns, NS_PER_S) / NS_PER_S);
}

static int keepalive_idle_s(const struct path_host *host)
{
	return timeout_s(host) > SHORT_TIMEOUT_S ? 2 : 1;
}

/* The probes span the whole timeout, so one follows any shorter outage. */
int inet_set_keepalive(int sock, const struct path_host *host)
{
	const int interval = (timeout_s(host) - 1) / KEEPALIVE_PROBES_MAX + 1;
	const struct {
		int level, name, value;
	} options[] = {
		{ IPPROTO_TCP, TCP_KEEPIDLE, keepalive_idle_s(host) },
		{ IPPROTO_TCP, TCP_KEEPINTVL, interval },
		{ IPPROTO_TCP, TCP_KEEPCNT,
		  (timeout_s(host) - 1) / interval + 2 },
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (setsockopt(sock, options[i].level, options[i].name,
			       &options[i].value, sizeof(int)))
			return fail_errno("cannot set a TCP socket's options");
	return 0;
}

static void set_rto_max(int sock, int ms)
{
	setsockopt(sock, IPPROTO_TCP, TCP_RTO_MAX_MS, &ms, sizeof(ms));
}

/*
 * The kernel doubles its pauses, so a transfer would resume up to twice as late
 * as the outage ends. It also counts its tries, which must outlast the timeout.
 */
static void hurry(int sock, struct inet_liveness *liveness,
		  const struct path_host *host)
{
	char text[16];
	long tries;

	if (liveness->hurried)
		return;
	liveness->hurried = true;
	sysfile_read("/proc/sys/net/ipv4/tcp_retries2", text, sizeof(text));
	tries = strtol(text, NULL, 10) - EARLY_RETRIES;
	if (tries > 0)
		set_rto_max(sock,
			    (int)min_u64(max_u64(host->peer_timeout_ns /
							 NS_PER_MS / tries,
						 RTO_MAX_LEAST_MS),
					 RTO_MAX_USUAL_MS));
}

void inet_stop_hurrying(int sock, struct inet_liveness *liveness)
{
	if (liveness->hurried)
		set_rto_max(sock, RTO_MAX_USUAL_MS);
	liveness->hurried = false;
}

static bool has_unread_bytes(int sock)
{
	int count = 0;

	return !ioctl(sock, FIONREAD, &count) && count;
}

/*
 * A live host is never silent for long, whatever its process does: it
 * acknowledges our bytes or, if its window is shut, sends its own keepalives.
 * Only our own shut window can hold those up, behind bytes that it has for us.
 */
int inet_check_liveness(struct link *link, int sock,
			struct inet_liveness *liveness, uint64_t now)
{
	const uint64_t limit = link->host->peer_timeout_ns +
			       (keepalive_idle_s(link->host) + 1) * NS_PER_S;
	struct tcp_info info = {};
	socklen_t len = sizeof(info);

	/* If this fails, only the kernel's own timeouts are left. */
	getsockopt(sock, IPPROTO_TCP, TCP_INFO, &info, &len);
	/* Without a route, the kernel probes as if the window were shut. */
	link->stalled = info.tcpi_unacked ?
				info.tcpi_retransmits :
				info.tcpi_probes &&
					info.tcpi_snd_wnd >= info.tcpi_snd_mss;
	if (link->stalled && info.tcpi_snd_wnd)
		hurry(sock, liveness, link->host);
	else
		inet_stop_hurrying(sock, liveness);

	if (!info.tcpi_segs_in ||
	    (!info.tcpi_unacked && !info.tcpi_notsent_bytes)) {
		liveness->last_segment_at = 0;
		return 0;
	}
	if (!liveness->last_segment_at ||
	    liveness->segments != info.tcpi_segs_in || has_unread_bytes(sock)) {
		liveness->segments = info.tcpi_segs_in;
		liveness->last_segment_at = now;
	}
	/* The peer's keepalives may be further apart than our timeout. */
	if (now - liveness->last_segment_at >= limit &&
	    (info.tcpi_retransmits || info.tcpi_probes > 1))
		return inet_lost(ETIMEDOUT);
	return 1;
}
