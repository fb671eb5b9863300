// SPDX-License-Identifier: GPL-2.0
#include "net/raw.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

struct address address_of(const struct shim_address *bytes)
{
	struct address address;

	MUST(!address_decode(bytes, &address));
	return address;
}

struct shim_address bytes_of(const struct address *address)
{
	struct shim_address bytes;

	memcpy(&bytes, address, sizeof(bytes));
	return bytes;
}

static int loopback_socket(struct sockaddr_in *name)
{
	const int sock = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	MUST(sock >= 0);
	MUST(!setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	*name = (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	return sock;
}

int raw_listen(struct address *address)
{
	struct sockaddr_in name;
	const int sock = loopback_socket(&name);
	socklen_t len = sizeof(name);

	MUST(!bind(sock, (struct sockaddr *)&name, len) && !listen(sock, 64));
	MUST(!getsockname(sock, (struct sockaddr *)&name, &len));
	memcpy(address->tcp_port, &name.sin_port, sizeof(name.sin_port));
	return sock;
}

int raw_connect_address(const struct address *address)
{
	struct sockaddr_in name;
	const int sock = loopback_socket(&name);

	memcpy(&name.sin_port, address->tcp_port, sizeof(name.sin_port));
	MUST(!connect(sock, (struct sockaddr *)&name, sizeof(name)));
	return sock;
}

int raw_connect(const struct node *node)
{
	const struct address address = address_of(node_address(node));

	return raw_connect_address(&address);
}

bool raw_readable(int sock)
{
	struct pollfd event = { .fd = sock, .events = POLLIN };

	return poll(&event, 1, 0) == 1;
}

static int admit_anyone(struct link *link, uint64_t id)
{
	(void)link;
	(void)id;
	return 0;
}

static void raw_init(struct raw *raw, struct node *node, int sock)
{
	static const struct path_upcalls upcalls = { .admit = admit_anyone };

	MUST(sock >= 0);
	*raw = (struct raw){
		.sock = sock,
		.node = node,
		.host.up = &upcalls,
		.link = { .ops = &tcp_path_ops, .host = &raw->host },
	};
	list_init(&raw->host.unauthenticated);
}

void raw_start_client(struct raw *raw, struct node *node)
{
	const struct address listener = address_of(node_address(node));

	raw_init(raw, node, raw_connect(node));
	MUST(!address_create(&raw->host.address));
	raw->host.address.paths = SHIM_PATH_TCP;
	MUST(!handshake_start_client(&raw->hs, &raw->link, &listener,
				     &raw->next));
}

void raw_start_server(struct raw *raw, struct node *node, int listener,
		      const struct address *address)
{
	NODE_RUN_UNTIL(node, raw_readable(listener))
		;
	raw_init(raw, node, accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	raw->host.address = *address;
	handshake_start_server(&raw->hs, &raw->link);
}

void raw_send(struct raw *raw)
{
	test_send(raw->sock, &raw->next, sizeof(raw->next));
}

void raw_read(struct raw *raw, void *bytes, size_t len)
{
	NODE_RUN_UNTIL(raw->node, raw_readable(raw->sock))
		;
	MUST(test_recv(raw->sock, bytes, len));
}

void raw_receive(struct raw *raw)
{
	struct handshake_msg msg;

	raw_read(raw, &msg, sizeof(msg));
	MUST(!handshake_receive(&raw->hs, &msg, &raw->next));
	if (msg.step == HANDSHAKE_RESPONSE)
		MUST(!handshake_admit(&raw->hs, 0, &raw->next));
}

void raw_be_admitted(struct raw *raw, struct node *node)
{
	raw_start_client(raw, node);
	while (raw->hs.expect) {
		raw_send(raw);
		raw_receive(raw);
	}
	handshake_pair(&raw->hs, &raw->next);
}

void raw_establish(struct raw *raw, struct node *node)
{
	int first;

	raw_be_admitted(raw, node);
	first = raw->sock;
	raw->sock = raw_connect(node);
	raw_send(raw);
	raw_receive(raw);
	raw->back = raw->sock;
	raw->sock = first;
}

void raw_await_end(struct raw *raw)
{
	char bytes[4096];

	NODE_RUN_UNTIL(raw->node,
		       raw_readable(raw->sock) &&
			       read(raw->sock, bytes, sizeof(bytes)) <= 0)
		;
	close(raw->sock);
	if (raw->back)
		close(raw->back);
}
