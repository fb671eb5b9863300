// SPDX-License-Identifier: MIT
/* The table of pinned ranges, so that exports of one range pin it only once. */
#include "share/export/export.h"

struct shim_export *pin_find_same(const struct shim_export *exp)
{
	const struct pin *pin = &exp->pin;

	hash_for_each_possible(node, &exp->share->pins,
			       hash_mix(pin->address, pin->len)) {
		struct shim_export *other =
			container_of(node, struct shim_export, pin.node);

		if (other->pin.address == pin->address &&
		    other->pin.len == pin->len &&
		    other->description.access == exp->description.access)
			return other;
	}
	return NULL;
}

void pin_add(struct shim_export *exp, bool shared)
{
	struct shim_export *other = pin_find_same(exp);
	struct pin *pin = &exp->pin;

	if (other && shared) {
		list_add_tail(&pin->sharers, &other->pin.sharers);
		return;
	}
	/* Any other export of this range has pages that were since unmapped. */
	if (other) {
		hash_remove(&exp->share->pins, &other->pin.node);
		other->pin.listed = false;
	}
	hash_insert(&exp->share->pins, &pin->node,
		    hash_mix(pin->address, pin->len));
	pin->listed = true;
}

void pin_remove(struct shim_export *exp)
{
	struct pin *pin = &exp->pin;

	if (pin->listed && list_empty(&pin->sharers)) {
		hash_remove(&exp->share->pins, &pin->node);
	} else if (pin->listed) {
		struct pin *next = list_first_entry(&pin->sharers, struct pin,
						    sharers);

		hash_replace(&exp->share->pins, &pin->node, &next->node);
		next->listed = true;
	}
	pin->listed = false;
	list_del_init(&pin->sharers);
}
