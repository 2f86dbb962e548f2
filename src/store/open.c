/*
 * open.c
 *	  Choosing the store for a filter's options.
 */
#include "postgres.h"

#include "store/flat_store.h"
#include "store/native_store.h"
#include "store/open.h"
#include "store/sized_store.h"
#include "util/value.h"

static const struct
{
	const StoreMethods *methods;
	const BitmapMethods *bitmaps;
} stores[] = {
	[LAYOUT_CLASSIC] = {&flat_methods, &flat_bitmap_methods},
	[LAYOUT_SIZED] = {&sized_methods, &sized_bitmap_methods},
	[LAYOUT_KEYED] = {&flat_methods, &flat_bitmap_methods},
	[LAYOUT_NATIVE] = {&native_methods, NULL},
};

Store *
store_open(const FilterOptions *options, Generation *live)
{
	HashInput key = text_as_utf8(options->key, strlen(options->key));
	Store *store = palloc(sizeof(Store));

	*store = (Store){
		.methods = stores[options->kind].methods,
		.bitmaps = stores[options->kind].bitmaps,
		.options = *options,
		.key = pnstrdup(key.bytes, key.length),
		.context = CurrentMemoryContext,
	};
	store->options.key = pstrdup(options->key);
	*live = (Generation){.kind = GENERATION_LIVE, .context = CurrentMemoryContext};
	store->methods->init(store, &live->definition);
	return store;
}
