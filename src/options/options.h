/*
 * options.h
 *	  A filter as its foreign table's options describe it.
 */
#ifndef OPTIONS_OPTIONS_H
#define OPTIONS_OPTIONS_H

#include "nodes/parsenodes.h"

#include "bloom/classic.h"
#include "bloom/format.h"
#include "bloom/keyed.h"
#include "bloom/sizing.h"

/* Raise an error for an option that is not in "valid", a list of names that ends in NULL. */
extern void options_check_names(List *options, const char *const *valid, const char *owner);

/* The option of this name, whatever its case, or NULL. */
extern DefElem *option_find(List *options, const char *name);

/*
 * Each raises an error if the option's value is not valid.  If there is no such
 * option it returns "absent", which is not checked.
 */
extern char *option_text(List *options, const char *name, char *absent);
extern bool option_bool(List *options, const char *name, bool absent);
extern int64 option_integer(List *options, const char *name, int64 min, int64 max, int64 absent);
extern int option_choice(List *options, const char *name, const char *const *choices, int absent);

extern void option_invalid(const char *name, const char *value, const char *hint)
	__attribute__((noreturn));

#define MAX_KEY_BYTES 1024

#define DEFAULT_ERROR_RATE 1e-9

typedef enum LayoutKind
{
	LAYOUT_CLASSIC,
	LAYOUT_SIZED,
	LAYOUT_KEYED,
	LAYOUT_NATIVE
} LayoutKind;

extern const char *const layout_names[];

typedef struct FilterOptions
{
	LayoutKind kind;
	char *key;
	bool pass;  /* on_error 'pass' */
	bool owned; /* kept in this database's tables; only a sized filter can be */

	/* The table reads the copy of a filter that is owned elsewhere, and must never write. */
	bool published;

	/* A repeat does not restart a value's ttl. */
	bool ttl_from_first;

	ClassicShape classic;
	KeyedShape keyed;
	bool states_size; /* the table has the option "size", or "hashes", of a keyed filter */
	bool states_hashes;
	SizedShape sized; /* other layouts have the error rate too, and all but classic the capacity */
	int expansion;    /* a native filter's factor of growth, or 0 if it does not grow */
	GenerationHistory history;

	/* The table says what hash new contents get.  If not, they are given a key, and it is told. */
	bool states_hash_key;
} FilterOptions;

/* Whether Redis has only the filter's bits, and no record of its shape. */
static inline bool
options_are_flat(const FilterOptions *options)
{
	return options->kind == LAYOUT_CLASSIC || options->kind == LAYOUT_KEYED;
}

/* Raises an error if the options are not valid. */
extern void filter_options_parse(List *list, FilterOptions *options);

/* Add the options that a new classic filter was not given, so that ALTER can set any of them. */
extern List *classic_options_complete(List *list);

/* The options that state a sized shape, apart from its hash key. */
extern List *sized_shape_options(const SizedShape *shape);

/* The same for a native filter.  An error rate of 0 is one that is not known. */
extern List *native_shape_options(const SizedShape *shape, int expansion);

/* The value of the option "hash_key". */
extern char *hash_key_option(HashKey key);

/* The value of the option "generation". */
extern char *generation_history_option(GenerationHistory history);

/* Lines of "name = value" for all that decides which cells a value has, but a hash key. */
extern char *shape_describe(const FilterOptions *options);

extern List *options_append(List *list, const char *name, char *value);

/*
 * A capacity is often computed, as in count(*) * 1.2, and so is rounded up.  One
 * below 1 is more likely an error rate in the wrong place, and stays invalid.
 */
extern double capacity_round(double capacity);

#endif
