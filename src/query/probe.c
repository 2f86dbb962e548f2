/*
 * probe.c
 *	  Fetching the answers for one column of a batch of rows, and offering them to the calls.
 *
 * A probe never opens a filter.  It posts an offer with no answer, and the first
 * call to be made with that value leaves its handle there.  So a call that is
 * never reached takes no lock, needs no right and contacts no server.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "options/settings.h"
#include "query/probe.h"
#include "util/value.h"

/* Answers fetched between two checks that enough of them are being used. */
#define REVIEW_LOOKUPS 512

/* If one in this many is, timings are not consulted: a busy moment can distort them. */
#define SURE_GAIN_RATIO 8

#define FIRST_SPAN 64
#define SPAN_GROWTH 8

#define FIRST_REST_ROWS 1024
#define LONGEST_REST_ROWS (64 * 1024)

/* Rows between the one offered and the one sought among this transaction's inserts. */
#define PREFETCH_DISTANCE 8

/* Matches no value. */
static const HashInput no_input = {NULL, SIZE_MAX, false};

static void
forget_filter(Probe *probe)
{
	*probe->offer = (Offer){.input = no_input};
	probe->fetched = 0;
	probe->end_row = 0;
	probe->span = FIRST_SPAN;
}

void
probe_restart(Probe *probe)
{
	forget_filter(probe);
	probe->rest_rows = 0;
}

static const Handle *
current_handle(Probe *probe)
{
	if (probe->offer->handle != NULL && probe->offer->handle_epoch != handle_epoch)
		forget_filter(probe);
	return probe->offer->handle;
}

static void
begin_rest(Probe *probe)
{
	probe->rest_rows = Max(probe->next_rest_rows, FIRST_REST_ROWS);
	probe->next_rest_rows = Min(probe->rest_rows * 2, LONGEST_REST_ROWS);
	forget_filter(probe);
}

/*
 * Rest if too few answers are being used.  Where another condition keeps most rows from the
 * call, a round trip for each of the others is cheaper.
 */
static void
review_use(Probe *probe, const Handle *handle)
{
	int uses = probe->offer->uses;

	if (uses * SURE_GAIN_RATIO < probe->fetched &&
	    filter_calls_are_cheaper(handle, uses, probe->fetched))
		begin_rest(probe);
	else
		probe->next_rest_rows = 0;
	probe->fetched = 0;
	probe->offer->uses = 0;
}

int
probe_wanted_rows(Probe *probe)
{
	const Handle *handle = current_handle(probe);

	if (probe->rest_rows > 0)
		return 0;
	return handle != NULL && filter_is_in_memory(handle) ? LOCAL_BATCH_ROWS : MAX_FETCH;
}

/* Some encodings have characters that UTF-8 lacks, and the call may never be made for this row. */
static bool
converts_safely(const HashInput *text)
{
	if (GetDatabaseEncoding() == PG_LATIN1)
		return true;
	for (size_t i = 0; i < text->length; i++)
	{
		if (IS_HIGHBIT_SET(text->bytes[i]))
			return false;
	}
	return true;
}

/* Make room for a fetch's marks and counts.  A batch can have many fetches, which reuse it. */
static void
reserve_marks(Probe *probe, int count, int mark_bytes)
{
	size_t size = count * (sizeof(int) + mark_bytes);

	if (size > probe->mark_capacity)
	{
		int *space = MemoryContextAlloc(probe->context, size);

		if (probe->counts != NULL)
			pfree(probe->counts);
		probe->counts = space;
		probe->mark_capacity = size;
	}
	probe->marks = (uint8 *) (probe->counts + count);
	probe->mark_bytes = mark_bytes;
}

static void
mark_rows(Probe *probe, const Layout *layout, int row, int end_row)
{
	int count = 0;

	reserve_marks(probe, end_row - row, layout->mark_bytes);
	while (row < end_row)
	{
		int marked = layout_mark_many(layout, &probe->inputs[row], end_row - row,
		                              probe->marks + count * layout->mark_bytes);

		while (marked-- > 0)
			probe->positions[row++] = count++;
		if (row < end_row)
			probe->positions[row++] = -1;
	}
	probe->mark_count = count;
}

void
probe_take_rows(Probe *probe, const Rows *rows)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->context);
	const NullableDatum *cell = rows->cells + probe->spec.column;
	int count = rows->count;
	int width = rows->width;
	bool is_text = probe->spec.is_text;
	bool converts = is_text && text_needs_conversion();
	HashInput *inputs = palloc(count * sizeof(HashInput));

	probe->inputs = inputs;
	probe->positions = palloc(count * sizeof(int));
	probe->next_stop = palloc(count * sizeof(int));
	for (int row = 0; row < count; row++, cell += width)
	{
		HashInput input = cell->isnull ? no_input : value_input(cell->value, false);

		input.is_text = is_text;
		if (unlikely(converts) && !cell->isnull)
			input = converts_safely(&input) ? text_as_utf8(input.bytes, input.length) : no_input;
		inputs[row] = input;
	}
	MemoryContextSwitchTo(caller);
	probe->row_count = rows->count;
	probe->end_row = 0;
}

/*
 * Whether the handle is that of the filter which the screen names.  Any call with the same value
 * may have left it.  A default that bloomredis.filter names follows search_path, so never counts.
 */
static bool
is_screening_filter(const Probe *probe, const Handle *handle)
{
	Oid table_id = probe->spec.table_id;

	if (probe->spec.screen == SCREEN_NONE || (handle->rights & ACL_SELECT) == 0)
		return false;
	if (!OidIsValid(table_id) && filter_settings.filter[0] == '\0')
		table_id = default_filter_id();
	return handle->table_id == table_id;
}

/* Fill in next_stop.  Going backward spares a branch that half the rows would mispredict. */
static void
find_stops(Probe *probe)
{
	bool keeps_seen = probe->spec.screen == SCREEN_KEEPS_SEEN;
	int first_row = probe->first_row;
	int stop = probe->end_row;

	for (int row = stop - 1; row >= first_row; row--)
	{
		int position = probe->positions[row];
		bool seen = position < 0 ? keeps_seen : probe->counts[position] > 0;

		stop ^= (stop ^ row) & -(seen == keeps_seen);
		probe->next_stop[row] = stop;
	}
}

static void
fetch_answers(Probe *probe, const Handle *handle, int first_row)
{
	int end_row = Min(first_row + probe->span, probe->row_count);
	double expected_rows = probe->expected_rows;

	mark_rows(probe, filter_layout(handle), first_row, end_row);
	probe->expected_rows = 0;
	if (!filter_read_ahead(handle, (Marks){probe->marks, probe->mark_count}, expected_rows,
	                       probe->counts, &probe->validity))
	{
		/* Leave the outage for the calls to handle. */
		begin_rest(probe);
		return;
	}
	probe->settles = is_screening_filter(probe, handle);
	probe->first_row = first_row;
	probe->end_row = end_row;
	probe->span = Min(probe->span * SPAN_GROWTH, MAX_FETCH);
	if (probe->settles)
		find_stops(probe);

	probe->fetched += probe->mark_count;
}

static pg_noinline void
renew_answers(Probe *probe, int row)
{
	const Handle *handle;

	/* Answers that went out of date: the next lot will probably last about as long. */
	if (row < probe->end_row)
		probe->span = Min(2 * (row - probe->first_row), MAX_FETCH);
	probe->end_row = 0;
	probe->offer->missed = false;

	handle = current_handle(probe);
	if (handle != NULL && probe->fetched >= REVIEW_LOOKUPS)
		review_use(probe, handle);
	if (probe->offer->handle != NULL)
		fetch_answers(probe, handle, row);
}

void
probe_offer(Probe *probe, int row)
{
	Offer *offer = probe->offer;

	if (row >= probe->end_row || offer->missed)
		renew_answers(probe, row);

	if (row < probe->end_row && probe->positions[row] >= 0)
	{
		int position = probe->positions[row];

		offer->input = probe->inputs[row];
		offer->mark = probe->marks + position * probe->mark_bytes;
		offer->count = probe->counts[position];
		offer->validity = &probe->validity;
		if (position + PREFETCH_DISTANCE < probe->mark_count && offer->handle_epoch == handle_epoch)
			filter_prefetch_call(offer->handle,
			                     offer->mark + PREFETCH_DISTANCE * probe->mark_bytes);
	}
	else if (probe->rest_rows > 0)
		probe->rest_rows--;
	else
	{
		offer->input = offer->handle == NULL ? probe->inputs[row] : no_input;
		offer->validity = NULL;
	}
}

/* Whether bf_exists would now return just what was fetched, with nothing to add or to refuse. */
static inline bool
answers_are_final(const Probe *probe)
{
	const Handle *handle = probe->offer->handle;

	return probe->settles && probe->offer->handle_epoch == handle_epoch &&
	       handle->role_id == GetUserId() && filter_answers_are_final(handle, &probe->validity);
}

bool
probe_screen(Probe *probe, int *row, bool take_passing)
{
	int next;
	int settled;
	bool passes;

	if (*row >= probe->end_row || !answers_are_final(probe))
		return false;
	next = probe->next_stop[*row];
	passes = take_passing && next < probe->end_row && probe->positions[next] >= 0;
	settled = next - *row + passes;
	probe->offer->uses += settled;
	filter_stats.lookups += settled;
	counters_add(probe->offer->handle->counters, COUNTER_LOOKUPS, settled);
	*row = next;
	return passes;
}
