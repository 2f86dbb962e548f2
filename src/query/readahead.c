/*
 * readahead.c
 *	  The read-ahead node at run time.
 *
 * It reads a batch of rows, has their answers fetched, and then evaluates its
 * conditions and target list for one row at a time, with that row's answers
 * posted as offers.  An offer names its value and filter and says how long it
 * holds, so it is right whichever call takes it up.
 *
 * For bf_contains it needs no offers: the answers are a column of the batch.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/guc.h"

#include "options/settings.h"
#include "query/probe.h"
#include "query/readahead.h"
#include "query/rows.h"
#include "redis/redis.h"
#include "util/clock.h"
#include "util/compat.h"

/* ----
 * One plan node's share of the backend's counters, for EXPLAIN ANALYZE.
 * ----
 */

typedef enum Figure
{
	FIGURE_LOOKUPS,
	FIGURE_ROUND_TRIPS,
	FIGURE_BYTES_COPIED,
	FIGURE_WAIT_US,
	FIGURE_ROWS_PASSED,
	FIGURE_OUTAGES,
	FIGURE_KINDS
} Figure;

/* In a parallel query's shared memory: what workers have counted, and the leader has yet to. */
typedef struct WorkerFigures
{
	pg_atomic_uint64 of_node[FIGURE_KINDS];
	pg_atomic_uint64 of_backend[FIGURE_KINDS];
} WorkerFigures;

typedef struct Meter
{
	bool running;
	int64 figures[FIGURE_KINDS];
	WorkerFigures *workers; /* NULL outside a parallel query */
} Meter;

static int64 *const backend_figures[FIGURE_KINDS] = {
	[FIGURE_LOOKUPS] = &filter_stats.lookups,
	[FIGURE_ROUND_TRIPS] = &redis_stats.round_trips,
	[FIGURE_BYTES_COPIED] = &filter_stats.bytes_copied,
	[FIGURE_WAIT_US] = &redis_stats.wait_us,
	[FIGURE_ROWS_PASSED] = &filter_stats.rows_passed,
	[FIGURE_OUTAGES] = &filter_stats.outages,
};

/* In a worker: how much of those its nodes have reported. */
static int64 reported_figures[FIGURE_KINDS];

static void
add_counters(Meter *meter, int sign)
{
	for (int f = 0; f < FIGURE_KINDS; f++)
		meter->figures[f] += sign * *backend_figures[f];
}

/* Each does nothing if repeated. */
static void
meter_start(Meter *meter)
{
	if (!meter->running)
		add_counters(meter, -1);
	meter->running = true;
}

static void
meter_stop(Meter *meter)
{
	if (meter->running)
		add_counters(meter, 1);
	meter->running = false;
}

/* In the leader: set up the place where workers will report. */
static void
meter_expect_workers(Meter *meter, WorkerFigures *workers)
{
	for (int f = 0; f < FIGURE_KINDS; f++)
	{
		pg_atomic_init_u64(&workers->of_node[f], 0);
		pg_atomic_init_u64(&workers->of_backend[f], 0);
	}
	meter->workers = workers;
}

/* A worker reports its counts, and the leader adds those reported so far to its own. */
static void
meter_exchange(Meter *meter)
{
	WorkerFigures *workers = meter->workers;

	if (workers == NULL)
		return;
	meter_stop(meter);
	for (int f = 0; f < FIGURE_KINDS; f++)
	{
		if (IsParallelWorker())
		{
			pg_atomic_fetch_add_u64(&workers->of_node[f], meter->figures[f]);
			pg_atomic_fetch_add_u64(&workers->of_backend[f],
			                        *backend_figures[f] - reported_figures[f]);
			meter->figures[f] = 0;
			reported_figures[f] = *backend_figures[f];
		}
		else
		{
			meter->figures[f] += (int64) pg_atomic_read_u64(&workers->of_node[f]);
			*backend_figures[f] += (int64) pg_atomic_read_u64(&workers->of_backend[f]);
		}
	}

	/* The leader's Gather node frees the shared memory next. */
	if (!IsParallelWorker())
		meter->workers = NULL;
}

static void
meter_explain(Meter *meter, ExplainState *output)
{
	if (!output->analyze)
		return;
	meter_stop(meter);
	ExplainPropertyInteger("Look-ups", NULL, meter->figures[FIGURE_LOOKUPS], output);
	ExplainPropertyInteger("Round Trips", NULL, meter->figures[FIGURE_ROUND_TRIPS], output);
	ExplainPropertyInteger("Bytes Copied", NULL, meter->figures[FIGURE_BYTES_COPIED], output);
	if (output->timing)
		ExplainPropertyFloat("Redis Wait Time", "ms",
		                     (double) meter->figures[FIGURE_WAIT_US] / US_PER_MS, 3, output);
}

/* ----
 * The read-ahead node at run time.
 * ----
 */

#define NODE_NAME "Bloom Read-Ahead"

/* Batches grow slowly where rows read ahead may be wasted. */
#define GROWTH_TO_END 8
#define GROWTH_OTHERWISE 2

/* An everyday INSERT should take one round trip. */
#define FIRST_INSERT_ROWS 1024

/* Rows passed straight through before batches are considered again. */
#define PASS_ROWS 512

typedef struct ReadAhead
{
	CustomScanState scan;
	ReadAheadSpec spec;
	Rows rows;
	Probe *probes;
	OfferList offers;
	bool calls_late; /* calls are made for a row even after it has met the conditions */
	MemoryContextCallback on_release;
	Meter meter;

	int batch_rows;  /* in the next batch, or 0 before the first */
	int passing;     /* rows still to be passed straight through */
	int64 rows_read; /* in this scan, or more */
	bool turned;     /* this scan has gone backward, and so reads no more batches */
} ReadAhead;

bool enable_readahead;

/* Only ever compared.  After an error it may name a query that has ended, which does no harm. */
static const EState *unlimited_query;

static void
withdraw_offers(void *argument)
{
	if (posted_offers == &((ReadAhead *) argument)->offers)
		posted_offers = NULL;
}

static void
start_scan(ReadAhead *node)
{
	withdraw_offers(node);
	rows_discard(&node->rows);
	for (int p = 0; p < node->spec.probe_count; p++)
		probe_restart(&node->probes[p]);
	node->batch_rows = 0;
	node->passing = 0;
	node->rows_read = 0;
	node->rows.child_rows = 0;
	node->turned = false;

	/* ExecSetTupleBound() does not look through a custom scan, so pass the LIMIT on. */
	if (node->spec.bound > 0)
		ExecSetTupleBound(node->spec.bound, outerPlanState(node));
}

static inline void
post_offers(ReadAhead *node)
{
	for (int p = 0; p < node->spec.probe_count; p++)
		probe_offer(&node->probes[p], node->rows.next - 1);
	posted_offers = &node->offers;
}

static void
renew_offers(void *node)
{
	post_offers(node);
}

static void
readahead_begin(CustomScanState *scan, EState *estate, int flags)
{
	ReadAhead *node = (ReadAhead *) scan;
	CustomScan *plan = (CustomScan *) scan->ss.ps.plan;
	Datum spec = linitial_node(Const, plan->custom_private)->constvalue;

	memcpy(&node->spec, VARDATA_ANY(DatumGetPointer(spec)), sizeof(ReadAheadSpec));
	outerPlanState(scan) = ExecInitNode(outerPlan(plan), estate, flags);
	rows_init(&node->rows, scan, &node->spec);
	scan->ss.ps.ps_ExprContext->ecxt_scantuple = node->rows.slot;

	node->calls_late =
		node->spec.feeds_parent || contain_volatile_functions((Node *) plan->scan.plan.targetlist);
	node->offers.count = node->spec.probe_count;
	node->offers.owner = node;
	node->offers.offers = palloc(node->offers.count * sizeof(Offer));
	node->probes = palloc(node->offers.count * sizeof(Probe));
	for (int p = 0; p < node->offers.count; p++)
	{
		node->probes[p] = (Probe){.spec = node->spec.probes[p],
		                          .offer = &node->offers.offers[p],
		                          .context = estate->es_query_cxt};
	}

	/* After an error the node is never ended, only freed. */
	node->on_release = (MemoryContextCallback){.func = withdraw_offers, .arg = node};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, &node->on_release);
	start_scan(node);
}

static bool
reads_all(const ReadAhead *node)
{
	return node->spec.extent == EXTENT_ALL ||
	       (node->spec.extent == EXTENT_AS_ASKED && node->scan.ss.ps.state == unlimited_query);
}

/* If every row will be read and looked up, a large first batch wastes nothing. */
static void
choose_first_batch(ReadAhead *node)
{
	bool is_large = reads_all(node) && node->spec.probe_count > 0;

	for (int p = 0; p < node->spec.probe_count; p++)
		is_large &= !node->spec.probes[p].guarded;
	is_large |= node->spec.feeds_triggers;

	node->batch_rows = is_large ? FIRST_INSERT_ROWS : 1;
	node->offers.renew = is_large ? renew_offers : NULL;
	for (int p = 0; is_large && p < node->spec.probe_count; p++)
		node->probes[p].span = FIRST_INSERT_ROWS;
}

/* The size of the next batch, or 0 to pass rows straight through. */
static int
choose_batch_rows(ReadAhead *node, bool *is_local)
{
	int most = node->rows.matcher != NULL ? LOCAL_BATCH_ROWS : 0;

	if (node->batch_rows == 0)
		choose_first_batch(node);
	if (!enable_readahead || node->turned || node->scan.ss.ps.state->es_epq_active != NULL ||
	    (node->spec.may_fail && !reads_all(node)))
		return 0;
	for (int p = 0; p < node->spec.probe_count; p++)
	{
		int wanted = probe_wanted_rows(&node->probes[p]);

		most = Max(most, wanted);
	}
	*is_local = most == LOCAL_BATCH_ROWS;
	if (node->spec.bound > 0)
		most = (int) Min(most, Max(node->spec.bound - node->rows_read, 0));
	return Min(most, node->batch_rows);
}

static void
read_batch(ReadAhead *node, int wanted, bool is_local)
{
	bool to_end = reads_all(node);
	double expected_rows = to_end ? node->scan.ss.ps.plan->plan_rows : 0;

	if (node->rows.matcher != NULL && node->rows_read == 0)
		node->rows.matcher->expected_rows = expected_rows;
	rows_read(&node->rows, wanted, is_local);
	for (int p = 0; p < node->spec.probe_count; p++)
	{
		Probe *probe = &node->probes[p];

		probe_take_rows(probe, &node->rows);
		if (node->rows_read == 0)
			probe->expected_rows = probe->spec.guarded ? 0 : expected_rows;
	}
	node->rows_read += node->rows.count;
	node->batch_rows = Min(wanted * (to_end ? GROWTH_TO_END : GROWTH_OTHERWISE), MAX_FETCH);
}

/* The batch has been used up: read another, or set about passing rows. */
static pg_noinline void
refill_batch(ReadAhead *node)
{
	bool is_local = false;
	int wanted = choose_batch_rows(node, &is_local);

	withdraw_offers(node);
	if (wanted > 0)
	{
		read_batch(node, wanted, is_local);
		return;
	}
	rows_discard(&node->rows);
	node->passing = PASS_ROWS;
	node->rows_read += PASS_ROWS;
	for (int p = 0; p < node->spec.probe_count; p++)
		node->probes[p].rest_rows -= Min(node->probes[p].rest_rows, PASS_ROWS);
}

/* Make the next row the current one.  False at the end. */
static inline bool
take_row(ReadAhead *node)
{
	Rows *rows = &node->rows;

	if (unlikely(ScanDirectionIsBackward(node->scan.ss.ps.state->es_direction)))
	{
		withdraw_offers(node);
		rows_unread(rows);
		node->turned = true;
		return rows_pass(rows);
	}
	if (rows->next == rows->count && node->passing == 0 && !rows->ended)
		refill_batch(node);
	if (node->passing > 0)
	{
		node->passing--;
		return rows_pass(rows);
	}
	if (rows->next == rows->count)
	{
		withdraw_offers(node);
		ExecClearTuple(rows->slot);
		rows_discard(rows);
		return false;
	}
	rows_advance(rows);
	return true;
}

/* Skip rows that the first condition is known to reject.  True if the next meets every one. */
static inline bool
screen_rows(ReadAhead *node)
{
	PlanState *state = &node->scan.ss.ps;
	Rows *rows = &node->rows;
	int first = rows->next;
	bool is_only_condition = list_length(state->plan->qual) == 1;
	bool passes;

	if (first == rows->count || ScanDirectionIsBackward(state->state->es_direction))
		return false;
	if (rows->matcher != NULL)
	{
		rows->next = rows->matcher->next_kept[first];
		passes = rows->next < rows->count && is_only_condition;
	}
	else
		passes = probe_screen(&node->probes[0], &rows->next, is_only_condition);
	InstrCountFiltered1(state, rows->next - first);
	return passes;
}

static TupleTableSlot *
readahead_execute(CustomScanState *scan)
{
	ReadAhead *node = (ReadAhead *) scan;
	PlanState *state = &scan->ss.ps;
	bool metered = state->instrument != NULL;
	TupleTableSlot *result;

	if (metered)
		meter_start(&node->meter);
	for (;;)
	{
		bool passes;

		CHECK_FOR_INTERRUPTS();
		if (!state->ps_ExprContext->ecxt_per_tuple_memory->isReset)
			ResetExprContext(state->ps_ExprContext);
		passes = screen_rows(node);

		/* Leave the child's look-ups out of this node's figures. */
		if (metered)
			meter_stop(&node->meter);
		if (!take_row(node))
			return NULL;
		if (metered)
			meter_start(&node->meter);

		if (node->rows.count > 0 && node->offers.count > 0 && (!passes || node->calls_late))
			post_offers(node);
		if (passes || ExecQual(state->qual, state->ps_ExprContext))
			break;
		InstrCountFiltered1(state, 1);
	}
	result = state->ps_ProjInfo != NULL ? ExecProject(state->ps_ProjInfo) : node->rows.slot;
	if (metered && !node->spec.feeds_parent)
		meter_stop(&node->meter);
	return result;
}

static void
readahead_rescan(CustomScanState *scan)
{
	start_scan((ReadAhead *) scan);
	ExecClearTuple(scan->ss.ss_ScanTupleSlot);
	if (outerPlanState(scan)->chgParam == NULL)
		ExecReScan(outerPlanState(scan));
}

static void
readahead_end(CustomScanState *scan)
{
	withdraw_offers(scan);
	ExecEndNode(outerPlanState(scan));
}

static Size
readahead_estimate_shared(CustomScanState *scan, ParallelContext *context)
{
	return sizeof(WorkerFigures);
}

static void
readahead_begin_shared(CustomScanState *scan, ParallelContext *context, void *shared)
{
	meter_expect_workers(&((ReadAhead *) scan)->meter, shared);
}

static void
readahead_begin_worker(CustomScanState *scan, shm_toc *contents, void *shared)
{
	((ReadAhead *) scan)->meter.workers = shared;
}

static void
readahead_shutdown(CustomScanState *scan)
{
	meter_exchange(&((ReadAhead *) scan)->meter);
}

static void
readahead_explain(CustomScanState *scan, List *ancestors, ExplainState *output)
{
	ReadAhead *node = (ReadAhead *) scan;

	if (node->spec.probe_count > 0)
		meter_explain(&node->meter, output);
}

static const CustomExecMethods execution_methods = {
	.CustomName = NODE_NAME,
	.BeginCustomScan = readahead_begin,
	.ExecCustomScan = readahead_execute,
	.ReScanCustomScan = readahead_rescan,
	.EndCustomScan = readahead_end,
	.EstimateDSMCustomScan = readahead_estimate_shared,
	.InitializeDSMCustomScan = readahead_begin_shared,
	.InitializeWorkerCustomScan = readahead_begin_worker,
	.ShutdownCustomScan = readahead_shutdown,
	.ExplainCustomScan = readahead_explain};

static Node *
readahead_create_state(CustomScan *plan)
{
	ReadAhead *node = (ReadAhead *) newNode(sizeof(ReadAhead), T_CustomScanState);

	node->scan.methods = &execution_methods;
	return (Node *) node;
}

const CustomScanMethods read_ahead_methods = {.CustomName = NODE_NAME,
                                              .CreateCustomScanState = readahead_create_state};

const CustomScanMethods marking_methods = {.CustomName = "Bloom Marking",
                                           .CreateCustomScanState = readahead_create_state};

const EState *
readahead_set_unlimited_query(const EState *query)
{
	const EState *previous = unlimited_query;

	unlimited_query = query;
	return previous;
}

void
readahead_init(void)
{
	DefineCustomBoolVariable("bloomredis.enable_readahead",
	                         "Reads rows ahead, to make their look-ups in batches.", NULL,
	                         &enable_readahead, true, PGC_USERSET,
	                         GUC_EXPLAIN | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
	RegisterCustomScanMethods(&read_ahead_methods);
	RegisterCustomScanMethods(&marking_methods);
}
