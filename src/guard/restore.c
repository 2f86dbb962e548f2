/*
 * restore.c
 *	  The warning for rows that are taken to come from a dump.
 *
 * A dump never resets its settings, so a pooled backend passes them on to its
 * next client.  Nothing tells the backend that the client has changed, which is
 * why every transaction gets the warning.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "guard/restore.h"

static List *warned_tables; /* in this transaction */

static void
forget_warned_tables(void *argument)
{
	warned_tables = NIL;
}

void
restore_warn_unchecked(Oid table_id)
{
	static MemoryContextCallback on_transaction_end = {.func = forget_warned_tables};
	bool is_first = warned_tables == NIL;
	MemoryContext caller;

	if (list_member_oid(warned_tables, table_id))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	warned_tables = lappend_oid(warned_tables, table_id);
	MemoryContextSwitchTo(caller);
	if (is_first)
		MemoryContextRegisterResetCallback(TopTransactionContext, &on_transaction_end);

	ereport(WARNING,
	        (errmsg("rows inserted into \"%s\" are neither checked nor recorded by its filter",
	                get_rel_name(table_id)),
	         errdetail("This session has the settings of a restore: check_function_bodies is off "
	                   "and search_path is empty."),
	         errhint("During a restore, that is as it should be.  Otherwise a dump was loaded "
	                 "through this pooled connection: run RESET ALL, and rebuild the filter.")));
}
