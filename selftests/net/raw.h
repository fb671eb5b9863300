/* SPDX-License-Identifier: GPL-2.0 */
/* A peer played by the test, on a plain loopback socket. */
#ifndef SELFTESTS_NET_RAW_H
#define SELFTESTS_NET_RAW_H

#include "net/node.h"
#include "path/handshake.h"

struct raw {
	int sock;
	/* After raw_establish(): the second socket, which the endpoint writes. */
	int back;
	/* The endpoint under test, which makes progress while this waits. */
	struct node *node;
	struct path_host host;
	struct link link;
	struct handshake hs;
	/* What a true peer would say next. */
	struct handshake_msg next;
};

struct address address_of(const struct shim_address *bytes);
struct shim_address bytes_of(const struct address *address);

/* Returns a listening socket, and points @address at it. */
int raw_listen(struct address *address);
int raw_connect_address(const struct address *address);
int raw_connect(const struct node *node);
bool raw_readable(int sock);

/* Starts to play a client of @node, or the server at @address. */
void raw_start_client(struct raw *raw, struct node *node);
void raw_start_server(struct raw *raw, struct node *node, int listener,
		      const struct address *address);
void raw_send(struct raw *raw);
/* Reads and checks a handshake message, and prepares the next. */
void raw_receive(struct raw *raw);
/* Calls, and goes as far as the PAIR, which it leaves in @raw->next. */
void raw_be_admitted(struct raw *raw, struct node *node);
/* Calls, and goes through the whole handshake. */
void raw_establish(struct raw *raw, struct node *node);

void raw_read(struct raw *raw, void *bytes, size_t len);
/* Waits until the endpoint has hung up, and closes the sockets. */
void raw_await_end(struct raw *raw);

#endif
