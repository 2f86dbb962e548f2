/*
 * overload.c
 *	  Refusing to fill a filter through somebody else's bf_key.
 *
 * bf_key takes any types, so a bf_key(text) that another role creates in the
 * extension's schema is a closer match.  Version 1.0's bf_dedup_table would run
 * it with its caller's rights.  A database that has not been updated still has
 * that function, which loads this library before it parses its INSERT.  The check
 * comes right after parsing, because planning can already run a function's code.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "guard/overload.h"
#include "guard/relation.h"
#include "options/catalog.h"

#define KEY_FUNCTION "bf_key"

static post_parse_analyze_hook_type next_hook;

static bool
is_key_overload(Oid function_id)
{
	return get_func_namespace(function_id) == extension_schema() &&
	       strcmp(get_func_name(function_id), KEY_FUNCTION) == 0 &&
	       function_id != extension_function(KEY_FUNCTION, 1, (Oid[]){ANYOID});
}

static bool
refuse_key_overloads(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, refuse_key_overloads, context, 0);
	if (IsA(node, FuncExpr) && is_key_overload(((FuncExpr *) node)->funcid))
		ereport(ERROR,
		        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		         errmsg("function %s is not the extension's bf_key",
		                format_procedure_qualified(((FuncExpr *) node)->funcid)),
		         errdetail("It would run with your rights, and choose what the filter holds."),
		         errhint("Drop or rename it.  After ALTER EXTENSION bloomredis UPDATE, "
		                 "bf_dedup_table is not affected by it.")));
	return expression_tree_walker(node, refuse_key_overloads, context);
}

static void
check_insert_into_filter(ParseState *parser, Query *query, JumbleState *jumble)
{
	const RangeTblEntry *target;

	if (next_hook != NULL)
		next_hook(parser, query, jumble);
	if (query->commandType != CMD_INSERT)
		return;
	target = rt_fetch(query->resultRelation, query->rtable);
	if (target->relkind == RELKIND_FOREIGN_TABLE && table_is_filter(target->relid))
		refuse_key_overloads((Node *) query, NULL);
}

void
overload_check_init(void)
{
	next_hook = post_parse_analyze_hook;
	post_parse_analyze_hook = check_insert_into_filter;
}
