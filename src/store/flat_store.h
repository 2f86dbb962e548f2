/*
 * flat_store.h
 *	  The flat store, which keeps a classic or keyed filter as bare bitmaps.
 */
#ifndef STORE_FLAT_STORE_H
#define STORE_FLAT_STORE_H

#include "store/store.h"

extern const StoreMethods flat_methods;
extern const BitmapMethods flat_bitmap_methods;

#endif
