/*
 * options.c
 *	  A filter as its foreign table's options describe it.
 */
#include "postgres.h"

#include <math.h>

#include "commands/defrem.h"
#include "lib/stringinfo.h"
#include "nodes/makefuncs.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "options/options.h"

/* ----
 * Reading values out of a foreign object's list of options.
 * ----
 */

static char *
join_names(const char *const *names)
{
	StringInfoData joined;

	initStringInfo(&joined);
	for (; *names != NULL; names++)
		appendStringInfo(&joined, "%s%s", joined.len > 0 ? ", " : "", *names);
	return joined.data;
}

/* The position of "word" among the names, whatever its case, or -1. */
static int
find_name(const char *const *names, const char *word)
{
	for (int i = 0; names[i] != NULL; i++)
	{
		if (pg_strcasecmp(names[i], word) == 0)
			return i;
	}
	return -1;
}

void
options_check_names(List *options, const char *const *valid, const char *owner)
{
	ListCell *cell;

	foreach(cell, options)
	{
		const char *name = lfirst_node(DefElem, cell)->defname;

		if (find_name(valid, name) < 0)
			ereport(ERROR, (errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			                errmsg("invalid option \"%s\" for %s", name, owner),
			                valid[0] != NULL ? errhint("Valid options are: %s.", join_names(valid))
			                                 : errhint("It takes no options."),
			                errhidestmt(true)));
	}
}

void
option_invalid(const char *name, const char *value, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	                errmsg("invalid value for %s: \"%s\"", name, value), errhint("%s", hint)));
}

DefElem *
option_find(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (pg_strcasecmp(option->defname, name) == 0)
			return option;
	}
	return NULL;
}

char *
option_text(List *options, const char *name, char *absent)
{
	DefElem *option = option_find(options, name);

	return option != NULL ? pstrdup(defGetString(option)) : absent;
}

/* The option without surrounding spaces, or NULL. */
static char *
option_word(List *options, const char *name)
{
	char *word = option_text(options, name, NULL);

	if (word == NULL)
		return NULL;
	for (size_t length = strlen(word); length > 0 && scanner_isspace(word[length - 1]);)
		word[--length] = '\0';
	while (scanner_isspace(*word))
		word++;
	return word;
}

bool
option_bool(List *options, const char *name, bool absent)
{
	char *word = option_word(options, name);
	bool value = absent;

	if (word != NULL && !parse_bool(word, &value))
		option_invalid(name, word, "It must be true or false.");
	return value;
}

static double
option_number(List *options, const char *name, double min, double max, double absent, bool whole)
{
	char *word = option_word(options, name);
	double value = absent;

	if (word != NULL && (!parse_real(word, &value, 0, NULL) || value < min || value > max ||
	                     (whole && value != floor(value))))
		option_invalid(name, word,
		               psprintf("It must be a %snumber from %.15g to %.15g.", whole ? "whole " : "",
		                        min, max));
	return value;
}

static double
option_real(List *options, const char *name, double min, double max, double absent)
{
	return option_number(options, name, min, max, absent, false);
}

/* Read as a real, so that 1e8 works. */
int64
option_integer(List *options, const char *name, int64 min, int64 max, int64 absent)
{
	return (int64) option_number(options, name, (double) min, (double) max, (double) absent, true);
}

int
option_choice(List *options, const char *name, const char *const *choices, int absent)
{
	char *word = option_word(options, name);
	int choice = word != NULL ? find_name(choices, word) : absent;

	if (word != NULL && choice < 0)
		option_invalid(name, word, psprintf("It must be one of: %s.", join_names(choices)));
	return choice;
}

/* ----
 * The options of each layout.
 * ----
 */

#define COMMON_OPTIONS "layout", "key", "on_error", "generation", "registered", "database"

/* Of a classic filter whose shape is left to the defaults.  That is some 14 million values. */
#define DEFAULT_CLASSIC_ERROR_RATE 1e-6

/* Other programs make native filters too, so these are as wide as the modules safely allow. */
#define NATIVE_MIN_ERROR_RATE 1e-100
#define NATIVE_MAX_EXPANSION 32768

const char *const layout_names[] = {"classic", "sized", "keyed", "native", NULL};
static const char *const digest_names[] = {"md5", "sha1", "none", NULL};
static const char *const ttl_from_names[] = {"last", "first", NULL};
static const char *const on_error_names[] = {"raise", "pass", NULL};

static const char *const *const valid_options[] = {
	[LAYOUT_CLASSIC] = (const char *const[]){COMMON_OPTIONS, "blocks", "bits", "hashes", "seeds",
                                             "digest", "error_rate", NULL},
	[LAYOUT_SIZED] =
		(const char *const[]){COMMON_OPTIONS, "capacity", "error_rate", "growth", "counting", "ttl",
                              "ttl_from", "hash_key", "owned", "storage", "storage_lost",
                              "keys_read", "publisher", "replaces", "published", NULL},
	[LAYOUT_KEYED] =
		(const char *const[]){COMMON_OPTIONS, "capacity", "error_rate", "size", "hashes", NULL},
	[LAYOUT_NATIVE] = (const char *const[]){COMMON_OPTIONS, "capacity", "error_rate", "growth",
                                            "expansion", NULL},
};

static char *
required_text(List *list, const char *name, size_t most_bytes)
{
	char *text = option_text(list, name, NULL);

	if (text == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s is required", name),
		                errhint("Give the filter a %s that is not null.", name)));
	if (most_bytes > 0 && (text[0] == '\0' || strlen(text) > most_bytes))
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid length of %s", name),
		         errhint("It must be from 1 to %zu bytes long.", most_bytes)));
	return text;
}

static void
parse_seeds(const char *text, ClassicShape *shape)
{
	const char *separators = "{}, \t\r\n";
	const char *next = text + strspn(text, separators);

	for (shape->hashes = 0; *next != '\0' && shape->hashes < MAX_HASHES; shape->hashes++)
	{
		char *end;

		/* The hash is taken modulo 2^32 at most, so only these bits of a seed matter. */
		errno = 0;
		shape->seeds[shape->hashes] = (uint32) strtoll(next, &end, 10);
		if (errno != 0 || end == next || strchr(separators, *end) == NULL)
			break;
		next = end + strspn(end, separators);
	}
	if (*next != '\0' || shape->hashes == 0)
		option_invalid("seeds", text,
		               "It must be a list of 1 to " CppAsString2(MAX_HASHES) " whole numbers.");
}

static void
parse_classic(List *list, FilterOptions *options)
{
	ClassicShape *shape = &options->classic;
	char *seeds = option_text(list, "seeds", NULL);
	bool has_shape = seeds != NULL || option_find(list, "blocks") != NULL ||
	                 option_find(list, "bits") != NULL || option_find(list, "hashes") != NULL;

	options->sized.error_rate = option_real(list, "error_rate", MIN_ERROR_RATE, 1,
	                                        has_shape ? 0 : DEFAULT_CLASSIC_ERROR_RATE);
	shape->blocks = (int) option_integer(list, "blocks", 0, CLASSIC_MAX_BLOCKS, 1);
	shape->bits = (int) option_integer(list, "bits", 1, CLASSIC_MAX_BITS, 30);
	shape->digest = option_choice(list, "digest", digest_names, DIGEST_MD5);
	shape->hashes = (int) option_integer(list, "hashes", 1, MAX_HASHES, 6);
	for (int h = 0; h < shape->hashes; h++)
		shape->seeds[h] = h;
	if (seeds != NULL)
		parse_seeds(seeds, shape);
}

static void
parse_capacity(List *list, SizedShape *shape, double least_rate, double default_rate)
{
	required_text(list, "capacity", 0);
	shape->capacity = option_integer(list, "capacity", 1, (int64) MAX_CAPACITY, 0);
	shape->error_rate = option_real(list, "error_rate", least_rate, MAX_ERROR_RATE, default_rate);
}

static int64
parse_ttl(char *text)
{
	Datum interval = DirectFunctionCall3(interval_in, CStringGetDatum(text),
	                                     ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
	double milliseconds =
		1000 *
		DatumGetFloat8(DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"), interval));

	if (milliseconds < MIN_TTL_MS || milliseconds > (double) MAX_TTL_MS)
		option_invalid("ttl", text, "It must be from 100 milliseconds to 100 years.");

	/* Round up, so that slices are whole milliseconds. */
	return TYPEALIGN64(SLICES_PER_TTL, (int64) (milliseconds + 0.5));
}

/* As a clock time, since PostgreSQL 14 cannot read a number of seconds past 68 years. */
static char *
format_ttl(int64 milliseconds)
{
	int minutes = (int) (milliseconds / 60000);

	return psprintf("%02d:%02d:%06.3f", minutes / MINS_PER_HOUR, minutes % MINS_PER_HOUR,
	                (double) (milliseconds % 60000) / 1000);
}

static void
parse_hash_key(List *list, FilterOptions *options)
{
	char *word = option_word(list, "hash_key");
	const char *end;

	options->states_hash_key = word != NULL;
	if (word == NULL || pg_strcasecmp(word, "none") == 0)
		return;
	end = hash_key_parse(word, &options->sized.hash_key);
	if (end == NULL || *end != '\0')
		option_invalid("hash_key", word, "It must be 32 random hex digits, or none for format 1.");
}

char *
hash_key_option(HashKey key)
{
	char text[HASH_KEY_DIGITS + 1];

	hash_key_print(key, text);
	return pstrdup(hash_key_format(key) > 1 ? text : "none");
}

static void
parse_sized(List *list, FilterOptions *options)
{
	SizedShape *shape = &options->sized;
	char *ttl = option_text(list, "ttl", NULL);

	parse_capacity(list, shape, MIN_ERROR_RATE, DEFAULT_ERROR_RATE);
	parse_hash_key(list, options);
	shape->counting = option_bool(list, "counting", false);
	shape->growth = option_bool(list, "growth", !shape->counting);
	shape->ttl_ms = ttl != NULL ? parse_ttl(ttl) : 0;
	options->ttl_from_first = option_choice(list, "ttl_from", ttl_from_names, 0) == 1;
	options->owned = option_bool(list, "owned", false);
	options->published = option_bool(list, "published", false) && !options->owned;
	if (options->owned)
	{
		required_text(list, "storage", NAMEDATALEN - 1);
		option_bool(list, "storage_lost", false);
	}

	if (shape->counting && (shape->growth || ttl != NULL))
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("a counting filter cannot have %s", ttl != NULL ? "a ttl" : "growth"),
		         errdetail("A removal could not tell which of several layers holds the value."),
		         errhint("Leave out %s.", ttl != NULL ? "ttl" : "growth")));
	if (options->ttl_from_first && ttl == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("ttl_from is only for a filter with a ttl"),
		                errhint("Leave out ttl_from, or give the filter a ttl.")));
	if (options->owned && shape->counting)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("an owned filter cannot be a counting filter"),
		                errhint("Create a shared one with bf_create(..., counting => true).")));
}

static void
parse_keyed(List *list, FilterOptions *options)
{
	KeyedShape *shape = &options->keyed;
	double capacity;
	int64 hashes;

	parse_capacity(list, &options->sized, MIN_ERROR_RATE, 0.01);
	capacity = (double) options->sized.capacity;
	shape->size = option_integer(list, "size", 1, KEYED_MAX_SIZE,
	                             (int64) keyed_textbook_size(capacity, options->sized.error_rate));
	if (shape->size > KEYED_MAX_SIZE)
		option_invalid("capacity", option_text(list, "capacity", NULL),
		               "A keyed filter has at most 2^32 bits.  Use bf_create for a larger one.");

	/* The default is not range-checked, and can be too large for an int. */
	hashes = option_integer(list, "hashes", 1, MAX_HASHES,
	                        (int64) keyed_textbook_hashes(capacity, (double) shape->size));
	if (hashes > MAX_HASHES)
		option_invalid(
			"size", option_text(list, "size", NULL),
			"That would need more than " CppAsString2(MAX_HASHES) " hashes.  Set hashes.");
	shape->hashes = (int) hashes;
	options->states_size = option_find(list, "size") != NULL;
	options->states_hashes = option_find(list, "hashes") != NULL;
}

static void
parse_native(List *list, FilterOptions *options)
{
	SizedShape *shape = &options->sized;

	parse_capacity(list, shape, NATIVE_MIN_ERROR_RATE, 0);
	shape->growth = option_bool(list, "growth", true);
	options->expansion =
		(int) option_integer(list, "expansion", 1, NATIVE_MAX_EXPANSION, shape->growth ? 2 : 0);
	if (!shape->growth && options->expansion > 0)
		option_invalid("expansion", option_text(list, "expansion", NULL),
		               "A filter without growth does not expand.  Leave one of the two out.");
}

/* The option "generation" is one or two numbers in hex. */
static GenerationHistory
parse_history(const char *text)
{
	char *end;
	GenerationHistory history = {.latest = strtoull(text, &end, 16)};

	history.unordered = strtoull(end, &end, 16);
	if (*end != '\0')
		option_invalid("generation", text, "TRUNCATE sets this option.  It can only be dropped.");
	return history;
}

char *
generation_history_option(GenerationHistory history)
{
	return psprintf(history.unordered != 0 ? "%016llx %016llx" : "%016llx",
	                (unsigned long long) history.latest, (unsigned long long) history.unordered);
}

void
filter_options_parse(List *list, FilterOptions *options)
{
	*options = (FilterOptions){.kind = option_choice(list, "layout", layout_names, LAYOUT_CLASSIC)};
	options_check_names(list, valid_options[options->kind],
	                    psprintf("a %s filter", layout_names[options->kind]));
	options->key = required_text(list, "key", MAX_KEY_BYTES);
	options->pass = option_choice(list, "on_error", on_error_names, 0) == 1;
	options->history = parse_history(option_text(list, "generation", ""));

	if (options->kind == LAYOUT_CLASSIC)
		parse_classic(list, options);
	else if (options->kind == LAYOUT_SIZED)
		parse_sized(list, options);
	else if (options->kind == LAYOUT_NATIVE)
		parse_native(list, options);
	else
		parse_keyed(list, options);
}

List *
options_append(List *list, const char *name, char *value)
{
	return lappend(list, makeDefElem(pstrdup(name), (Node *) makeString(value), -1));
}

double
capacity_round(double capacity)
{
	return capacity > 1 ? ceil(capacity) : capacity;
}

static List *
options_default(List *list, const char *name, double value)
{
	return option_find(list, name) != NULL ? list
	                                       : options_append(list, name, psprintf("%g", value));
}

List *
classic_options_complete(List *list)
{
	FilterOptions options = {0};

	parse_classic(list, &options);
	list = options_default(list, "blocks", options.classic.blocks);
	list = options_default(list, "bits", options.classic.bits);
	list = options_default(list, "hashes", options.classic.hashes);
	if (options.sized.error_rate > 0)
		list = options_default(list, "error_rate", options.sized.error_rate);
	return list;
}

List *
sized_shape_options(const SizedShape *shape)
{
	List *list = options_append(NIL, "capacity", psprintf(INT64_FORMAT, shape->capacity));

	list = options_append(list, "error_rate", psprintf("%.15g", shape->error_rate));
	list = options_append(list, "growth", shape->growth ? "true" : "false");
	list = options_append(list, "counting", shape->counting ? "true" : "false");
	if (shape->ttl_ms > 0)
		list = options_append(list, "ttl", format_ttl(shape->ttl_ms));
	return list;
}

List *
native_shape_options(const SizedShape *shape, int expansion)
{
	List *list = options_append(NIL, "capacity", psprintf(INT64_FORMAT, shape->capacity));

	if (shape->error_rate > 0)
		list = options_append(list, "error_rate",
		                      psprintf("%.15g", Min(shape->error_rate, MAX_ERROR_RATE)));
	list = options_append(list, "growth", expansion > 0 ? "true" : "false");
	if (expansion > 0)
		list =
			options_append(list, "expansion", psprintf("%d", Min(expansion, NATIVE_MAX_EXPANSION)));
	return list;
}

char *
shape_describe(const FilterOptions *options)
{
	const ClassicShape *classic = &options->classic;
	const SizedShape *sized = &options->sized;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "layout = %s\n", layout_names[options->kind]);
	if (options->kind == LAYOUT_SIZED)
		appendStringInfo(&text,
		                 "counting = %s\nttl = " INT64_FORMAT " ms\ncapacity = " INT64_FORMAT
		                 "\nerror_rate = %.15g\ngrowth = %s\n",
		                 sized->counting ? "true" : "false", sized->ttl_ms, sized->capacity,
		                 sized->error_rate, sized->growth ? "true" : "false");
	else if (options->kind == LAYOUT_KEYED)
		appendStringInfo(&text, "size = " INT64_FORMAT "\nhashes = %d\nkey = %s\n",
		                 options->keyed.size, options->keyed.hashes, options->key);
	else if (options->kind == LAYOUT_CLASSIC)
	{
		appendStringInfo(
			&text, "blocks = %d\nbits = %d\ndigest = %s\nhashes = %d\nseeds = ", classic->blocks,
			classic->bits, digest_names[classic->digest], classic->hashes);
		for (int h = 0; h < classic->hashes; h++)
			appendStringInfo(&text, "%u%c", classic->seeds[h],
			                 h + 1 < classic->hashes ? ',' : '\n');
	}
	return text.data;
}
