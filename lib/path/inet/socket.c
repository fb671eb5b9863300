// SPDX-License-Identifier: MIT
/* Making TCP sockets, and explaining their failures. */
#include "path/inet/inet.h"

#include <endian.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define PORT_ROUNDS 8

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
 * Accepted sockets inherit these. With SO_REUSEADDR, a port to listen on is not
 * held by connections that are closing, nor by one that the kernel gave it to.
 */
static int set_options(int sock, bool reuse)
{
	const int on = 1;

	if (setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    (reuse &&
	     setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))))
		return fail_errno("cannot set a TCP socket's options");
	return 0;
}

static int close_on_error(int sock, int err)
{
	if (err)
		fd_close(sock);
	return err ?: sock;
}

static int socket_new(const struct path_host *host,
		      const union socket_name *name, bool reuse)
{
	int sock = fd_new(
		socket(name->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));

	if (sock < 0)
		return fail_errno("cannot make a TCP socket");
	return close_on_error(sock, set_options(sock, reuse) ?:
					    inet_set_keepalive(sock, host));
}

/* Before Linux 5.7 this takes a privilege. Without it, the routes decide. */
static void pin(int sock, const struct inet_iface *iface)
{
	setsockopt(sock, SOL_SOCKET, SO_BINDTOIFINDEX, &iface->index,
		   sizeof(iface->index));
}

/* Returns a socket on @port, or on a free one if that is 0, and its @name. */
static int socket_bound(const struct path_host *host,
			const struct inet_iface *iface, const uint8_t port[2],
			union socket_name *name)
{
	char text[INET6_ADDRSTRLEN];
	socklen_t len = sizeof(*name);
	int sock, err = 0;

	*name = socket_name(iface->ip, iface->index, port);
	inet_ip_text(&iface->ip, text);
	sock = socket_new(host, name, !all_zero(port, 2));
	if (sock < 0)
		return sock;
	if (iface->pinned)
		pin(sock, iface);
	if (bind(sock, &name->any, len) || getsockname(sock, &name->any, &len))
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

/* Sets *@raced if another process bound the port at the same moment. */
static int listen_on(const struct path_host *host,
		     const struct inet_iface *iface, uint8_t port[2],
		     bool *raced)
{
	union socket_name name;
	const int sock = socket_bound(host, iface, port, &name);

	if (sock < 0)
		return sock;
	if (listen(sock, INT_MAX)) {
		*raced = true;
		return close_on_error(sock,
				      fail_errno("cannot listen on port %u",
						 ntohs(name.ipv4.sin_port)));
	}
	memcpy(port, &name.ipv4.sin_port, sizeof(name.ipv4.sin_port));
	return sock;
}

/*
 * Each endpoint starts at a random port, so that ranks seldom meet. Two that do
 * may both be refused, which leaves the port free for another round.
 */
static int listen_in_range(const struct path *path,
			   const struct inet_iface *iface, uint8_t port[2])
{
	struct path_host *host = path->host;
	const struct port_range range = host->ports;
	const unsigned int count = range.last - range.first + 1;
	const uint64_t start = address_id(&host->address) >> 8;
	char text[INET6_ADDRSTRLEN];
	int sock = -EADDRINUSE;
	bool raced = true;

	for (int round = 0; round < PORT_ROUNDS && raced; round++) {
		raced = false;
		for (unsigned int i = 0; i < count; i++) {
			const uint16_t number = range.first +
						(start + i) % count;

			/* That one is for tcp, which opens last. */
			if (number == host->port)
				continue;
			port[0] = number >> 8;
			port[1] = number & 0xff;
			sock = listen_on(host, iface, port, &raced);
			if (sock != -EADDRINUSE && sock != -EACCES)
				return sock;
		}
	}
	memset(port, 0, 2);
	if (!iface->further)
		host->address.out_of_ports |= path->ops->id;
	return fail(
		ENODEV,
		"no port from %u to %u is free on %s: %s; widen SHIM_TCP_PORTS, since each endpoint takes one, or two with RDMA",
		range.first, range.last, inet_ip_text(&iface->ip, text),
		error_name(-sock));
}

int inet_socket_listen(const struct path *path, struct inet_iface *iface,
		       uint8_t port[2])
{
	struct path_host *host = path->host;
	const bool any_port = all_zero(port, 2);
	int sock, err = inet_iface_find(host->iface, iface);
	bool raced;

	if (err)
		return err;
	sock = any_port && host->ports.first ?
		       listen_in_range(path, iface, port) :
		       listen_on(host, iface, port, &raced);
	if (sock < 0)
		return any_port && forbidden(host, sock) ? -ENODEV : sock;

	memcpy(host->address.ip, &iface->ip, sizeof(host->address.ip));
	note_network_namespace(&host->address);
	return sock;
}

int inet_socket_listen_again(const struct path *path,
			     const struct inet_iface *iface, uint8_t port[2])
{
	bool raced;
	const int sock = listen_on(path->host, iface, port, &raced);

	if (sock != -EADDRINUSE)
		return sock;
	memset(port, 0, 2);
	return path->host->ports.first ?
		       listen_in_range(path, iface, port) :
		       listen_on(path->host, iface, port, &raced);
}

static const char *connect_remedy(int error, const struct in6_addr *ip)
{
	if (error == ETIMEDOUT)
		return "a firewall drops the port, or the host is down; open the peer's SHIM_TCP_PORTS, and check its SHIM_TCP_IFACE";
	if (error == EHOSTUNREACH)
		return "the host is down, or a firewall rejects the port; check the route, and the peer's SHIM_TCP_IFACE";
	if (error != ECONNREFUSED)
		return "check the route, and the peer's SHIM_TCP_IFACE";
	/* Without /proc, another container's loopback looks like ours. */
	if (inet_is_loopback(ip))
		return "the peer has exited, or is in another container and needs SHIM_TCP_IFACE";
	return "the peer has exited, or a firewall is in the way";
}

int inet_connect_failure(int error, const struct address *address,
			 const uint8_t port[2])
{
	const struct in6_addr ip = ip_of(address);
	char text[INET6_ADDRSTRLEN];

	return fail(error == ECONNRESET || error == EINTR ? EAGAIN : error,
		    "cannot connect to %s port %u: %s; %s",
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

/* Returns a positive errno, or 0. The port is left for connect() to choose. */
static int leave_by(int sock, const struct inet_iface *iface)
{
	const union socket_name name = socket_name(iface->ip, iface->index,
						   (uint8_t[2]){});
	const int on = 1;

	pin(sock, iface);
	setsockopt(sock, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
	return bind(sock, &name.any, sizeof(name)) ? errno : 0;
}

int inet_connect(const struct path_host *host, const struct inet_iface *iface,
		 const struct address *theirs, const uint8_t port[2],
		 int *error)
{
	const struct in6_addr ip = ip_of(theirs);
	const union socket_name name = socket_name(ip, iface->index, port);
	int sock;

	if (IN6_IS_ADDR_UNSPECIFIED(&ip) || all_zero(port, 2) ||
	    (IN6_IS_ADDR_V4MAPPED(&ip) && !name.ipv4.sin_addr.s_addr))
		return fail(EINVAL, "the address has no IP address or no port");
	if (inet_is_loopback(&ip) &&
	    !may_share_loopback(&host->address, theirs))
		return fail(
			EHOSTUNREACH,
			"the peer listens only on the loopback of another host or container; set SHIM_TCP_IFACE there");

	sock = socket_new(host, &name, true);
	if (sock < 0)
		return sock;
	*error = iface->pinned ? leave_by(sock, iface) : 0;
	*error = *error ?: start_connecting(sock, &name);
	/* So says a blackhole route. */
	if (*error == EINVAL && !IN6_IS_ADDR_LINKLOCAL(&ip))
		*error = ENETUNREACH;
	return sock;
}

/* By TCP's simultaneous open, a socket can connect to its own address. */
int inet_connect_self(const struct path_host *host,
		      const struct inet_iface *iface)
{
	const uint8_t any_port[2] = {};
	union socket_name name;
	int sock = socket_bound(host, iface, any_port, &name);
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
	return error ? inet_connect_failure(error, address, port) : 0;
}

static struct in6_addr ip_named(const union socket_name *name)
{
	if (name->any.sa_family == AF_INET)
		return inet_map_ipv4(&name->ipv4.sin_addr);
	return name->ipv6.sin6_addr;
}

void inet_client_of(int sock, struct address *address, uint8_t port[2])
{
	union socket_name name = {};
	socklen_t len = sizeof(name);
	struct in6_addr ip;

	getpeername(sock, &name.any, &len);
	ip = ip_named(&name);
	memcpy(port, &name.ipv4.sin_port, sizeof(name.ipv4.sin_port));
	memcpy(address->ip, &ip, sizeof(address->ip));
}

struct in6_addr inet_local_ip(int sock)
{
	union socket_name name = { .ipv6 = {} };
	socklen_t len = sizeof(name);

	getsockname(sock, &name.any, &len);
	return ip_named(&name);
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
	case EHOSTDOWN:
	case ENETDOWN:
	case EACCES:
		return fail(
			ETIMEDOUT,
			"the peer's host is down, the link is cut, or a firewall drops the connection");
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
