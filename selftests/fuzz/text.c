// SPDX-License-Identifier: GPL-2.0
/* Handles and addresses, as bytes and as text. Nothing here connects. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "fuzz/fuzz.h"
#include "path/address.h"
#include "share/handle.h"

#define TEXT_MAX 5000

static void check_refusal(int err)
{
	const char *cause = shim_last_error();

	REQUIRE(err == -EINVAL || err == -EPROTONOSUPPORT);
	REQUIRE(*cause);
	for (; *cause; cause++)
		REQUIRE((uint8_t)*cause >= ' ' && *cause != 0x7f);
}

/* Inserts and deletes, as editors and terminals do, and then some. */
static char *take_edits(struct input *in, const char *original)
{
	static const char *const pieces[] = {
		" ",	  "\n",	    "\r\n",   "\t",	"\"",	  "'",
		"`",	  "\\",	    "\u00a0", "\u200b", "\ufeff", "\u201c",
		"\u201d", "\033[m", "shim-",  "\xe2",	"A",	  "",
	};
	char text[TEXT_MAX];
	size_t len = strlen(original);

	memcpy(text, original, len + 1);
	while (take_chance(in, 2)) {
		const char *piece = pieces[take_byte(in) % ARRAY_SIZE(pieces)];
		const size_t size = strlen(piece);
		const size_t at = min_u64(take_number(in), len);
		const size_t cut = take_chance(in, 4) ? take_number(in) : 0;
		const size_t end = at + min_u64(cut, len - at);
		size_t count = take_chance(in, 8) ? take_number(in) : 1;

		count = min_u64(count, (sizeof(text) - 1 - len) / (size ?: 1));
		memmove(text + at + count * size, text + end, len - end + 1);
		for (size_t i = 0; i < count; i++)
			memcpy(text + at + i * size, piece, size);
		len = len - (end - at) + count * size;
	}
	take_damage(in, text, len);
	/* On the heap, where a read past its end shows. */
	return strdup(text);
}

static void try_handle_text(const char *text, const struct shim_handle *source)
{
	struct shim_handle parsed;
	int err = shim_handle_parse(text, &parsed);

	if (err) {
		check_refusal(err);
	} else if (source) {
		REQUIRE(!memcmp(&parsed, source, sizeof(parsed)));
		fuzz_reach("a handle's text is parsed");
	}
}

static void try_address_text(const char *text,
			     const struct shim_address *source)
{
	struct shim_address parsed;
	int err = shim_address_parse(text, &parsed);

	if (err) {
		check_refusal(err);
	} else if (source) {
		REQUIRE(!memcmp(&parsed, source, sizeof(parsed)));
		fuzz_reach("an address's text is parsed");
	}
}

static void try_handle(struct input *in)
{
	struct handle handle = {
		.key = { .kind = SHIM_MEM_HOST,
			 .access = ALL_ACCESS,
			 .generation = 1 },
		.routes = SHIM_ROUTE_MODULE,
		.form = FORM_FILE,
	};
	char text[SHIM_HANDLE_TEXT_MAX], *edited;
	struct shim_handle bytes;
	int err;

	handle.offset = take_number(in);
	handle.len = take_number(in);
	handle_encode(&handle, &bytes);
	take_damage(in, &bytes, sizeof(bytes));
	err = handle_decode(&bytes, &handle);
	if (err) {
		check_refusal(err);
		fuzz_reach("a handle's bytes are refused");
	} else {
		REQUIRE(range_fits(handle.offset, handle.len, INT64_MAX));
	}

	if (shim_handle_format(&bytes, text, sizeof(text))) {
		REQUIRE(err);
		return;
	}
	edited = take_edits(in, text);
	try_handle_text(edited, &bytes);
	try_address_text(edited, NULL);
	free(edited);
}

static void try_address(struct input *in)
{
	const struct address address = { .version = ADDRESS_VERSION,
					 .paths = SHIM_PATH_TCP,
					 .id = { 1 } };
	char text[SHIM_ADDRESS_TEXT_MAX], *edited;
	struct shim_address bytes;
	int err;

	memcpy(&bytes, &address, sizeof(bytes));
	take_damage(in, &bytes, sizeof(bytes));
	err = shim_address_format(&bytes, text, sizeof(text));
	if (err) {
		check_refusal(err);
		fuzz_reach("an address's bytes are refused");
		return;
	}
	edited = take_edits(in, text);
	try_address_text(edited, &bytes);
	try_handle_text(edited, NULL);
	free(edited);
}

static void try_any_text(struct input *in)
{
	char *text = strndup((const char *)in->next, in->left);

	try_handle_text(text, NULL);
	try_address_text(text, NULL);
	free(text);
}

static void run(struct input *in)
{
	static void (*const tries[])(
		struct input * in) = { try_handle, try_address, try_any_text };

	tries[take_byte(in) % ARRAY_SIZE(tries)](in);
}

static const char *const goals[] = {
	"a handle's text is parsed",
	"an address's text is parsed",
	"a handle's bytes are refused",
	"an address's bytes are refused",
	NULL,
};

const struct target text_target = { "text", NULL, run, goals };
