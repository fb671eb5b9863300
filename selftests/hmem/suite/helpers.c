// SPDX-License-Identifier: GPL-2.0
/* What the suite's cases share. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "hmem/suite/suite.h"

#define FDS_COUNTED 1024

const struct edge edges[EDGES] = {
	{ 0, 4097 },	     { 1, 1 },		{ 4095, 2 },
	{ 4096, 128 * KIB }, { 65537, 100001 }, { EDGE_SIZE - 1, 1 },
};

union fd_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

void tell(const void *data, size_t len, int fd)
{
	union fd_message control = { .header = {
					     .cmsg_len = CMSG_LEN(sizeof(fd)),
					     .cmsg_level = SOL_SOCKET,
					     .cmsg_type = SCM_RIGHTS,
				     } };
	struct iovec bytes = { (void *)data, len };
	struct msghdr message = {
		.msg_iov = &bytes,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = fd < 0 ? 0 : sizeof(control),
	};

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	EQUAL(len, sendmsg(peer_socket(), &message, MSG_NOSIGNAL));
}

int hear(void *data, size_t len)
{
	struct iovec bytes = { data, len };
	union fd_message control;
	struct msghdr message = {
		.msg_iov = &bytes,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	int fd = -1;

	EQUAL(len, recvmsg(peer_socket(), &message, 0));
	if (message.msg_controllen)
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

void meet(void)
{
	char byte = 0;

	tell(&byte, 1, -1);
	hear(&byte, 1);
}

int scaled(int count)
{
	return getenv("HMEM_SHIM_KO") ? count / 100 : count;
}

/* Works with a full table too. */
int open_fds(void)
{
	int count = 0;

	for (int fd = 0; fd < FDS_COUNTED; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

void limit_fds(int count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

void *alloc_as(struct shim_context *owner, const struct variant *memory,
	       size_t size, uint32_t device)
{
	const struct shim_mem_opts opts = { sizeof(opts), memory->flags,
					    memory->kind, device };
	void *ptr;

	OK(shim_mem_alloc(owner, size, &opts, &ptr));
	return ptr;
}

uint8_t *pattern(size_t len, unsigned int seed)
{
	uint64_t *words = malloc(len + sizeof(*words));

	CHECK(words);
	/* Even the first bytes of two seeds differ. */
	for (size_t i = 0; i <= len / sizeof(*words); i++)
		words[i] = (i * 0x9e3779b97f4a7c15) ^ seed * 0x0101010101010101;
	return (uint8_t *)words;
}

void fill(void *ptr, size_t len, unsigned int seed)
{
	uint8_t *bytes = pattern(len, seed);

	OK(shim_mem_copy(ctx, ptr, bytes, len));
	free(bytes);
}

bool equals(const void *ptr, const void *bytes, size_t len)
{
	uint8_t *seen = calloc(1, len + 1);
	bool same;

	CHECK(seen);
	OK(shim_mem_copy(ctx, seen, ptr, len));
	same = !memcmp(seen, bytes, len);
	free(seen);
	return same;
}

bool holds(const void *ptr, size_t len, unsigned int seed)
{
	uint8_t *bytes = pattern(len, seed);
	bool same = equals(ptr, bytes, len);

	free(bytes);
	return same;
}

bool only_edge_holds(const void *base, const struct edge *edge,
		     unsigned int guard, unsigned int seed)
{
	uint8_t *whole = pattern(EDGE_SIZE, guard),
		*part = pattern(edge->len, seed);
	bool same;

	memcpy(whole + edge->offset, part, edge->len);
	same = equals(base, whole, EDGE_SIZE);
	free(whole);
	free(part);
	return same;
}
