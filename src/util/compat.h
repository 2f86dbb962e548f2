/*
 * compat.h
 *	  Every difference between the supported versions of PostgreSQL and hiredis.
 */
#ifndef UTIL_COMPAT_H
#define UTIL_COMPAT_H

#include <hiredis/hiredis.h>

#include "utils/guc.h"

#if PG_VERSION_NUM < 140000
#error "bloomredis needs PostgreSQL 14 or later"
#endif

#if HIREDIS_MAJOR < 1
typedef int HiredisArrayLength;
#else
typedef size_t HiredisArrayLength;
#endif

#if PG_VERSION_NUM < 150000
#define MarkGUCPrefixReserved(prefix) EmitWarningsOnPlaceholders(prefix)
#define GetWALInsertionTimeLine() ThisTimeLineID
#define ModifyTableMergeActions(plan) NIL
#define MergeActionQualPlace(action) (action)
#define WindowAggStopsEarly(plan) false
#else
#include "access/xlogrecovery.h"
#define ModifyTableMergeActions(plan) ((plan)->mergeActionLists)
#define MergeActionQualPlace(action) (&((MergeAction *) (action))->qual)
#define WindowAggStopsEarly(plan) (((const WindowAgg *) (plan))->runCondition != NIL)
#endif

#if PG_VERSION_NUM < 160000
#define generate_join_implied_equalities_compat generate_join_implied_equalities
#define object_ownercheck_relation(relation, role) pg_class_ownercheck(relation, role)
#define object_aclcheck_server(server, role, mode) pg_foreign_server_aclcheck(server, role, mode)
#define object_aclcheck_function(function, role, mode) pg_proc_aclcheck(function, role, mode)
#define stringToQualifiedNameListCompat(string) stringToQualifiedNameList(string)
#define tuplesort_getdatum_compat(sort, value, is_null)                                            \
	tuplesort_getdatum(sort, true, value, is_null, NULL)

/* TRUNCATE a table that the caller has locked, without telling logical replication. */
#define truncate_unpublished(table)                                                                \
	ExecuteTruncateGuts(list_make1(table), list_make1_oid(RelationGetRelid(table)), NIL,           \
	                    DROP_RESTRICT, false)

/* The role whose rights apply to a foreign table that a statement writes. */
#define ExecGetResultRelCheckAsUser(target, estate)                                                \
	((target)->ri_RangeTableIndex > 0 &&                                                           \
	         OidIsValid(exec_rt_fetch((target)->ri_RangeTableIndex, estate)->checkAsUser)          \
	     ? exec_rt_fetch((target)->ri_RangeTableIndex, estate)->checkAsUser                        \
	     : GetUserId())
#else
#include "varatt.h"
#define generate_join_implied_equalities_compat(root, both, outer, inner)                          \
	generate_join_implied_equalities(root, both, outer, inner, NULL)
#define object_ownercheck_relation(relation, role)                                                 \
	object_ownercheck(RelationRelationId, relation, role)
#define object_aclcheck_server(server, role, mode)                                                 \
	object_aclcheck(ForeignServerRelationId, server, role, mode)
#define object_aclcheck_function(function, role, mode)                                             \
	object_aclcheck(ProcedureRelationId, function, role, mode)
#define stringToQualifiedNameListCompat(string) stringToQualifiedNameList(string, NULL)
#define tuplesort_getdatum_compat(sort, value, is_null)                                            \
	tuplesort_getdatum(sort, true, true, value, is_null, NULL)
#define truncate_unpublished(table)                                                                \
	ExecuteTruncateGuts(list_make1(table), list_make1_oid(RelationGetRelid(table)), NIL,           \
	                    DROP_RESTRICT, false, false)
#endif

#if PG_VERSION_NUM < 170000
#define TransamVariables ShmemVariableCache
#define CreateSessionWaitEventSet(events) CreateWaitEventSet(TopMemoryContext, events)
#define WaitEventExtensionNew(name) PG_WAIT_EXTENSION
#define LockHeldByMeCompat(tag, mode) LockHeldByMe(tag, mode)
#define AlterTableCmdSetsExpression(command) ((void) (command), false)
#else
#define CreateSessionWaitEventSet(events) CreateWaitEventSet(NULL, events)
#define LockHeldByMeCompat(tag, mode) LockHeldByMe(tag, mode, false)
#define AlterTableCmdSetsExpression(command) ((command)->subtype == AT_SetExpression)
#endif

#if PG_VERSION_NUM < 180000
#define EXECUTOR_RUN_ONCE_PARAMETER , bool execute_once
#define EXECUTOR_RUN_ONCE_ARGUMENT , execute_once
#define index_beginscan_compat(table, index, snapshot, keys)                                       \
	index_beginscan(table, index, snapshot, keys, 0)
#define ExecCheckIndexConstraintsCompat ExecCheckIndexConstraints
#else
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#define EXECUTOR_RUN_ONCE_PARAMETER
#define EXECUTOR_RUN_ONCE_ARGUMENT
#define index_beginscan_compat(table, index, snapshot, keys)                                       \
	index_beginscan(table, index, snapshot, NULL, keys, 0)
#define ExecCheckIndexConstraintsCompat(target, row, executor, other, indexes)                     \
	ExecCheckIndexConstraints(target, row, executor, other, &(ItemPointerData){0}, indexes)
#endif

#if PG_VERSION_NUM < 190000
#define PLANNER_EXPLAIN_PARAMETER
#define PLANNER_EXPLAIN_ARGUMENT
#define LWLockNewTrancheIdCompat(name) LWLockNewTrancheId()
#else
#define PLANNER_EXPLAIN_PARAMETER , ExplainState *explain
#define PLANNER_EXPLAIN_ARGUMENT , explain
#define LWLockNewTrancheIdCompat(name) LWLockNewTrancheId(name)
#define LWLockRegisterTranche(tranche, name) ((void) 0)

/* These have gained a last argument.  Their declarations must come before the macros. */
#include "access/genam.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "executor/tuptable.h"
#define index_beginscan(...) index_beginscan(__VA_ARGS__, SO_NONE)
#define table_beginscan(...) table_beginscan(__VA_ARGS__, SO_NONE)
#define MakeTupleTableSlot(...) MakeTupleTableSlot(__VA_ARGS__, 0)
#define FuncnameGetCandidates(...) FuncnameGetCandidates(__VA_ARGS__, &(int){0})
#endif

/*
 * Every setting of ours needs this flag, since a function in a parallel query may be the first to
 * load the library.  PostgreSQL would then discard the configured values and keep the defaults.
 * The minor releases that lack the flag only warn.
 */
#ifndef GUC_ALLOW_IN_PARALLEL
#define GUC_ALLOW_IN_PARALLEL 0
#endif

#endif
