// SPDX-License-Identifier: GPL-2.0
/* Entries of the import cache that compete for one place in its index. */
#include <kselftest_harness.h>

#include "helpers.h"
#include "share/import/import.h"

#define GENERATIONS 4

/* A released export's slot goes to the next, while its imports are held. */
TEST(entries_of_one_slot_stay_apart_whichever_goes_first)
{
	for (int first = 0; first < GENERATIONS; first++) {
		struct shim_context *ctx = open_context(0);
		struct shim_handle handles[GENERATIONS];
		struct shim_import *imps[GENERATIONS];
		struct shim_export *exp = NULL;
		void *ptrs[GENERATIONS];

		for (int i = 0; i < GENERATIONS; i++) {
			ASSERT_EQ(0, shim_export_release(exp));
			ptrs[i] = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, i);
			exp = must_export(ctx, ptrs[i], PAGE, NULL);
			handles[i] = *shim_export_handle(exp);
			imps[i] = must_import(ctx, &handles[i]);
		}
		for (int n = 0; n < GENERATIONS; n++) {
			const int i = (first + n) % GENERATIONS;
			struct shim_import *newest;

			EXPECT_TRUE(matches(shim_import_ptr(imps[i]), PAGE, i));
			EXPECT_EQ(0, shim_import_release(imps[i]));
			EXPECT_EQ(i == GENERATIONS - 1 ? 0 : -ESTALE,
				  try_import(ctx, &handles[i]));
			newest = must_import(ctx, shim_export_handle(exp));
			EXPECT_TRUE(matches(shim_import_ptr(newest), PAGE,
					    GENERATIONS - 1));
			EXPECT_EQ(0, shim_import_release(newest));
		}
		EXPECT_EQ(0, shim_export_release(exp));
		for (int i = 0; i < GENERATIONS; i++)
			EXPECT_EQ(0, shim_mem_free(ctx, ptrs[i]));
		EXPECT_EQ(0, shim_context_close(ctx));
	}
}

/* How many first imports a lookup in the slot of @imp may have to pass. */
static int chain_length(const struct shim_import *imp)
{
	int length = 0;

	for (const struct shim_import *first =
		     index_place(imp->exporter, imp->generation);
	     first; first = first->next)
		length++;
	return length;
}

/* An exporter that hands each buffer over uses one slot for them all. */
TEST(held_imports_of_ended_exports_do_not_slow_lookups)
{
	struct shim_context *ctx = open_context(0);
	void *ptr = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, 0);
	struct shim_import *imps[20];

	for (size_t i = 0; i < ARRAY_SIZE(imps); i++) {
		struct shim_export *exp = must_export(ctx, ptr, PAGE, NULL);

		imps[i] = must_import(ctx, shim_export_handle(exp));
		ASSERT_EQ(i ? 2 : 1, chain_length(imps[i]));
		ASSERT_EQ(0, shim_export_release(exp));
		ASSERT_EQ(imps[i], next_event(ctx, PATIENCE_MS).imp);
	}
	for (size_t i = 0; i < ARRAY_SIZE(imps); i++) {
		EXPECT_TRUE(matches(shim_import_ptr(imps[i]), PAGE, 0));
		EXPECT_EQ(0, shim_import_release(imps[i]));
	}
	EXPECT_EQ(0, shim_mem_free(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(entries_are_found_after_the_index_has_grown_both_ways)
{
	const int order[] = { 200, 170, 230, 399, 40, 0 };
	struct shim_context *ctx = open_context(0);
	void *ptr = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, 0);
	struct shim_import *imps[ARRAY_SIZE(order)];
	struct shim_export *exps[400];

	for (size_t i = 0; i < ARRAY_SIZE(exps); i++)
		exps[i] = must_export(ctx, ptr, PAGE, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		imps[i] = must_import(ctx, shim_export_handle(exps[order[i]]));
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		struct shim_import *again =
			must_import(ctx, shim_export_handle(exps[order[i]]));

		EXPECT_EQ(shim_import_ptr(imps[i]), shim_import_ptr(again));
		EXPECT_EQ(0, shim_import_release(again));
	}
	EXPECT_EQ(0, shim_import_release_batch(imps, ARRAY_SIZE(imps)));
	EXPECT_EQ(0, shim_export_release_batch(exps, ARRAY_SIZE(exps)));
	EXPECT_EQ(0, shim_mem_free(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(each_use_of_an_entry_has_its_own_user_data_and_event)
{
	struct shim_context *ctx = open_context(0);
	void *ptr = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, 0);
	struct shim_export *exp = must_export(ctx, ptr, PAGE, NULL);
	const struct shim_handle *handle = shim_export_handle(exp);
	struct shim_import *imps[3];

	for (int i = 0; i < 3; i++)
		ASSERT_EQ(0,
			  shim_import_open(ctx, handle,
					   IMPORT_OPTS(.user_data = &imps[i]),
					   &imps[i]));
	ASSERT_EQ(0, shim_import_release(imps[0]));
	imps[0] = must_import(ctx, handle);
	ASSERT_EQ(0, shim_export_release(exp));

	for (int i = 0; i < 3; i++) {
		const struct shim_event event = next_event(ctx, PATIENCE_MS);

		EXPECT_EQ(imps[i], event.imp);
		EXPECT_EQ(i ? (void *)&imps[i] : NULL, event.user_data);
	}
	EXPECT_EQ(0, shim_import_release_batch(imps, 3));
	EXPECT_EQ(0, shim_mem_free(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
