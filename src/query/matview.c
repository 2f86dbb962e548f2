/*
 * matview.c
 *	  Warning of materialized views that depend on bloomredis.filter.
 *
 * A dump does not record the setting, and a restore fills the view again.  The
 * view's query shows the calls that it makes itself, even if it is not run.
 * Those inside functions show only in a counter, once it has run.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "fmgr.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"

#include "filter/handle.h"
#include "options/settings.h"
#include "query/calls.h"

/* Noted when a command starts, for when it ends. */
static bool query_uses_setting;
static int64 uses_at_start;

static bool
uses_setting_walker(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, uses_setting_walker, context, 0);
	return is_default_filter_call(node) ||
	       expression_tree_walker(node, uses_setting_walker, context);
}

/* Whether the statement's query, or a view below it, makes a call that names no filter. */
static bool
statement_uses_setting(const Node *statement)
{
	Query *query;

	if (!IsA(statement, CreateTableAsStmt))
		return false;
	query = copyObject(castNode(Query, ((const CreateTableAsStmt *) statement)->query));
	AcquireRewriteLocks(query, true, false);
	return uses_setting_walker((Node *) QueryRewrite(query), NULL);
}

static RangeVar *
statement_view(const Node *statement)
{
	if (IsA(statement, CreateTableAsStmt))
		return ((const CreateTableAsStmt *) statement)->into->rel;
	return ((const RefreshMatViewStmt *) statement)->relation;
}

PG_FUNCTION_INFO_V1(bf_watch_matview);

/* An event trigger, at both the start and the end of CREATE and REFRESH MATERIALIZED VIEW. */
Datum
bf_watch_matview(PG_FUNCTION_ARGS)
{
	const EventTriggerData *event = (const EventTriggerData *) fcinfo->context;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo) || (event->tag != CMDTAG_CREATE_MATERIALIZED_VIEW &&
	                                         event->tag != CMDTAG_REFRESH_MATERIALIZED_VIEW))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("bf_watch_matview must be an event trigger on materialized views")));
	if (filter_settings.filter[0] == '\0')
		PG_RETURN_VOID();

	if (strcmp(event->event, "ddl_command_start") == 0)
	{
		query_uses_setting = statement_uses_setting(event->parsetree);
		uses_at_start = filter_stats.uses_of_setting;

		/* Make call sites that functions have cached look at the setting again, and be counted. */
		handle_epoch++;
	}
	else if (query_uses_setting || filter_stats.uses_of_setting > uses_at_start)
		ereport(
			WARNING,
			(errmsg("materialized view \"%s\" depends on the setting bloomredis.filter",
		            statement_view(event->parsetree)->relname),
		     errdetail(
				 "A restore, or a refresh without that setting, would fill it from bf_default."),
		     errhint("Name the filter in each call, as in bf_exists('name', value).")));
	PG_RETURN_VOID();
}
