/*
 * sizing.h
 *	  From capacity and error rate to the geometry of a sized layer, and back.
 *
 * None of this is part of the stored format: a definition records the results.
 */
#ifndef BLOOM_SIZING_H
#define BLOOM_SIZING_H

#include "bloom/layout.h"

#define MAX_CAPACITY 1e12
#define MIN_ERROR_RATE 1e-12
#define MAX_ERROR_RATE 0.5

#define MIN_WINDOW_SHIFT 9
#define MAX_WINDOW_SHIFT 13
#define MAX_BLOCK_BYTES (256 * 1024)

/* A ttl spans this many time slices, and one more slice is live at any moment. */
#define SLICES_PER_TTL 4
#define MIN_TTL_MS 100
#define MAX_TTL_MS (INT64_C(100) * 366 * 24 * 3600 * 1000)

/* What the user asked for. */
typedef struct SizedShape
{
	int64_t capacity;
	double error_rate;
	bool growth;
	bool counting;
	int64_t ttl_ms;   /* 0: never forget */
	HashKey hash_key; /* which also tells the format */
} SizedShape;

/* How full a filter is that cannot grow. */
typedef struct Occupancy
{
	double values;
	double limit; /* the values at which it reaches its error rate */
	double error_rate;
	int hashes;
} Occupancy;

/* Whether each time slice starts with only its share of the capacity, and grows under a burst. */
static inline bool
slices_grow(const SizedShape *shape)
{
	return shape->ttl_ms > 0 && shape->growth;
}

/* How many values the layer of this level is made for. */
extern double sizing_capacity(const SizedShape *shape, int level);

/* The part of a growing filter's error rate that its levels leave for races and merges. */
extern double sizing_spare_share(const SizedShape *shape);

/* Lay out the layer that a filter uses after growing "level" times. */
extern Layer sizing_plan(const SizedShape *shape, int level);

/* How many values it takes to set "fill", a fraction, of a layer's cells. */
extern double sizing_count(const Layer *layer, double fill);

/* A layer's rate of false positives when it holds "count" values. */
extern double sizing_error(const Layer *layer, double count);

/* Whether so many values in one layer of a filter without growth are sure to keep its rate. */
static inline bool
sizing_surely_fits(const SizedShape *shape, double values)
{
	return values <= (double) shape->capacity * (shape->ttl_ms > 0 ? 0.5 : 1);
}

/*
 * How full the layer is that takes a filter's new values, if the filter has no growth and must keep
 * "error_rate".  "other_error" is that of its older time slices.
 */
extern Occupancy sizing_occupancy(const SizedShape *shape, double error_rate, const Layer *layer,
                                  double values, double other_error);

#endif
