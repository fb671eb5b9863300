// SPDX-License-Identifier: GPL-2.0
/*
 * The handshake, on tcp and on the shm socket, as the client and as the
 * server. Without the secret, nothing that is said may connect.
 */
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memfd.h"
#include "common/process.h"
#include "fuzz/victim.h"
#include "path/shm/shm.h"

struct session {
	int sock;
	struct link link;
	struct handshake hs;
	/* On tcp, those of the first socket once the second is open; or -1. */
	int first_sock;
	struct handshake first_hs;
	/* What an honest peer would say next. */
	struct handshake_msg next;
};

static struct path_host host;
static struct unix_listener shm_listener;
static int tcp_listener, segment_fd, doorbell_fd;

static int admit_anyone(struct link *link, uint64_t id)
{
	(void)link;
	(void)id;
	return 0;
}

static struct sockaddr_in loopback(const uint8_t port[2])
{
	struct sockaddr_in name = { .sin_family = AF_INET,
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	memcpy(&name.sin_port, port, sizeof(name.sin_port));
	return name;
}

static struct unix_name shm_name(const struct address *address)
{
	return unix_name("shm", address->id, sizeof(address->id));
}

static void listen_on_both(void)
{
	struct sockaddr_in name = loopback(host.address.tcp_port);
	socklen_t len = sizeof(name);

	tcp_listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	REQUIRE(!bind(tcp_listener, (struct sockaddr *)&name, len));
	REQUIRE(!listen(tcp_listener, 8));
	REQUIRE(!getsockname(tcp_listener, (struct sockaddr *)&name, &len));
	memcpy(host.address.tcp_port, &name.sin_port, sizeof(name.sin_port));
	memcpy(host.address.ip, victim_address().ip, sizeof(host.address.ip));
	REQUIRE(!unix_listen(&shm_listener, &host.ctx->settings,
			     shm_name(&host.address)));
}

static void prepare(void)
{
	static const struct path_upcalls upcalls = { .admit = admit_anyone };

	fuzz_isolate();
	odd_files_open();
	host.ctx = fuzz_context();
	host.up = &upcalls;
	list_init(&host.unauthenticated);
	REQUIRE(!address_create(&host.address));
	victim_open(host.ctx, SHIM_PATH_SHM | SHIM_PATH_TCP);
	listen_on_both();
	segment_fd = memfd_new("segment", sizeof(struct shm_segment));
	doorbell_fd = memfd_new("doorbell", sizeof(struct shm_doorbell_page));
}

static bool on_shm(const struct session *session)
{
	return session->link.ops == &shm_path_ops;
}

static bool readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) == 1;
}

static void open_socket(struct session *session)
{
	const struct address address = victim_address();
	const struct sockaddr_in name = loopback(address.tcp_port);

	if (on_shm(session)) {
		session->sock = unix_connect(&host.ctx->settings,
					     shm_name(&address));
	} else {
		session->sock = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
		while (connect(session->sock, (struct sockaddr *)&name,
			       sizeof(name)))
			REQUIRE(errno == EINTR || errno == EALREADY);
	}
	REQUIRE(session->sock >= 0);
}

static void start_client(struct session *session)
{
	const struct address address = victim_address();

	open_socket(session);
	REQUIRE(!handshake_start_client(&session->hs, &session->link, &address,
					&session->next));
	victim_step();
}

static int listener_for(const struct session *session)
{
	return on_shm(session) ? shm_listener.fds[0] : tcp_listener;
}

static void accept_socket(struct session *session)
{
	session->sock = accept4(listener_for(session), NULL, NULL,
				SOCK_CLOEXEC);
	REQUIRE(session->sock >= 0);
	handshake_start_server(&session->hs, &session->link);
}

static void start_server(struct session *session)
{
	victim_connect();
	do {
		victim_step();
	} while (!readable(listener_for(session)));
	accept_socket(session);
}

/* On tcp, a handshake that has passed goes on with a second socket. */
static void add_second_socket(struct session *session, bool is_client)
{
	if (on_shm(session) || session->hs.expect || session->first_sock >= 0 ||
	    (!is_client && !readable(tcp_listener)))
		return;
	session->first_sock = session->sock;
	session->first_hs = session->hs;
	if (is_client) {
		open_socket(session);
		handshake_pair(&session->hs, &session->next);
		victim_step();
	} else {
		accept_socket(session);
	}
}

/* Takes the victim's message, if one has come, for an honest one. */
static void receive_next(struct session *session)
{
	struct handshake_msg got, reply;

	if (!session->hs.expect ||
	    recv(session->sock, &got, sizeof(got), MSG_DONTWAIT) !=
		    sizeof(got) ||
	    handshake_receive(&session->hs, &got, &reply))
		return;
	if (got.step == HANDSHAKE_RESPONSE)
		handshake_admit(&session->hs, 0, &reply);
	if (got.step == HANDSHAKE_PAIR)
		handshake_pairs_with(&session->hs, &session->first_hs, &reply);
	session->next = reply;
}

static void send_next(struct input *in, struct session *session,
		      bool knows_secret)
{
	union {
		char bytes[256];
		struct handshake_msg msg;
	} packet = {};
	size_t len = sizeof(packet.msg), first = 0;
	struct packet_fds fds = {};

	packet.msg = session->next;
	if (!knows_secret)
		take_bytes(in, packet.msg.proof, SECRET_SIZE);
	take_damage(in, &packet, len);
	if (take_chance(in, 8))
		len = take_byte(in);
	if (on_shm(session)) {
		if (session->next.step == HANDSHAKE_RESPONSE)
			fds.fds[fds.count++] = segment_fd;
		if (session->next.step >= HANDSHAKE_RESPONSE)
			fds.fds[fds.count++] = doorbell_fd;
		take_fd_damage(in, &fds);
	} else if (len && take_chance(in, 4)) {
		first = take_byte(in) % len;
		packet_send(session->sock, &packet, first, &fds);
		victim_step();
	}
	packet_send(session->sock, packet.bytes + first, len - first, &fds);
	victim_step();
}

static void reset_socket(int sock)
{
	const struct linger reset = { .l_onoff = 1 };

	setsockopt(sock, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	fd_close(sock);
}

static void hang_up(struct session *session)
{
	handshake_end(&session->hs);
	reset_socket(session->sock);
	reset_socket(session->first_sock);
	do {
		victim_step();
	} while (victim_connections() || victim_unauthenticated());
}

static void run(struct input *in)
{
	const int fds_at_rest = test_fd_count(0);
	static const char *const successes[2][2] = {
		{ "a tcp server is believed", "a tcp client is admitted" },
		{ "a shm server is believed", "a shm client is admitted" },
	};
	const uint8_t choice = take_byte(in);
	const bool shm = choice & 1, is_client = choice & 2;
	const bool knows_secret = !take_chance(in, 4);
	struct session session = {
		.link = { .ops = shm ? &shm_path_ops : &tcp_path_ops,
			  .host = &host },
		.first_sock = -1,
	};

	host.address.paths = session.link.ops->id;
	victim_begin(&host.address);
	if (is_client)
		start_client(&session);
	else
		start_server(&session);
	/* What follows the handshake is for the other targets. */
	for (int turn = 0; turn < 5 && !victim_connections(); turn++) {
		if (!is_client)
			add_second_socket(&session, is_client);
		receive_next(&session);
		if (is_client)
			add_second_socket(&session, is_client);
		send_next(in, &session, knows_secret);
	}
	if (victim_connections()) {
		REQUIRE(knows_secret);
		fuzz_reach(successes[shm][is_client]);
	}
	hang_up(&session);
	victim_end();

	/* The victim may have connected again. */
	while (readable(listener_for(&session)))
		close(accept(listener_for(&session), NULL, NULL));
	while (test_fd_count(0) > fds_at_rest)
		victim_step();
}

static const char *const goals[] = {
	"a tcp server is believed",
	"a tcp client is admitted",
	"a shm server is believed",
	"a shm client is admitted",
	NULL,
};

const struct target handshake_target = { "handshake", prepare, run, goals };
