/*
 * storage_triggers.c
 *	  The constraint, triggers and event triggers that look after owned filters' storage.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "options/catalog.h"
#include "filter/filter.h"
#include "owned/link.h"
#include "owned/mirror.h"
#include "owned/owned_filter.h"
#include "owned/owned_lifecycle.h"
#include "owned/storage.h"
#include "owned/storage_triggers.h"

BF_FUNCTION_INFO_V1(bf_storage_loading);
BF_FUNCTION_INFO_V1(bf_storage_guard);
PG_FUNCTION_INFO_V1(bf_storage_follow);

/* A CHECK constraint.  It acts on the first row of each statement. */
Datum
bf_storage_loading(PG_FUNCTION_ARGS)
{
	Oid storage_id = PG_GETARG_OID(0);
	Oid table_id;

	if (fcinfo->flinfo->fn_extra != NULL)
		PG_RETURN_BOOL(true);
	table_id = link_find_filter(storage_id);
	if (OidIsValid(table_id))
	{
		PreventCommandIfReadOnly("bf_storage_loading()");
		if (pg_class_aclcheck(storage_id, GetUserId(), ACL_INSERT) != ACLCHECK_OK)
			aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(storage_id));
		owned_reload(table_id);

		/*
		 * A dump's session needs no note, since triggers recognise its settings.  A note would
		 * also outlast the restore on a pooled connection.
		 */
		if (!restore_in_progress())
			restore_note_load(table_id);
	}
	fcinfo->flinfo->fn_extra = fcinfo->flinfo;
	PG_RETURN_BOOL(true);
}

Datum
bf_storage_guard(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	Oid table_id;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("bf_storage_guard() must be called as a trigger")));

	/*
	 * Discard replicated rows.  A subscriber keeps its own filter, and with the publisher's marks
	 * it would skip the table's rows when they arrive.
	 */
	if (TRIGGER_FIRED_FOR_ROW(call->tg_event))
		return PointerGetDatum(IsLogicalWorker() ? NULL : call->tg_trigtuple);

	table_id = link_find_filter(RelationGetRelid(call->tg_relation));
	if (OidIsValid(table_id) && TRIGGER_FIRED_BY_TRUNCATE(call->tg_event))
		owned_storage_truncated(table_id);
	else if (OidIsValid(table_id))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("cannot change the rows of \"%s\"",
		                       RelationGetRelationName(call->tg_relation)),
		                errdetail("It is the storage of filter \"%s\".", get_rel_name(table_id)),
		                errhint("To empty the filter, TRUNCATE it.")));
	return PointerGetDatum(NULL);
}

/*
 * The drop is not refused.  A dump made with --clean drops the storage before its filter, and a
 * drop is also the remedy for storage that cannot be read.
 */
static void
warn_of_lost_storage(Oid table_id)
{
	if (!restore_in_progress())
		ereport(WARNING,
		        (errmsg("filter \"%s\" has lost its storage", get_rel_name(table_id)),
		         errdetail("Its values are gone, and every use of it will fail."),
		         errhint("Fill it again with bf_rebuild if it guards a table, or TRUNCATE the "
		                 "filter to start empty.")));
}

static void
note_drops(List *filters)
{
	SPI_connect();
	if (SPI_execute("SELECT object_type, schema_name, object_name"
	                " FROM pg_catalog.pg_event_trigger_dropped_objects()",
	                true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not list the dropped objects");
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		HeapTuple row = SPI_tuptable->vals[i];
		char *type = SPI_getvalue(row, SPI_tuptable->tupdesc, 1);
		char *schema = SPI_getvalue(row, SPI_tuptable->tupdesc, 2);
		char *name = SPI_getvalue(row, SPI_tuptable->tupdesc, 3);
		ListCell *cell;

		if (strcmp(type, "table") != 0 || schema == NULL || name == NULL)
			continue;
		foreach(cell, filters)
		{
			if (link_note_drop(lfirst_oid(cell), get_namespace_oid(schema, true), name))
				warn_of_lost_storage(lfirst_oid(cell));
		}
	}
	SPI_finish();
}

static bool
can_part_filter_from_storage(const EventTriggerData *event)
{
	bool is_start = strcmp(event->event, "ddl_command_start") == 0;

	switch (event->tag)
	{
		case CMDTAG_ALTER_FOREIGN_TABLE:
		case CMDTAG_ALTER_TABLE:
			return true;
		case CMDTAG_CREATE_FOREIGN_TABLE:
		case CMDTAG_CREATE_TABLE:
			return !is_start;
		case CMDTAG_DROP_EXTENSION:
		case CMDTAG_DROP_FOREIGN_TABLE:
		case CMDTAG_DROP_OWNED:
		case CMDTAG_DROP_SCHEMA:
		case CMDTAG_DROP_SERVER:
			return is_start;
		default:
			return false;
	}
}

void
storage_follow_ddl(EventTriggerData *event)
{
	bool is_drop = strcmp(event->event, "sql_drop") == 0;
	List *filters = is_drop || can_part_filter_from_storage(event) ? link_all_filters() : NIL;
	ListCell *cell;

	if (filters == NIL)
		return;
	directory_watch_drops();
	if (is_drop)
	{
		note_drops(filters);
		return;
	}
	foreach(cell, filters)
	{
		link_restore(lfirst_oid(cell));
		link_follow(lfirst_oid(cell));
	}
}

Datum
bf_storage_follow(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("bf_storage_follow() must be called as an event trigger")));
	filter_follow_ddl((EventTriggerData *) fcinfo->context);
	PG_RETURN_VOID();
}
