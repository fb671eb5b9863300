// SPDX-License-Identifier: GPL-2.0
/*
 * For nvcc, which links the runtime statically: CUDA starts after the endpoint,
 * and the first that libshim sees of it is a small message.
 */
#include <errno.h>
#include <shim/shim.h>
#include <stdio.h>
#include <string.h>

/* As in the toolkit's headers, which a machine that only lints may lack. */
int cudaMalloc(void **ptr, size_t size);
int cudaMemcpy(void *dst, const void *src, size_t len, int direction);
int cudaDeviceReset(void);
#define BY_ADDRESS 4

static int send_to_self(struct shim_endpoint *ep, shim_peer_t self, void *dst,
			const void *src, size_t len)
{
	struct shim_completion done;
	int err = shim_recv(ep, self, dst, len, NULL);

	while (!err && (err = shim_send(ep, self, src, len, NULL)) == -EAGAIN)
		err = shim_poll(ep, NULL, 0);
	for (int i = 0; i < 2 && !err; i++)
		err = shim_wait(ep, &done, 1, 60000) != 1 || done.error;
	return err;
}

int main(void)
{
	char text[8] = "message", seen[8] = "";
	struct shim_endpoint *ep;
	struct shim_context *ctx;
	shim_peer_t self;
	void *device;

	if (shim_context_open(NULL, &ctx) ||
	    shim_endpoint_open(ctx, NULL, &ep) ||
	    shim_peer_add(ep, shim_endpoint_address(ep), &self) ||
	    cudaMalloc(&device, sizeof(text)) ||
	    cudaMemcpy(device, text, sizeof(text), BY_ADDRESS) ||
	    send_to_self(ep, self, seen, device, sizeof(text)) ||
	    cudaDeviceReset() || shim_endpoint_close(ep) ||
	    shim_context_close(ctx)) {
		printf("failed; libshim's last error: %s\n", shim_last_error());
		return 1;
	}
	printf("%s\n", seen);
	return 0;
}
