/*
 * sized_store.h
 *	  The sized store: look-ups, writes and merges across a filter's layers.
 */
#ifndef STORE_SIZED_STORE_H
#define STORE_SIZED_STORE_H

#include "store/store.h"

extern const StoreMethods sized_methods;
extern const BitmapMethods sized_bitmap_methods;

/*
 * Read the trailers of these layers' blocks, end to end, and confirm the definition.  Returns NULL
 * if that has changed.
 */
extern const uint8 *sized_read_trailers(StoreCall *call, const Layer *layers, int count);

#endif
