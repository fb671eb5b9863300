// SPDX-License-Identifier: MIT
#include "base/secret.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"

/* For sandboxes that forbid getrandom(). Keeps errno. */
static bool read_urandom(void *bytes, size_t len)
{
	const int saved = errno;
	const int fd = fd_new(open("/dev/urandom", O_RDONLY | O_CLOEXEC));
	struct stat status;
	bool filled = false;

	if (fd >= 0) {
		filled = !fstat(fd, &status) && S_ISCHR(status.st_mode) &&
			 read(fd, bytes, len) == (ssize_t)len;
		fd_close(fd);
	}
	errno = saved;
	return filled;
}

int random_fill(void *bytes, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = getrandom((char *)bytes + done, len - done, 0);

		if (got > 0)
			done += got;
		else if (errno != EINTR)
			return read_urandom(bytes, len) ?
				       0 :
				       fail_errno("getrandom");
	}
	return 0;
}

static uint64_t load_le(const uint8_t *bytes, size_t len)
{
	uint64_t word = 0;

	memcpy(&word, bytes, len);
	return le64toh(word);
}

static uint64_t rotate(uint64_t word, int bits)
{
	return word << bits | word >> (64 - bits);
}

static void sip_rounds(uint64_t v[4], int rounds)
{
	while (rounds--) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

static void sip_absorb(uint64_t v[4], uint64_t word)
{
	v[3] ^= word;
	sip_rounds(v, 2);
	v[0] ^= word;
}

static void sip_squeeze(uint64_t v[4], uint8_t *out)
{
	uint64_t word;

	sip_rounds(v, 4);
	word = htole64(v[0] ^ v[1] ^ v[2] ^ v[3]);
	memcpy(out, &word, sizeof(word));
}

void secret_mac(const uint8_t key[SECRET_SIZE], const void *data, size_t len,
		uint8_t mac[SECRET_SIZE])
{
	const uint64_t k0 = load_le(key, 8), k1 = load_le(key + 8, 8);
	const size_t whole = align_down(len, 8);
	const uint8_t *bytes = data;
	uint64_t v[4] = {
		k0 ^ 0x736f6d6570736575,
		k1 ^ 0x646f72616e646f6d ^ 0xee,
		k0 ^ 0x6c7967656e657261,
		k1 ^ 0x7465646279746573,
	};

	for (size_t at = 0; at < whole; at += 8)
		sip_absorb(v, load_le(bytes + at, 8));
	sip_absorb(v,
		   load_le(bytes + whole, len - whole) | (uint64_t)len << 56);

	v[2] ^= 0xee;
	sip_squeeze(v, mac);
	v[1] ^= 0xdd;
	sip_squeeze(v, mac + 8);
}
