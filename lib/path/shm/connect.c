// SPDX-License-Identifier: MIT
/*
 * A link's life. The caller makes the segment and sends it, with its knock,
 * beside its RESPONSE. The listener's knock comes with the VERDICT.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/memfd.h"
#include "path/shm/shm.h"

#define CALLER 0
#define LISTENER 1
/* Most callers per event, so that a flood stalls nobody. */
#define ACCEPT_BATCH 64

static void socket_ready(struct watch *watch, uint32_t events);

static struct unix_name socket_name(const struct address *address)
{
	return unix_name("shm", address->id, sizeof(address->id));
}

/* Takes over @sock, which is -1 for a link to ourselves. */
static int link_new(struct shm_path *path, int sock, struct shm_link **out)
{
	struct shm_link *link = calloc(1, sizeof(*link));
	int err = 0;

	if (!link) {
		unix_close(sock);
		return fail_no_memory();
	}
	link->link = (struct link){
		.ops = &shm_path_ops,
		.host = path->path.host,
		.message_max = LINK_FRAME_MIN,
		.piece_max = SHM_PIECE_MAX,
	};
	link->path = path;
	link->socket = (struct watch){ .fd = sock, .ready = socket_ready };
	list_init(&link->active);
	list_init(&link->trimmable);

	if (sock >= 0)
		err = loop_add(&link->link.host->loop, &link->socket,
			       EPOLLIN | EPOLLRDHUP);
	if (err)
		shm_disconnect(&link->link);
	else
		*out = link;
	return err;
}

void shm_disconnect(struct link *base)
{
	struct shm_link *link = shm_link_of(base);

	if (link->path->new_loopback == link)
		link->path->new_loopback = NULL;
	handshake_end(&link->handshake);
	shm_flag_drop(link);
	list_del(&link->active);
	list_del(&link->trimmable);
	loop_remove(&base->host->loop, &link->socket);
	unix_close(link->socket.fd);
	if (link->segment)
		munmap(link->segment, sizeof(*link->segment));
	if (link->their_knock)
		munmap(link->their_knock, sizeof(*link->their_knock));
	free(link);
}

void shm_link_fail(struct shm_link *link, int err)
{
	if (link->link.user)
		link->link.host->up->lost(&link->link, err);
	else
		shm_disconnect(&link->link);
}

static int map_segment(struct shm_link *link, int fd, int our_side,
		       int their_side)
{
	int err = memfd_map(fd, sizeof(*link->segment), PROT_READ | PROT_WRITE,
			    (void **)&link->segment);

	if (!err)
		shm_ring_attach(link, our_side, their_side);
	return err;
}

/* Returns the new segment's descriptor. */
static int make_segment(struct shm_link *link, int their_side)
{
	int fd = memfd_new("hmem-shim-rings", sizeof(*link->segment));
	int err = fd < 0 ? fd : map_segment(link, fd, CALLER, their_side);

	if (err)
		fd_close(fd);
	return err ?: fd;
}

static int map_knock(struct shm_link *link, int fd)
{
	return memfd_map(fd, sizeof(*link->their_knock), PROT_READ | PROT_WRITE,
			 (void **)&link->their_knock);
}

static int greet(struct shm_link *link, const struct greeting *greeting,
		 const int *fds, unsigned int fd_count)
{
	return unix_send(link->socket.fd, greeting, sizeof(*greeting), fds,
			 fd_count);
}

static int respond(struct shm_link *link, const struct greeting *response)
{
	const int fds[] = { make_segment(link, LISTENER),
			    link->path->knock_fd };
	int err = fds[0] < 0 ? fds[0] : greet(link, response, fds, 2);

	fd_close(fds[0]);
	return err;
}

/* Takes the greeting that was peeked at, with up to @count descriptors. */
static int take_greeting(struct shm_link *link, int *fds, unsigned int count)
{
	struct greeting greeting;
	ssize_t len = unix_recv(link->socket.fd, &greeting, sizeof(greeting),
				fds, &count);

	return len < 0 ? (int)len : 0;
}

/* A descriptor that did not come is -1, which no mapping accepts. */
static int admit(struct shm_link *link)
{
	int fds[] = { -1, -1 };
	int err = take_greeting(link, fds, ARRAY_SIZE(fds));
	struct greeting verdict;

	/* Without a verdict, the caller calls again. */
	if (err && !shortage_lasts(&link->path->for_memory, err))
		return err;
	if (!err) {
		link->path->for_memory.since = 0;
		err = map_segment(link, fds[0], LISTENER, CALLER) ?:
			      map_knock(link, fds[1]);
	}
	fd_close(fds[0]);
	fd_close(fds[1]);

	err = handshake_admit(&link->handshake, err, &verdict);
	if (!err)
		return greet(link, &verdict, &link->path->knock_fd, 1);
	greet(link, &verdict, NULL, 0);
	return err;
}

/* The listener may have sent already, so do without its knock if need be. */
static int take_verdict(struct shm_link *link)
{
	int fd = -1;
	int err = take_greeting(link, &fd, 1);

	if (err)
		return err == -EPROTO ? err : unix_skip(link->socket.fd);
	map_knock(link, fd);
	fd_close(fd);
	return 0;
}

static int on_greeting(struct shm_link *link, const struct greeting *greeting)
{
	struct greeting reply;
	int err = handshake_receive(&link->handshake, greeting, &reply);

	if (err) {
		if (reply.step)
			greet(link, &reply, NULL, 0);
		return err;
	}
	switch (greeting->step) {
	case GREETING_HELLO:
		return take_greeting(link, NULL, 0) ?:
			       greet(link, &reply, NULL, 0);
	case GREETING_CHALLENGE:
		return take_greeting(link, NULL, 0) ?: respond(link, &reply);
	case GREETING_RESPONSE:
		return admit(link);
	default:
		return take_verdict(link);
	}
}

static int continue_handshake(struct shm_link *link)
{
	struct greeting greeting = {};
	ssize_t len = unix_peek(link->socket.fd, &greeting, sizeof(greeting));
	int err;

	if (len == -EAGAIN)
		return 0;
	err = len < 0 ? (int)len : on_greeting(link, &greeting);

	/* Another call tells a busy listener from one that is gone. */
	if (err == -ECONNRESET || err == -ETOOMANYREFS)
		return -EAGAIN;
	if (!err && !link->handshake.expect) {
		shm_activate(link);
		link->link.host->up->connected(&link->link);
	}
	return err;
}

static int answer_bell(struct shm_link *link, uint32_t events)
{
	ssize_t len = -ECONNRESET;
	char stroke;

	/* One stroke per arming is the rule; any more raise another event. */
	if (!(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
		len = unix_recv(link->socket.fd, &stroke, 1, NULL, NULL);
	if (len == -ECONNRESET)
		return shm_ring_drain(link) ?:
					      fail(ECONNRESET,
						   "the peer has exited or closed its endpoint");
	if (len == -EPROTO)
		return -EPROTO;
	shm_activate(link);
	return 0;
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct shm_link *link = container_of(watch, struct shm_link, socket);
	struct path_host *host = link->link.host;
	int err = link->handshake.expect ? continue_handshake(link) :
					   answer_bell(link, events);

	if (err)
		shm_link_fail(link, err);
	/* A caller whose files found no room will call again. */
	if (err == -EMFILE)
		handshake_drop_slow_strangers(host);
}

static int connect_to_self(struct shm_link *link)
{
	int fd = make_segment(link, CALLER);

	if (fd < 0)
		return fd;
	fd_close(fd);
	shm_activate(link);
	link->path->new_loopback = link;
	return 0;
}

static int say_hello(struct shm_link *link, const struct address *address)
{
	struct greeting hello;
	int err =
		handshake_call(&link->handshake, &link->link, address, &hello) ?:
			greet(link, &hello, NULL, 0);

	return err == -ECONNRESET ? -EAGAIN : err;
}

int shm_connect(struct path *path, const struct address *address,
		struct link **out)
{
	const struct path_host *host = path->host;
	const bool to_self = address_id(address) == address_id(&host->address);
	struct shm_link *link;
	int sock = -1, err;

	if (!to_self) {
		sock = unix_connect(&host->ctx->settings, socket_name(address));
		/* Some containers make up a boot id, so it only explains. */
		if (sock == -ECONNREFUSED &&
		    !address_may_be_local(&host->address, address))
			return fail(
				EHOSTUNREACH,
				"the peer is on another host, or in a container that shares no SHIM_RUNTIME_DIR with this process");
		if (sock < 0)
			return sock;
	}
	err = link_new(shm_path_of(path), sock, &link);
	if (err)
		return err;

	err = to_self ? connect_to_self(link) : say_hello(link, address);
	if (err)
		shm_disconnect(&link->link);
	else
		*out = &link->link;
	return err;
}

static void door_ready(struct watch *watch, uint32_t events)
{
	struct shm_path *path =
		container_of(watch, struct shm_door, watch)->path;

	(void)events;
	for (int i = 0; i < ACCEPT_BATCH; i++) {
		int sock = unix_accept(watch->fd);
		struct shm_link *link;

		if (sock >= 0 || sock == -EAGAIN)
			path->for_sockets.since = 0;
		if (sock == -EAGAIN)
			return;
		if (sock == -EMFILE &&
		    handshake_drop_slow_strangers(path->path.host))
			continue;
		if (shortage_lasts(&path->for_sockets, sock))
			shortage_refuse_callers(path->path.host, watch->fd,
						sock, unix_close);
		if (sock < 0 || link_new(path, sock, &link)) {
			log_line(&path->path.host->ctx->settings, LOG_WARN,
				 "shm: %s", shim_last_error());
			break;
		}
		handshake_listen(&link->handshake, &link->link);
		/* Its HELLO is likely there, and shields it from those behind. */
		socket_ready(&link->socket, EPOLLIN);
	}
	path->accept_again = true;
}

void shm_accept_all(struct shm_path *path)
{
	path->accept_again = false;
	for (size_t i = 0; i < ARRAY_SIZE(path->doors); i++)
		if (path->doors[i].watch.fd >= 0)
			door_ready(&path->doors[i].watch, EPOLLIN);
}

int shm_listen(struct shm_path *path)
{
	struct path_host *host = path->path.host;
	int err = unix_listen(&path->listener, &host->ctx->settings,
			      socket_name(&host->address));

	for (size_t i = 0; i < ARRAY_SIZE(path->doors); i++) {
		struct shm_door *door = &path->doors[i];

		door->path = path;
		door->watch.fd = path->listener.fds[i];
		door->watch.ready = door_ready;
		/* Edge-triggered: with no descriptor to spare, it would spin. */
		if (!err && door->watch.fd >= 0)
			err = loop_add(&host->loop, &door->watch,
				       EPOLLIN | EPOLLET);
	}
	if (err)
		shm_unlisten(path);
	return err;
}

void shm_unlisten(struct shm_path *path)
{
	struct path_host *host = path->path.host;

	for (size_t i = 0; i < ARRAY_SIZE(path->doors); i++)
		loop_remove(&host->loop, &path->doors[i].watch);
	unix_unlisten(&path->listener, &host->ctx->settings);
}
