/* SPDX-License-Identifier: MIT */
/* Circular doubly linked lists, embedded in their elements. */
#ifndef SHIM_BASE_LIST_H
#define SHIM_BASE_LIST_H

#include "base/util.h"

struct list {
	struct list *next;
	struct list *prev;
};

static inline void list_init(struct list *head)
{
	head->next = head;
	head->prev = head;
}

/* Also tells whether an element is on no list, after list_del_init(). */
static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_add_tail(struct list *node, struct list *head)
{
	struct list *last = head->prev;

	node->next = head;
	node->prev = last;
	last->next = node;
	head->prev = node;
}

static inline void list_add(struct list *node, struct list *head)
{
	list_add_tail(node, head->next);
}

static inline void list_del(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
}

static inline void list_del_init(struct list *node)
{
	list_del(node);
	list_init(node);
}

/* Takes the first element off a list that has one. */
static inline struct list *list_pop(struct list *head)
{
	struct list *first = head->next;

	head->next = first->next;
	head->next->prev = head;
	list_init(first);
	return first;
}

static inline void list_move_tail(struct list *node, struct list *head)
{
	list_del(node);
	list_add_tail(node, head);
}

/* Moves all of @list to the front of @head. */
static inline void list_splice_init(struct list *list, struct list *head)
{
	if (list_empty(list))
		return;
	list->prev->next = head->next;
	head->next->prev = list->prev;
	head->next = list->next;
	list->next->prev = head;
	list_init(list);
}

#define list_first_entry(head, type, member) \
	container_of((head)->next, type, member)

/* Both walk struct list pointers; container_of() gives the element. */
#define list_for_each(pos, head) \
	for (struct list *pos = (head)->next; pos != (head); pos = pos->next)

/* The body may remove @pos, but no other element. */
#define list_for_each_safe(pos, head)                                  \
	for (struct list *pos = (head)->next, *pos##_next = pos->next; \
	     pos != (head); pos = pos##_next, pos##_next = pos->next)

#endif
