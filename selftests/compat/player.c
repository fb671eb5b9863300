// SPDX-License-Identifier: GPL-2.0
#include "compat/player.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <shim/context.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/memfd.h"
#include "base/unix.h"
#include "common/process.h"
#include "net/hosts.h"

#define PATIENCE_MS 20000
#define PACKET_MAX 4096
/* Where an exporter's table names its lifeline. */
#define TABLE_INODE_AT 24

static struct {
	const struct script *script;
	enum turn_kind side;
	const char *invitation;
	int sock;
} self;

/* Fixes every secret and nonce, in whatever order the library asks for them. */
int __wrap_random_fill(void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)bytes)[i] = 0x40 * (self.side + 1) + len + i;
	return 0;
}

void script_invite(const char *invitation)
{
	char text[SHIM_HANDLE_TEXT_MAX] = "";

	snprintf(text, sizeof(text), "%s", invitation);
	test_send(self.sock, text, sizeof(text));
}

void script_done(void)
{
	test_notify(self.sock);
	test_await(self.sock);
}

static void run_side(int sock, void *arg)
{
	const struct shim_context_opts opts = { .struct_size = sizeof(opts),
						.routes = SHIM_ROUTE_SOCKET };
	struct shim_context *ctx;

	(void)arg;
	self.sock = sock;
	MUST(!shim_context_open(&opts, &ctx));
	self.script->sides[self.side](ctx, self.invitation);
	MUST(!shim_context_close(ctx));
}

static struct test_child start_side(const struct script *script,
				    enum turn_kind side, const char *invitation)
{
	self.script = script;
	self.side = side;
	self.invitation = invitation;
	return test_child_start(run_side, NULL);
}

static void end_side(struct test_child *child)
{
	test_notify(child->sock);
	MUST(!test_child_wait(child));
}

static void await_input(int fd)
{
	MUST(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, PATIENCE_MS) == 1);
}

/* In a new network, the listener's name is free. */
static void enter_new_network(const struct script *script)
{
	MUST(host_isolate());
	if (script->socket_type == SOCK_STREAM)
		host_run("ip link set lo up");
}

static int socket_for(const struct script *script, const struct tape *tape)
{
	const struct sockaddr *name = (void *)tape->turns[0].bytes;
	int sock = socket(name->sa_family, script->socket_type, 0);

	MUST(sock >= 0);
	return sock;
}

static int call_listener(const struct script *script, const struct tape *tape)
{
	int sock = socket_for(script, tape);

	MUST(!connect(sock, (void *)tape->turns[0].bytes, tape->turns[0].len));
	return sock;
}

static int answer_caller(const struct script *script, const struct tape *tape,
			 struct test_child *caller)
{
	int door, sock;

	enter_new_network(script);
	door = socket_for(script, tape);
	MUST(!bind(door, (void *)tape->turns[0].bytes, tape->turns[0].len));
	MUST(!listen(door, 1));
	*caller = start_side(script, TURN_CALLER, tape->invitation);
	await_input(door);
	sock = accept(door, NULL, NULL);
	MUST(sock >= 0);
	close(door);
	return sock;
}

static struct test_child start_listener(const struct script *script,
					char invitation[SHIM_HANDLE_TEXT_MAX])
{
	struct test_child listener;

	enter_new_network(script);
	listener = start_side(script, TURN_LISTENER, NULL);
	MUST(test_recv(listener.sock, invitation, SHIM_HANDLE_TEXT_MAX));
	return listener;
}

/* The listener has the only socket in its network. */
static void record_socket(const struct script *script, struct tape *tape)
{
	const struct sockaddr_in inet = {
		AF_INET, htons(SCRIPT_TCP_PORT), { htonl(INADDR_LOOPBACK) }, {}
	};
	struct sockaddr_un local = { .sun_family = AF_UNIX };
	FILE *sockets;

	if (script->socket_type == SOCK_STREAM) {
		tape_add(tape, TURN_SOCKET, &inet, sizeof(inet));
		return;
	}
	sockets = fopen("/proc/self/net/unix", "re");
	MUST(sockets &&
	     fscanf(sockets, "%*[^@]@%100s", local.sun_path + 1) == 1);
	fclose(sockets);
	tape_add(tape, TURN_SOCKET, &local,
		 offsetof(struct sockaddr_un, sun_path) + 1 +
			 strlen(local.sun_path + 1));
}

static enum turn_kind kind_of_file(int fd, size_t *len)
{
	struct stat status;

	MUST(!fstat(fd, &status));
	*len = status.st_size;
	return S_ISFIFO(status.st_mode) ? TURN_PIPE : TURN_MEMFD;
}

/* Returns false at the end of the connection. */
static bool relay(const struct script *script, struct tape *tape,
		  enum turn_kind side, int from, int to)
{
	struct turn *last = &tape->turns[tape->count - 1];
	const bool stream = script->socket_type == SOCK_STREAM;
	unsigned int fd_count = UNIX_FDS_MAX;
	uint8_t bytes[PACKET_MAX];
	int fds[UNIX_FDS_MAX];
	ssize_t len = unix_recv(from, bytes, sizeof(bytes), fds, &fd_count);

	if (len <= 0)
		return false;
	if (stream)
		test_send(to, bytes, len);
	else
		MUST(!unix_send(to, bytes, len, fds, fd_count));

	/* A packet of one byte is a bell, and whether that rings is chance. */
	if (stream && last->kind == side)
		turn_extend(last, bytes, len);
	else if (stream || len > 1)
		tape_add(tape, side, bytes, len);
	for (unsigned int i = 0; i < fd_count; i++) {
		size_t size;
		const enum turn_kind kind = kind_of_file(fds[i], &size);

		tape_add(tape, kind, NULL, size)->fd = fds[i];
	}
	return true;
}

void script_record(const struct script *script, struct tape *tape)
{
	struct test_child sides[2];
	struct pollfd fds[4];
	int socks[2];

	tape->count = 0;
	sides[TURN_LISTENER] = start_listener(script, tape->invitation);
	record_socket(script, tape);
	socks[TURN_LISTENER] = call_listener(script, tape);
	socks[TURN_CALLER] = answer_caller(script, tape, &sides[TURN_CALLER]);

	for (int side = 0; side < 2; side++) {
		fds[side] = (struct pollfd){ socks[side], POLLIN, 0 };
		fds[2 + side] = (struct pollfd){ sides[side].sock, POLLIN, 0 };
	}
	while (fds[2].fd >= 0 || fds[3].fd >= 0) {
		MUST(poll(fds, ARRAY_SIZE(fds), PATIENCE_MS) > 0);
		for (int side = 0; side < 2; side++) {
			if (fds[side].revents &&
			    !relay(script, tape, side, socks[side],
				   socks[!side]))
				fds[side].fd = -1;
			if (fds[2 + side].revents) {
				MUST(test_await(sides[side].sock));
				fds[2 + side].fd = -1;
			}
		}
	}

	for (struct turn *turn = tape->turns; turn < tape->turns + tape->count;
	     turn++) {
		if (turn->kind == TURN_MEMFD)
			MUST(pread(turn->fd, turn->bytes, turn->len, 0) ==
			     (ssize_t)turn->len);
		/* The table's descriptors, inode and thread differ each time. */
		if (turn->kind == TURN_PIPE)
			memset(turn[-1].bytes + 16, 0, 20);
	}
	end_side(&sides[TURN_CALLER]);
	end_side(&sides[TURN_LISTENER]);
}

static int make_memfd(const struct turn *turn)
{
	const int fd = memfd_new("saved", turn->len);

	MUST(pwrite(fd, turn->bytes, turn->len, 0) == (ssize_t)turn->len);
	return fd;
}

/* The only pipe is a lifeline. Its other end stays open, as if in an exporter. */
static int make_lifeline(int table_fd)
{
	struct stat status;
	uint64_t inode;
	int fds[2];

	MUST(!pipe2(fds, O_NONBLOCK) && !fstat(fds[0], &status));
	inode = status.st_ino;
	MUST(pwrite(table_fd, &inode, sizeof(inode), TABLE_INODE_AT) > 0);
	return fds[0];
}

static void say(int sock, const struct turn *turn, unsigned int fd_count)
{
	int fds[UNIX_FDS_MAX];

	if (!fd_count) {
		test_send(sock, turn->bytes, turn->len);
		return;
	}
	for (unsigned int i = 0; i < fd_count; i++)
		fds[i] = i && turn[1 + i].kind == TURN_PIPE ?
				 make_lifeline(fds[i - 1]) :
				 make_memfd(&turn[1 + i]);
	MUST(!unix_send(sock, turn->bytes, turn->len, fds, fd_count));
}

static void hear(int sock, const struct turn *turn, unsigned int fd_count)
{
	unsigned int fds_heard = 0;

	for (size_t at = 0; at < turn->len;) {
		unsigned int count = UNIX_FDS_MAX;
		uint8_t bytes[PACKET_MAX];
		int fds[UNIX_FDS_MAX];
		size_t size;
		ssize_t len;

		await_input(sock);
		len = unix_recv(sock, bytes,
				min_u64(sizeof(bytes), turn->len - at), fds,
				&count);
		MUST(len > 0);
		for (ssize_t i = 0; i < len; i++, at++) {
			if (bytes[i] != turn->bytes[at])
				printf("# byte %zu of a turn of %zu is %02x, not %02x\n",
				       at, turn->len, bytes[i],
				       turn->bytes[at]);
			MUST(bytes[i] == turn->bytes[at]);
		}
		for (unsigned int i = 0; i < count; i++) {
			const struct turn *file = &turn[++fds_heard];

			MUST(fds_heard <= fd_count);
			MUST(kind_of_file(fds[i], &size) == file->kind &&
			     size == file->len);
		}
	}
	MUST(fds_heard == fd_count);
}

void script_replay(const struct script *script, const struct tape *tape,
		   enum turn_kind live)
{
	char invitation[SHIM_HANDLE_TEXT_MAX];
	struct test_child child;
	int sock;

	if (live == TURN_LISTENER) {
		child = start_listener(script, invitation);
		MUST(strcmp(invitation, tape->invitation) == 0);
		sock = call_listener(script, tape);
	} else {
		sock = answer_caller(script, tape, &child);
	}

	for (size_t i = 1, next; i < tape->count; i = next) {
		for (next = i + 1; next < tape->count &&
				   tape->turns[next].kind > TURN_LISTENER;)
			next++;
		(tape->turns[i].kind == live ? hear : say)(sock,
							   &tape->turns[i],
							   next - i - 1);
	}
	MUST(test_await(child.sock));
	end_side(&child);
	close(sock);
}
