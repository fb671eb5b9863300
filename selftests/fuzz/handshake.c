// SPDX-License-Identifier: GPL-2.0
/*
 * The handshake, on tcp and on the shm socket, as the caller and as the
 * listener. Without the secret, nothing that is said may connect.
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

struct talk {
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

static bool on_shm(const struct talk *talk)
{
	return talk->link.ops == &shm_path_ops;
}

static bool readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) == 1;
}

static void open_socket(struct talk *talk)
{
	const struct address address = victim_address();
	const struct sockaddr_in name = loopback(address.tcp_port);

	if (on_shm(talk)) {
		talk->sock = unix_connect(&host.ctx->settings,
					  shm_name(&address));
	} else {
		talk->sock = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
		while (connect(talk->sock, (struct sockaddr *)&name,
			       sizeof(name)))
			REQUIRE(errno == EINTR || errno == EALREADY);
	}
	REQUIRE(talk->sock >= 0);
}

static void call(struct talk *talk)
{
	const struct address address = victim_address();

	open_socket(talk);
	REQUIRE(!handshake_start_client(&talk->hs, &talk->link, &address,
					&talk->next));
	victim_step();
}

static int listener_for(const struct talk *talk)
{
	return on_shm(talk) ? shm_listener.fds[0] : tcp_listener;
}

static void accept_socket(struct talk *talk)
{
	talk->sock = accept4(listener_for(talk), NULL, NULL, SOCK_CLOEXEC);
	REQUIRE(talk->sock >= 0);
	handshake_start_server(&talk->hs, &talk->link);
}

static void be_called(struct talk *talk)
{
	victim_call();
	do {
		victim_step();
	} while (!readable(listener_for(talk)));
	accept_socket(talk);
}

/* On tcp, a handshake that has passed goes on with a second socket. */
static void add_second_socket(struct talk *talk, bool calls)
{
	if (on_shm(talk) || talk->hs.expect || talk->first_sock >= 0 ||
	    (!calls && !readable(tcp_listener)))
		return;
	talk->first_sock = talk->sock;
	talk->first_hs = talk->hs;
	if (calls) {
		open_socket(talk);
		handshake_pair(&talk->hs, &talk->next);
		victim_step();
	} else {
		accept_socket(talk);
	}
}

/* Takes the victim's greeting, if one has come, for an honest one. */
static void hear(struct talk *talk)
{
	struct handshake_msg heard, reply;

	if (!talk->hs.expect ||
	    recv(talk->sock, &heard, sizeof(heard), MSG_DONTWAIT) !=
		    sizeof(heard) ||
	    handshake_receive(&talk->hs, &heard, &reply))
		return;
	if (heard.step == HANDSHAKE_RESPONSE)
		handshake_admit(&talk->hs, 0, &reply);
	if (heard.step == HANDSHAKE_PAIR)
		handshake_pairs_with(&talk->hs, &talk->first_hs, &reply);
	talk->next = reply;
}

static void say(struct input *in, struct talk *talk, bool knows_secret)
{
	union {
		char bytes[256];
		struct handshake_msg msg;
	} packet = {};
	size_t len = sizeof(packet.msg), first = 0;
	struct packet_fds fds = {};

	packet.msg = talk->next;
	if (!knows_secret)
		take_bytes(in, packet.msg.proof, SECRET_SIZE);
	take_damage(in, &packet, len);
	if (take_chance(in, 8))
		len = take_byte(in);
	if (on_shm(talk)) {
		if (talk->next.step == HANDSHAKE_RESPONSE)
			fds.fds[fds.count++] = segment_fd;
		if (talk->next.step >= HANDSHAKE_RESPONSE)
			fds.fds[fds.count++] = doorbell_fd;
		take_fd_damage(in, &fds);
	} else if (len && take_chance(in, 4)) {
		first = take_byte(in) % len;
		packet_send(talk->sock, &packet, first, &fds);
		victim_step();
	}
	packet_send(talk->sock, packet.bytes + first, len - first, &fds);
	victim_step();
}

static void reset_socket(int sock)
{
	const struct linger reset = { .l_onoff = 1 };

	setsockopt(sock, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	fd_close(sock);
}

static void hang_up(struct talk *talk)
{
	handshake_end(&talk->hs);
	reset_socket(talk->sock);
	reset_socket(talk->first_sock);
	do {
		victim_step();
	} while (victim_connections() || victim_unauthenticated());
}

static void run(struct input *in)
{
	const int fds_at_rest = test_fd_count(0);
	static const char *const successes[2][2] = {
		{ "a tcp listener is believed", "a tcp caller is admitted" },
		{ "a shm listener is believed", "a shm caller is admitted" },
	};
	const uint8_t choice = take_byte(in);
	const bool shm = choice & 1, calls = choice & 2;
	const bool knows_secret = !take_chance(in, 4);
	struct talk talk = {
		.link = { .ops = shm ? &shm_path_ops : &tcp_path_ops,
			  .host = &host },
		.first_sock = -1,
	};

	host.address.paths = talk.link.ops->id;
	victim_begin(&host.address);
	if (calls)
		call(&talk);
	else
		be_called(&talk);
	/* What follows the handshake is for the other targets. */
	for (int turn = 0; turn < 5 && !victim_connections(); turn++) {
		if (!calls)
			add_second_socket(&talk, calls);
		hear(&talk);
		if (calls)
			add_second_socket(&talk, calls);
		say(in, &talk, knows_secret);
	}
	if (victim_connections()) {
		REQUIRE(knows_secret);
		fuzz_reach(successes[shm][calls]);
	}
	hang_up(&talk);
	victim_end();

	/* The victim may have called again. */
	while (readable(listener_for(&talk)))
		close(accept(listener_for(&talk), NULL, NULL));
	while (test_fd_count(0) > fds_at_rest)
		victim_step();
}

static const char *const goals[] = {
	"a tcp listener is believed",
	"a tcp caller is admitted",
	"a shm listener is believed",
	"a shm caller is admitted",
	NULL,
};

const struct target handshake_target = { "handshake", prepare, run, goals };
