// SPDX-License-Identifier: MIT
/* Making TCP sockets, and noticing that a host is gone. */
#include "path/inet/inet.h"

#include <endian.h>
#include <linux/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define KEEPALIVE_IDLE_S 2

union socket_name {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

static struct in6_addr ip_of(const struct address *address)
{
	struct in6_addr ip;

	memcpy(&ip, address->ip, sizeof(ip));
	return ip;
}

static union socket_name socket_name(struct in6_addr ip, unsigned int index,
				     const uint8_t port[2])
{
	union socket_name name;

	memset(&name, 0, sizeof(name));
	if (IN6_IS_ADDR_V4MAPPED(&ip)) {
		name.ipv4.sin_family = AF_INET;
		name.ipv4.sin_addr.s_addr = ip.s6_addr32[3];
	} else {
		name.ipv6.sin6_family = AF_INET6;
		name.ipv6.sin6_addr = ip;
		name.ipv6.sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&ip) ? index :
								       0;
	}
	/* Both families keep the port in the same place. */
	memcpy(&name.ipv4.sin_port, port, sizeof(name.ipv4.sin_port));
	return name;
}

/*
 * Accepted sockets inherit these. TCP_USER_TIMEOUT is not among them, since it
 * also ends a connection to a healthy peer that is just not reading.
 */
static int set_options(int sock)
{
	static const struct {
		int level, name, value;
	} options[] = {
		{ IPPROTO_TCP, TCP_NODELAY, 1 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S },
		{ IPPROTO_TCP, TCP_KEEPINTVL, 1 },
		{ IPPROTO_TCP, TCP_KEEPCNT, INET_SILENCE_S - KEEPALIVE_IDLE_S },
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (setsockopt(sock, options[i].level, options[i].name,
			       &options[i].value, sizeof(int)))
			return fail_errno("cannot set a TCP socket's options");
	return 0;
}

static int close_on_error(int sock, int err)
{
	if (err)
		fd_close(sock);
	return err ?: sock;
}

static int socket_new(const union socket_name *name)
{
	int sock = fd_new(
		socket(name->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));

	if (sock < 0)
		return fail_errno("cannot make a TCP socket");
	return close_on_error(sock, set_options(sock));
}

/* Returns a socket on @port, or on a free one if that is 0, and its @name. */
static int socket_bound(const struct inet_iface *iface, const uint8_t port[2],
			union socket_name *name)
{
	/* A restarted job finds its port held by connections that are closing. */
	const int reuse = !all_zero(port, 2);
	char text[INET6_ADDRSTRLEN];
	socklen_t len = sizeof(*name);
	int sock, err = 0;

	*name = socket_name(iface->ip, iface->index, port);
	inet_ip_text(&iface->ip, text);
	sock = socket_new(name);
	if (sock < 0)
		return sock;
	if (setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) ||
	    bind(sock, &name->any, len) || getsockname(sock, &name->any, &len))
		err = fail_errno("cannot bind to %s port %u", text,
				 port[0] << 8 | port[1]);
	return close_on_error(sock, err);
}

/* Leaves zeros where /proc is hidden. */
static void note_network_namespace(struct address *address)
{
	struct stat status;
	uint32_t inode;

	if (stat("/proc/thread-self/ns/net", &status))
		return;
	inode = htole32(status.st_ino);
	memcpy(address->network, &inode, sizeof(inode));
}

/* A sandbox may go without TCP, and without loopback if nobody asked for it. */
static bool forbidden(const struct path_host *host, int err)
{
	return err == -EPERM || err == -EACCES || err == -EAFNOSUPPORT ||
	       err == -ENOSYS || (err == -EADDRNOTAVAIL && !*host->iface);
}

int inet_socket_listen(struct path_host *host, struct inet_iface *iface,
		       uint8_t port[2])
{
	union socket_name name;
	int sock, err = inet_iface_find(host->iface, iface);

	if (err)
		return err;
	sock = socket_bound(iface, port, &name);
	if (sock >= 0 && listen(sock, INT_MAX))
		sock = close_on_error(sock, fail_errno("cannot listen"));
	if (sock < 0)
		return all_zero(port, 2) && forbidden(host, sock) ? -ENODEV :
								    sock;

	memcpy(port, &name.ipv4.sin_port, sizeof(name.ipv4.sin_port));
	memcpy(host->address.ip, &iface->ip, sizeof(host->address.ip));
	note_network_namespace(&host->address);
	return sock;
}

static const char *connect_remedy(int error, const struct in6_addr *ip)
{
	if (error != ECONNREFUSED)
		return "check the route, and the peer's SHIM_TCP_IFACE";
	/* Without /proc, another container's loopback looks like ours. */
	if (inet_is_loopback(ip))
		return "the peer has exited, or is in another container and needs SHIM_TCP_IFACE";
	return "the peer has exited, or a firewall is in the way";
}

static int explain_connect(int error, const struct address *address,
			   const uint8_t port[2])
{
	const struct in6_addr ip = ip_of(address);
	char text[INET6_ADDRSTRLEN];

	/*
	 * Retry until the endpoint's own connect timeout, whatever the kernel's
	 * is.
	 */
	if (error == ETIMEDOUT || error == ECONNRESET || error == EINTR)
		error = EAGAIN;
	return fail(error, "cannot connect to %s port %u: %s; %s",
		    inet_ip_text(&ip, text), port[0] << 8 | port[1],
		    error_name(error), connect_remedy(error, &ip));
}

static bool may_share_loopback(const struct address *ours,
			       const struct address *theirs)
{
	const size_t size = sizeof(ours->network);

	return address_may_be_local(ours, theirs) &&
	       (!memcmp(ours->network, theirs->network, size) ||
		all_zero(ours->network, size) ||
		all_zero(theirs->network, size));
}

/* Returns a positive errno, or 0. */
static int start_connecting(int sock, const union socket_name *name)
{
	if (connect(sock, &name->any, sizeof(*name)) && errno != EINPROGRESS)
		return errno;
	return 0;
}

int inet_connect(const struct address *ours, const struct inet_iface *iface,
		 const struct address *theirs, const uint8_t port[2])
{
	const struct in6_addr ip = ip_of(theirs);
	const union socket_name name = socket_name(ip, iface->index, port);
	int sock, error;

	if (IN6_IS_ADDR_UNSPECIFIED(&ip) || all_zero(port, 2) ||
	    (IN6_IS_ADDR_V4MAPPED(&ip) && !name.ipv4.sin_addr.s_addr))
		return fail(EINVAL, "the address has no IP address or no port");
	if (inet_is_loopback(&ip) && !may_share_loopback(ours, theirs))
		return fail(
			EHOSTUNREACH,
			"the peer listens only on the loopback of another host or container; set SHIM_TCP_IFACE there");

	sock = socket_new(&name);
	if (sock < 0)
		return sock;
	error = start_connecting(sock, &name);
	return close_on_error(sock,
			      error ? explain_connect(error, theirs, port) : 0);
}

/* By TCP's simultaneous open, a socket can connect to its own address. */
int inet_connect_self(const struct inet_iface *iface)
{
	const uint8_t any_port[2] = {};
	union socket_name name;
	int sock = socket_bound(iface, any_port, &name);
	int err = 0;

	if (sock < 0)
		return sock;
	if (start_connecting(sock, &name))
		err = fail_errno("cannot connect the endpoint to itself");
	return close_on_error(sock, err);
}

int inet_connect_result(int sock, const struct address *address,
			const uint8_t port[2])
{
	socklen_t len = sizeof(int);
	int error;

	if (getsockopt(sock, SOL_SOCKET, SO_ERROR, &error, &len))
		error = errno;
	return error ? explain_connect(error, address, port) : 0;
}

int inet_lost(int error)
{
	switch (error) {
	case 0:
	case EPIPE:
	case ECONNRESET:
		return fail(ECONNRESET,
			    "the peer has exited or closed its endpoint");
	/* A timeout takes the name of the last ICMP error, if there was one. */
	case ETIMEDOUT:
	case EHOSTUNREACH:
	case ENETUNREACH:
		return fail(
			ETIMEDOUT,
			"the peer's host was silent for %d s: it is down, or the link is cut",
			INET_SILENCE_S);
	default:
		return fail(error, "the connection failed: %s",
			    error_name(error));
	}
}

int inet_send(int sock, const void *record, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t len = send(sock, (const char *)record + done,
				   size - done, MSG_NOSIGNAL);

		if (len >= 0)
			done += len;
		else if (errno != EINTR)
			return inet_lost(errno);
	}
	return 0;
}

int inet_receive(int sock, void *record, size_t size, size_t *have)
{
	ssize_t len = recv(sock, (char *)record + *have, size - *have, 0);

	if (len < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (len <= 0)
		return inet_lost(len ? errno : 0);
	*have = (*have + len) % size;
	return !*have;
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
int inet_check_liveness(int sock, struct inet_liveness *liveness, uint64_t now)
{
	struct tcp_info info = {};
	socklen_t len = sizeof(info);

	/* Without the count, only the kernel's own timeouts are left. */
	if (getsockopt(sock, IPPROTO_TCP, TCP_INFO, &info, &len) ||
	    !info.tcpi_segs_in ||
	    (!info.tcpi_unacked && !info.tcpi_notsent_bytes)) {
		liveness->last_segment_at = 0;
		return 0;
	}
	if (has_unread_bytes(sock)) {
		liveness->last_segment_at = 0;
		return 1;
	}
	if (!liveness->last_segment_at ||
	    liveness->segments != info.tcpi_segs_in) {
		liveness->segments = info.tcpi_segs_in;
		liveness->last_segment_at = now;
	}
	if (now - liveness->last_segment_at >= INET_SILENCE_S * NS_PER_S)
		return inet_lost(ETIMEDOUT);
	return 1;
}
