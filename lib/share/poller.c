// SPDX-License-Identifier: MIT
#include "share/poller.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#define NAP_MIN_NS (10 * NS_PER_US)
#define NAP_MAX_NS NS_PER_MS

void poller_init(struct poller *poller, const char *name)
{
	*poller = (struct poller){ .lock = PTHREAD_MUTEX_INITIALIZER,
				   .work = PTHREAD_COND_INITIALIZER,
				   .name = name };
	list_init(&poller->items);
}

void poller_nap(uint64_t since)
{
	const uint64_t part = (clock_ns() - since) / 32;
	const struct timespec nap = {
		.tv_nsec = (long)min_u64(max_u64(part, NAP_MIN_NS), NAP_MAX_NS),
	};

	nanosleep(&nap, NULL);
}

static void poll_all(struct poller *poller, bool last)
{
	list_for_each_safe(link, &poller->items) {
		struct poll_item *item = container_of(link, struct poll_item,
						      link);

		item->poll(item, last);
	}
}

static void *run(void *arg)
{
	struct poller *poller = arg;

	pthread_setname_np(pthread_self(), poller->name);
	pthread_mutex_lock(&poller->lock);
	while (!poller->stopping) {
		const uint64_t since = poller->last_added;

		poll_all(poller, false);
		if (list_empty(&poller->items)) {
			pthread_cond_wait(&poller->work, &poller->lock);
			continue;
		}
		pthread_mutex_unlock(&poller->lock);
		poller_nap(since);
		pthread_mutex_lock(&poller->lock);
	}
	pthread_mutex_unlock(&poller->lock);
	return NULL;
}

int poller_start(struct poller *poller)
{
	const int error = poller->running ?
				  0 :
				  thread_start(&poller->thread, run, poller);

	if (error)
		return fail(
			ENOMEM,
			"cannot start the thread that follows streams: %s; raise the limit on tasks",
			error_name(error));
	poller->running = true;
	return 0;
}

void poller_add(struct poller *poller, struct poll_item *item)
{
	list_add_tail(&item->link, &poller->items);
	poller->last_added = clock_ns();
	pthread_cond_signal(&poller->work);
}

void poller_stop(struct poller *poller)
{
	pthread_mutex_lock(&poller->lock);
	poller->stopping = true;
	poll_all(poller, true);
	pthread_cond_signal(&poller->work);
	pthread_mutex_unlock(&poller->lock);
	if (poller->running)
		pthread_join(poller->thread, NULL);
	pthread_cond_destroy(&poller->work);
	pthread_mutex_destroy(&poller->lock);
}
