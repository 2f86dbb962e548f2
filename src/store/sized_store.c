/*
 * sized_store.c
 *	  The sized store: look-ups, writes and merges across a filter's layers.
 */
#include "postgres.h"

#include <math.h>

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "bloom/sized.h"
#include "store/capacity.h"
#include "store/sized_definition.h"
#include "store/sized_store.h"
#include "store/sized_update.h"
#include "util/clock.h"

/* ----
 * Taking values through a sized filter's layers.
 *
 * A value goes to its block in each layer in turn, until it is found there or
 * the block, not being sealed, takes it.  A sealed block never changes again,
 * so all racing claims of one value stop at the same block, where one wins.
 * With a ttl, a claim seals the value's blocks in the older slices as it looks
 * at them, which sends a claim that began in such a slice on to the current one.
 * ----
 */

static void require_capacity(StoreCall *call, Marks marks);
static void refuse_if_past_limit(StoreCall *call);
static void sized_check_add(StoreCall *call, Marks marks);

static bool
lacks_usable_definition(const Generation *generation)
{
	return generation->definition.layer_count == 0 || generation->definition.published;
}

/* With a ttl the time must be fresh.  Otherwise the blocks will tell if the definition is not. */
static void
ensure_definition(StoreCall *call)
{
	if (lacks_usable_definition(call->generation) || call->generation->definition.shape.ttl_ms > 0)
		sized_refresh(call);
}

static Layer
starting_place(StoreCall *call, bool claiming)
{
	return slice_start(generation_slice(call->generation) - (claiming ? SLICES_PER_TTL : 0));
}

static void
add_marks(StoreCall *call, Marks marks, Claim *claims)
{
	LayerUpdate update = {call, .atomic = claims != NULL, .marks = marks, .count = marks.count,
	                      .outcomes = palloc(marks.count)};
	uint32 *remaining = NULL;
	Layer previous = starting_place(call, update.atomic);
	int restarts = 0;

	while (update.count > 0)
	{
		int count = 0;
		bool retired = false;

		update.layer = sized_next_layer(call, previous);
		update.action = update.atomic && update.layer.slice < generation_slice(call->generation)
		                    ? ACTION_SEAL
		                    : ACTION_ADD;
		update.fill_sum = 0;
		update.blocks_visited = 0;
		sized_update_layer(&update);
		if (update.blocks_visited > 0)
			call->generation->occupancy.values =
				sizing_count(&update.layer, update.fill_sum / update.blocks_visited);

		if (remaining == NULL)
			remaining = palloc(marks.count * sizeof(uint32));
		for (int i = 0; i < update.count; i++)
		{
			uint32 position = update.positions != NULL ? update.positions[i] : (uint32) i;
			Outcome outcome = update.outcomes[position];

			retired |= outcome == OUTCOME_RETIRED;
			if (claims != NULL && outcome == OUTCOME_PRESENT)
				claims[position].won = false;

			/* Found in an older slice, a value may still go on, to be remembered afresh. */
			if (outcome >= OUTCOME_ABSENT ||
			    (update.action == ACTION_SEAL && !call->options->ttl_from_first))
				remaining[count++] = position;
			else if (claims != NULL && (outcome == OUTCOME_CHANGED || update.layer.cell_bits > 1))
				claims[position].wrote = true;
		}
		if (retired)
			sized_note_restart(call, &restarts);
		update.positions = remaining;
		update.count = count;
		previous = retired ? starting_place(call, update.atomic) : update.layer;
	}
}

static void
sized_claim(StoreCall *call, Marks marks, Claim *claims)
{
	Generation *generation = call->generation;
	bool is_first = !generation_is_current(generation, call->statement);

	for (int i = 0; i < marks.count; i++)
		claims[i] = (Claim){.won = true};

	/*
	 * Blocks can outlive their definition, so each statement looks at that once.  For a filter
	 * that cannot grow, the same exchange tells how full others have made it.
	 */
	if (is_first && !generation->definition.shape.growth && !lacks_usable_definition(generation))
		sized_check_add(call, marks);
	else
	{
		if (is_first)
			sized_refresh(call);
		else
			ensure_definition(call);
		if (is_first)
			generation->occupancy.values = INFINITY;
		require_capacity(call, marks);
	}

	/* Otherwise the caller hashes the values again. */
	if (!generation_has_new_key(generation))
		add_marks(call, marks, claims);
}

static void
sized_add(StoreCall *call, Marks marks)
{
	/* The check has just read the definition and the time. */
	if (call->seen_layers == NIL || lacks_usable_definition(call->generation) ||
	    clock_reached(generation_next_expiry_us(call->generation)))
		ensure_definition(call);
	add_marks(call, marks, NULL);
}

/* Add marks to one layer, and return those that it did not take. */
static Marks
add_to_layer(StoreCall *call, const Layer *layer, Marks marks)
{
	LayerUpdate update = {call,
	                      *layer,
	                      ACTION_ADD,
	                      .marks = marks,
	                      .count = marks.count,
	                      .outcomes = palloc(marks.count)};
	SizedMark *rest = NULL;
	int count = 0;

	sized_update_layer(&update);
	for (int i = 0; i < marks.count; i++)
	{
		if (update.outcomes[i] < OUTCOME_ABSENT)
			continue;
		if (rest == NULL)
			rest = palloc((marks.count - i) * sizeof(SizedMark));
		memcpy(&rest[count++], marks.bytes + i * sizeof(SizedMark), sizeof(SizedMark));
	}
	return (Marks){(const uint8 *) rest, count};
}

/* Returns the marks that the layer did not take, ordered for the next level, or NULL. */
static Spill *
add_spill_to_layer(StoreCall *call, const Layer *layer, const Spill *spill, int64 *renewed_us)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch =
		AllocSetContextCreate(caller, "bloomredis spill", ALLOCSET_DEFAULT_SIZES);
	SpillReader reader = spill_begin_reading(spill);
	Spill *overflow = NULL;

	for (Marks marks; (marks = spill_read(&reader)).count > 0; MemoryContextReset(scratch))
	{
		MemoryContextSwitchTo(scratch);
		if (clock_reached(*renewed_us + call->lease_ms * US_PER_MS / RENEWALS_PER_LEASE))
		{
			*renewed_us = clock_us();
			draft_renew_layers(call);
		}
		marks = add_to_layer(call, layer, marks);
		MemoryContextSwitchTo(caller);
		if (marks.count > 0 && overflow == NULL)
			overflow = spill_create(layer->level + 1);
		if (marks.count > 0)
			spill_add(overflow, marks);
	}
	MemoryContextDelete(scratch);
	return overflow;
}

/* Each level spreads the values anew, so all of them finish one layer before any goes on. */
static void
sized_add_spill(StoreCall *call, const Spill *spill)
{
	int64 renewed_us = clock_us();
	int restarts = 0;
	Spill *overflow;
	Layer layer;

	Assert(generation_is_draft(call->generation));
	ensure_definition(call);
	layer = sized_next_layer(call, starting_place(call, false));
	overflow = add_spill_to_layer(call, &layer, spill, &renewed_us);
	while (overflow != NULL)
	{
		Spill *current = overflow;

		if (layer_has_expired(call->generation, &layer))
			sized_note_restart(call, &restarts);
		layer = sized_next_layer(call, layer);
		overflow = add_spill_to_layer(call, &layer, current, &renewed_us);
		spill_free(current);
	}

	/* Only now is it known how many of the values were distinct.  Nobody else sees a draft. */
	if (!call->generation->definition.shape.growth)
		refuse_if_past_limit(call);
}

static void
sized_remove(StoreCall *call, Marks marks, bool *removed)
{
	LayerUpdate update = {.call = call,
	                      .action = ACTION_REMOVE,
	                      .atomic = true,
	                      .marks = marks,
	                      .count = marks.count,
	                      .outcomes = palloc0(marks.count)};

	if (call->generation->definition.shape.counting)
	{
		update.layer = call->generation->definition.layers[0];
		sized_update_layer(&update);
	}
	for (int i = 0; i < marks.count; i++)
		removed[i] = update.outcomes[i] == OUTCOME_CHANGED;
}

/* Require room for the layers that it would take to hold "excess" more values. */
static void
require_room_to_grow(StoreCall *call, const Layer *last, double excess)
{
	const SizedShape *shape = &call->generation->definition.shape;
	Layer layer = *last;
	double bytes = 0;

	while (excess > 0)
	{
		layer = sizing_plan(shape, layer.level + 1);
		bytes += (double) layer_bytes(&layer);
		excess -= sizing_capacity(shape, layer.level);
	}
	layer.id = last->id;
	if (bytes > 0)
		sized_require_room(call, &layer, bytes);
}

static bool
try_check(StoreCall *call, Marks marks)
{
	Layer layer = sized_next_layer(call, starting_place(call, false));
	const Definition *definition = &call->generation->definition;
	Layer *layers = palloc(definition->layer_count * sizeof(Layer));
	int layer_count = 0;
	double fill;

	for (int l = 0; l < definition->layer_count; l++)
	{
		if (definition->layers[l].slice >= layer.slice)
			layers[layer_count++] = definition->layers[l];
	}
	if (!sized_check_write(call, layers, layer_count, marks, &fill))
		return false;
	layer = layers[layer_count - 1];

	call->generation->occupancy.values = sizing_count(&layer, fill);

	/* We cannot tell how many of the values are new, so assume that all are. */
	if (layer.limit > 0)
		require_room_to_grow(call, &layer,
		                     sizing_count(&layer, fill) + marks.count -
		                         sizing_count(&layer, layer.limit / cells_per_block(&layer)));
	return true;
}

static void
sized_check_add(StoreCall *call, Marks marks)
{
	if (lacks_usable_definition(call->generation))
		sized_refresh(call);
	for (int restarts = 0; !try_check(call, marks);)
		sized_note_restart(call, &restarts);
	require_capacity(call, marks);
}

/* ----
 * Where a merge puts its layers, and whether that would break a sized filter's error rate.
 *
 * A merged layer is folded into the filter's layer of the same slice and level.
 * Slices that grow start small, so two of them may not fit in one, and those
 * that release 1.0 made have another geometry.  Such a layer joins the filter
 * as a twin: a further layer of the same slice and level.
 * ----
 */

/* Folding may raise a layer's error to this many times that of a full one, to save a twin. */
#define FOLD_TOLERANCE 1.25

/* Layers that are to become one. */
typedef struct Fold
{
	const Layer *layer; /* the one that takes in the others */
	List *others;
	ChunkCells *first_block; /* of their union, once it has been needed */
} Fold;

/* A layer's error when this many cells are set in each block. */
static double
error_at_fill(const Layer *layer, double cells)
{
	return sizing_error(layer, sizing_count(layer, cells / cells_per_block(layer)));
}

/* The most that a growing filter's layer errs when inserts have filled it. */
static double
error_when_sealed(const Layer *layer)
{
	return error_at_fill(layer, layer->limit + layer->hashes);
}

static ChunkCells *
read_first_block(StoreCall *call, const Layer *layer)
{
	ChunkCells *chunk = palloc(sizeof(ChunkCells));

	chunk_read(call, layer, 0, chunk);
	return chunk;
}

/* Add a layer to a fold if it fits there.  Blocks fill evenly, so only the first is measured. */
static bool
try_fold(StoreCall *call, Fold *fold, const Layer *layer)
{
	if (!layers_correspond(fold->layer, layer))
		return false;
	if (slices_grow(&call->generation->definition.shape))
	{
		ChunkCells *both;
		double cells;

		if (!layers_have_same_geometry(fold->layer, layer))
			return false;
		if (fold->first_block == NULL)
			fold->first_block = read_first_block(call, fold->layer);
		both = read_first_block(call, layer);
		cells_union(both->cells, fold->first_block->cells, both->length, 1);
		cells = (double) cells_in_use(both->cells, both->length, 1);
		if (error_at_fill(layer, cells) > FOLD_TOLERANCE * error_when_sealed(layer))
		{
			pfree(both);
			return false;
		}
		pfree(fold->first_block);
		fold->first_block = both;
	}
	fold->others = lappend(fold->others, unconstify(Layer *, layer));
	return true;
}

static const Layer *
sized_find_counterpart(StoreCall *call, const Layer *layer)
{
	const Definition *definition = &call->generation->definition;
	const Layer *found = definition_find_layer(definition, layer->id);

	for (int l = 0; found == NULL && l < definition->layer_count; l++)
	{
		/* A copy, since reading a block that has expired makes us read the definition again. */
		Layer candidate = definition->layers[l];

		if (try_fold(call, &(Fold){.layer = &candidate}, layer))
			found = definition_find_layer(definition, candidate.id);
	}
	return found;
}

/* The layers that the filter would have if its merges were committed.  Returns their number. */
static int
plan_folds(StoreCall *call, Fold **folds)
{
	Layer *layers;
	int count = generation_readable_layers(call->generation, &layers);
	int own = 0;
	int planned = 0;

	while (own < count && definition_find_layer(&call->generation->definition, layers[own].id))
		own++;
	*folds = palloc(count * sizeof(Fold));
	for (int l = 0; l < count; l++)
	{
		bool folded = false;

		for (int f = 0; l >= own && f < planned && !folded; f++)
			folded = try_fold(call, &(*folds)[f], &layers[l]);
		if (!folded)
			(*folds)[planned++] = (Fold){.layer = &layers[l]};
	}
	return planned;
}

/* How many values the layers of a fold would hold if they were one. */
static double
count_union(StoreCall *call, const Fold *fold)
{
	List *layers = lcons(unconstify(Layer *, fold->layer), list_copy(fold->others));

	return sizing_count(fold->layer, layers_union_fill(call, layers, 1));
}

/* How far the levels of a growing filter can err beyond their shares, given each fold's error. */
static double
excess_error(const SizedShape *shape, const Fold *folds, const double *errors, int count)
{
	double excess = 0;

	for (int f = 0; f < count; f++)
	{
		const Layer *layer = folds[f].layer;
		Layer planned = sizing_plan(shape, layer->level);
		double error = 0;
		int first = f;
		int twins = 0;

		for (int other = 0; other < count; other++)
		{
			if (!layers_correspond(folds[other].layer, layer))
				continue;
			error += errors[other];
			first = Min(first, other);
			twins++;
		}

		/* Twins are sealed, but inserts may yet fill a layer that stands alone. */
		if (twins == 1)
			error = Max(error, error_when_sealed(layer));
		if (first == f)
			excess += Max(0, error - error_when_sealed(&planned));
	}
	return excess;
}

/* A union cannot move values to a larger layer, so it can overfill one even with growth. */
static void
sized_check_union(StoreCall *call)
{
	const SizedShape *shape = &call->generation->definition.shape;
	Fold *folds;
	int count;
	double *errors;
	double error_rate = 0;

	sized_refuse_published(call, &call->generation->definition);
	if (!shape->growth)
	{
		refuse_if_past_limit(call);
		return;
	}
	count = plan_folds(call, &folds);
	errors = palloc(count * sizeof(double));
	for (int f = 0; f < count; f++)
	{
		errors[f] = sizing_error(folds[f].layer, count_union(call, &folds[f]));
		error_rate += errors[f] * (1 - error_rate);
	}
	if (count > MAX_LAYERS || excess_error(shape, folds, errors, count) >
	                              sized_error_rate(shape, call->options) -
	                                  (1 - sizing_spare_share(shape)) * shape->error_rate)
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_RESOURCES),
		     errmsg("the merge takes filter \"%s\" past its capacity", call->name),
		     errdetail("The union's error rate is %.2g before any further insert, and the "
		               "filter was made for %g.",
		               error_rate, shape->error_rate),
		     errhint("Create both filters with a capacity that holds the values of both.  Or "
		             "accept more false positives: ALTER FOREIGN TABLE %s OPTIONS "
		             "(SET error_rate '%.1g');",
		             call->sql_name, Min(2 * (error_rate + shape->error_rate), MAX_ERROR_RATE))));
}

/* ----
 * The sized store: its keys, look-ups, statistics and table of methods.
 * ----
 */

/* The name of the latest block asked for.  Most of it is the same for the next. */
typedef struct KeyBuffer
{
	uint64 layer_id;
	size_t prefix_length;
	char text[FLEXIBLE_ARRAY_MEMBER];
} KeyBuffer;

static void
sized_init(Store *store, Definition *definition)
{
	size_t prefix_length = strlen(store->key) + 1 + LAYER_ID_DIGITS + 1;
	KeyBuffer *buffer = palloc0(sizeof(KeyBuffer) + prefix_length + MAXINT8LEN + 1);

	buffer->prefix_length = prefix_length;
	store->state = buffer;
	store->layout = &sized_layout;
}

static const char *
sized_block_key(Store *store, const Layer *layer, uint32 block)
{
	KeyBuffer *buffer = store->state;

	if (buffer->layer_id != layer->id)
		snprintf(buffer->text, buffer->prefix_length + 1, "%s:%0*llx:", store->key, LAYER_ID_DIGITS,
		         (unsigned long long) layer->id);
	buffer->layer_id = layer->id;
	pg_lltoa(block, buffer->text + buffer->prefix_length);
	return buffer->text;
}

/* One round trip reads every window and confirms the definition.  False if that had changed. */
static bool
try_fetch(StoreCall *call, Marks marks, int64 oldest_slice, int *counts)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	Layer *layers;
	int layer_count = generation_readable_layers(call->generation, &layers);
	int request;

	for (; layer_count > 0 && layers->slice < oldest_slice; layers++)
		layer_count--;
	for (int l = 0; l < layer_count; l++)
		sized_request_windows(batch, call, &layers[l], marks,
		                      palloc((size_t) marks.count * window_bytes(&layers[l])));
	request = sized_request_definition(batch, call);
	redis_batch_run(batch);
	if (!sized_receive_definition(call, batch, request))
		return false;

	memset(counts, 0, marks.count * sizeof(int));
	request = 0;
	for (int l = 0; l < layer_count; l++)
	{
		for (int i = 0; i < marks.count; i++)
		{
			Window window = window_of(&layers[l], store_mark(call->store, marks, i));
			const RedisReply *reply =
				redis_reply_string(batch, request++, window_bytes(&layers[l]));

			if (reply->length < window_bytes(&layers[l]))
				return sized_block_missing(call, layers[l].id, window.block);
			counts[i] += window_count(&layers[l], window.pattern, (const uint8 *) reply->string);
		}
	}
	redis_batch_free(batch);
	return true;
}

static void
sized_fetch(StoreCall *call, Marks marks, int *counts)
{
	if (call->generation->definition.layer_count == 0)
		sized_refresh(call);
	for (int restarts = 0; !try_fetch(call, marks, 0, counts);)
		sized_note_restart(call, &restarts);
}

/* A value that only an older time slice has takes room in the current one. */
static void
fetch_from_current_slice(StoreCall *call, Marks marks, int *counts)
{
	for (int restarts = 0; !try_fetch(call, marks, generation_slice(call->generation), counts);)
		sized_note_restart(call, &restarts);
}

const uint8 *
sized_read_trailers(StoreCall *call, const Layer *layers, int count)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	uint8 *trailers;
	int request;

	for (int l = 0; l < count; l++)
	{
		for (uint32 block = 0; block < layers[l].blocks; block++)
			request_range(batch, block_key(call, &layers[l], block), layers[l].block_bytes,
			              TRAILER_BYTES);
	}
	request = sized_request_definition(batch, call);
	redis_batch_run(batch);
	if (!sized_receive_definition(call, batch, request))
		return NULL;

	trailers = palloc((size_t) request * TRAILER_BYTES);
	request = 0;
	for (int l = 0; l < count; l++)
	{
		for (uint32 block = 0; block < layers[l].blocks; block++, request++)
		{
			const RedisReply *reply = redis_reply_string(batch, request, TRAILER_BYTES);

			if (reply->length < TRAILER_BYTES && !sized_block_missing(call, layers[l].id, block))
				return NULL;
			memcpy(trailers + (size_t) request * TRAILER_BYTES, reply->string, TRAILER_BYTES);
		}
	}
	redis_batch_free(batch);
	return trailers;
}

/* How many values a layer holds, by the trailers from *trailers on, which is moved past them. */
static double
count_values(const Layer *layer, const uint8 **trailers)
{
	double cells = 0;

	for (uint32 block = 0; block < layer->blocks; block++, *trailers += TRAILER_BYTES)
		cells += trailer_read(*trailers).fill;
	return sizing_count(layer, cells / cells_per_block(layer) / layer->blocks);
}

/* Find how full a filter without growth is, with its merges.  False if its layers have changed. */
static bool
try_measure(StoreCall *call)
{
	Generation *generation = call->generation;
	const SizedShape *shape = &generation->definition.shape;
	Fold *folds;
	int count = plan_folds(call, &folds);
	double current = 0;
	double other_error = 0;

	for (int f = 0; f < count; f++)
	{
		const Layer *layer = folds[f].layer;
		const uint8 *trailers;
		double values;

		if (folds[f].others != NIL)
			values = count_union(call, &folds[f]);
		else if ((trailers = sized_read_trailers(call, layer, 1)) != NULL)
			values = count_values(layer, &trailers);
		else
			return false;
		if (layer->slice == generation_slice(generation))
			current = values;
		else
			other_error += sizing_error(layer, values);
	}
	generation->occupancy =
		sizing_occupancy(shape, sized_error_rate(shape, call->options),
	                     &generation->definition.layers[0], current, other_error);

	generation->measured = generation->definition.generation;

	/* A merge can overfill the older slices alone. */
	if (other_error > generation->occupancy.error_rate)
		generation->occupancy.values = Max(current, (double) shape->capacity);
	return true;
}

static const Occupancy *
measure(StoreCall *call)
{
	for (int restarts = 0; !try_measure(call);)
		sized_note_restart(call, &restarts);
	return &call->generation->occupancy;
}

/* The blocks that were last visited tell roughly how full the filter is, which mostly will do. */
static void
require_capacity(StoreCall *call, Marks marks)
{
	const Generation *generation = call->generation;
	const SizedShape *shape = &generation->definition.shape;
	const Occupancy *last = &generation->occupancy;
	double values = last->values + marks.count;

	if (shape->growth)
		return;
	if (generation->merge_layers == NIL && sizing_surely_fits(shape, values))
		return;

	/* A filter whose rate has been raised goes on far past its capacity. */
	if (generation->merge_layers == NIL && shape->ttl_ms == 0 && values < 0.9 * last->limit &&
	    last->error_rate == sized_error_rate(shape, call->options) &&
	    generation->measured == generation->definition.generation)
		return;
	measure(call);
	capacity_require(call, marks, fetch_from_current_slice);
}

static void
refuse_if_past_limit(StoreCall *call)
{
	const Occupancy *occupancy = measure(call);

	if (occupancy->values > occupancy->limit)
		capacity_report_full(call->name, call->sql_name, call->options, *occupancy, 0);
}

static bool
try_describe(StoreCall *call, FilterInfo *info)
{
	Layer *layers;
	const uint8 *trailers;
	double slice_error = 0;

	*info = (FilterInfo){.layers = generation_readable_layers(call->generation, &layers),
	                     .shape = call->generation->definition.shape};
	trailers = sized_read_trailers(call, layers, info->layers);
	if (trailers == NULL)
		return false;
	for (int l = 0; l < info->layers; l++)
	{
		double count = count_values(&layers[l], &trailers);
		double error = sizing_error(&layers[l], count);

		if (layers[l].level == 0)
			slice_error = 0;

		/* Values that an earlier level mistook for its own never got this far. */
		info->count += count / (1 - Min(slice_error, MAX_ERROR_RATE));
		slice_error += error * (1 - slice_error);
		info->error_rate += error * (1 - info->error_rate);
		info->blocks += layers[l].blocks;
		info->bytes += (int64) layers[l].blocks * (layers[l].block_bytes + TRAILER_BYTES);
	}
	return true;
}

static void
sized_describe(StoreCall *call, FilterInfo *info)
{
	sized_refresh(call);
	for (int restarts = 0; !try_describe(call, info);)
		sized_note_restart(call, &restarts);
}

/* A sized layer is allocated whole. */
static bool
sized_has_cells(StoreCall *call)
{
	return true;
}

const StoreMethods sized_methods = {
	.init = sized_init,
	.require_free_key = sized_require_free_key,
	.refresh = sized_refresh,
	.describe = sized_describe,
	.fetch = sized_fetch,
	.claim = sized_claim,
	.check_add = sized_check_add,
	.add = sized_add,
	.add_spill = sized_add_spill,
	.remove = sized_remove,
	.begin_draft = sized_begin_draft,
	.renew_draft = draft_renew_layers,
	.discard_draft = draft_unlink_layers,
	.prepare_switch = sized_prepare_switch,
	.finish_switch = sized_finish_switch,
	.cancel_switch = sized_cancel_switch,
};

const BitmapMethods sized_bitmap_methods = {
	.block_key = sized_block_key,
	.block_missing = sized_block_missing,
	.has_cells = sized_has_cells,
	.read_chunk = sized_read_chunk,
	.write_chunk = sized_write_chunk,
	.check_blocks = sized_check_blocks,
	.find_counterpart = sized_find_counterpart,
	.check_union = sized_check_union,
};
