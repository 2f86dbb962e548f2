/*
 * marking.c
 *	  Making marking conditions go last.
 *
 * PostgreSQL evaluates a condition as far down the plan as it can.  There,
 * WHERE bf_insert(url) would mark rows that a join or a LIMIT then discards,
 * and later loads would skip them.  So we move such a condition up, one node at
 * a time, past joins, other conditions, sorts and row locks, and out of
 * subqueries.  The values that it needs travel with the row, as junk columns.
 *
 * This is done on the finished plan because the first statement of a connection
 * loads the library in the middle of planning, when it is too late to rewrite
 * the query.  Where a condition cannot go far enough, discard.c refuses the plan.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"

#include "query/calls.h"
#include "query/query.h"
#include "query/plan_tree.h"
#include "util/compat.h"

/* ----
 * Joins that repeat the rows of a subquery.
 *
 * If a view of new URLs is joined to their tags, each URL should come with all
 * of its tags.  Above that join, the view's condition would keep only the first.
 * A finished plan does not show where a view ended, so we look while planning.
 * ----
 */

static bool
matches_at_most_once(PlannerInfo *root, Relids outer, RelOptInfo *inner)
{
	Relids both = bms_union(outer, inner->relids);
	List *clauses = generate_join_implied_equalities_compat(root, both, outer, inner);

	return innerrel_is_unique(root, both, outer, inner, JOIN_INNER,
	                          list_concat(clauses, inner->joininfo), false);
}

/* Whether joining the rest of the query level to these relations may repeat one of their rows. */
static bool
may_fan_out(PlannerInfo *root, Relids relids)
{
	Relids joined = bms_intersect(relids, root->all_baserels);
	Relids others = bms_difference(root->all_baserels, relids);
	ListCell *cell;
	int id = -1;

	foreach(cell, root->join_info_list)
	{
		SpecialJoinInfo *join = lfirst(cell);

		if (bms_overlap(join->syn_righthand, relids) && !bms_overlap(join->syn_lefthand, relids))
			return true;
		if (join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI)
			others = bms_del_members(others, join->syn_righthand);
	}

	/* Each relation that is joined on its key may supply the key of another, so start again. */
	while (!bms_is_empty(joined) && (id = bms_next_member(others, id)) >= 0)
	{
		if (matches_at_most_once(root, joined, root->simple_rel_array[id]))
		{
			joined = bms_add_member(bms_copy(joined), id);
			others = bms_del_member(others, id);
			id = -1;
		}
	}
	return !bms_is_empty(others);
}

/* LIMIT NULL is none, and a GROUP BY whose aggregates go unused is only a DISTINCT. */
static bool
lets_conditions_out(PlannerInfo *root, const Query *query)
{
	Node *limit = eval_const_expressions(root, query->limitCount);

	return query->commandType == CMD_SELECT &&
	       (limit == NULL || (IsA(limit, Const) && ((Const *) limit)->constisnull)) &&
	       (!query->hasAggs || query->groupClause != NIL || query->havingQual != NULL);
}

typedef struct CteSearch
{
	PlannerInfo *root;
	List *visited;
} CteSearch;

/*
 * Whether a range table entry reads, however indirectly, a WITH query that a condition could move
 * out of.  To be safe, we try each of the WITH queries in scope that have the name.
 */
static bool
reads_marking_cte(Node *node, void *context)
{
	CteSearch *search = context;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, reads_marking_cte, context,
		                         QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, reads_marking_cte, context);
	for (PlannerInfo *root = search->root; root != NULL; root = root->parent_root)
	{
		foreach(cell, ((RangeTblEntry *) node)->rtekind == RTE_CTE ? root->parse->cteList : NIL)
		{
			CommonTableExpr *cte = lfirst(cell);

			if (strcmp(cte->ctename, ((RangeTblEntry *) node)->ctename) != 0 ||
			    !lets_conditions_out(root, (Query *) cte->ctequery) ||
			    list_member_ptr(search->visited, cte))
				continue;
			search->visited = lappend(search->visited, cte);
			if (will_mark(cte->ctequery, NULL) || reads_marking_cte(cte->ctequery, context))
				return true;
		}
	}
	return false;
}

/* Called when a query level has been planned. */
void
note_fan_out(PlannerInfo *root)
{
	uint32 flags = 0;
	ListCell *cell;

	foreach(cell, merged_marking_subqueries(root))
	{
		if (may_fan_out(root, lfirst(cell)))
			flags |= MARKER_FANS_OUT;
	}
	for (int id = -1; (id = bms_next_member(root->all_baserels, id)) >= 0;)
	{
		RangeTblEntry *entry = root->simple_rte_array[id];
		CteSearch search = {.root = root};
		Query *query = entry->subquery;

		if ((entry->rtekind != RTE_CTE && (query == NULL || !lets_conditions_out(root, query))) ||
		    !may_fan_out(root, bms_make_singleton(id)))
			continue;
		if (will_mark((Node *) query, NULL))
			flags |= MARKER_FANS_OUT;
		if (reads_marking_cte(query != NULL ? (Node *) query : (Node *) entry, &search))
			flags |= MARKER_CTE_FANS_OUT;
	}
	marker_set(&root->glob->invalItems, NULL, flags);
}

/* ----
 * Moving a condition from a node to its parent.
 *
 * On its way, a condition is the last of some node's, even of a node such as
 * Sort that evaluates none.  If it gets no further than that, it is settled in
 * a Result, which rewrite.c turns into a node of ours.
 * ----
 */

/* The name of the junk columns. */
static char carried_name[] = "bloomredis";

/* A node's marking condition as its parent would have it, and the columns that this takes. */
typedef struct Lift
{
	int varno;
	List *targets;
	Node *condition;
} Lift;

static bool
is_same_value(Node *one, Node *other)
{
	if (IsA(one, Var) && IsA(other, Var))
		return ((Var *) one)->varno == ((Var *) other)->varno &&
		       ((Var *) one)->varattno == ((Var *) other)->varattno;
	return equal(one, other) && !contain_volatile_functions(one);
}

/* Whether only the node that has this expression can compute it. */
static bool
is_tied_to_node(const Node *node)
{
	return IsA(node, Var) || IsA(node, Aggref) || IsA(node, GroupingFunc) || IsA(node, SubPlan) ||
	       (IsA(node, Param) && ((const Param *) node)->paramkind == PARAM_EXEC);
}

static Node *
carry_value(Lift *lift, Node *value)
{
	TargetEntry *entry =
		makeTargetEntry((Expr *) value, list_length(lift->targets) + 1, carried_name, true);

	lift->targets = lappend(lift->targets, entry);
	return (Node *) makeVarFromTargetEntry(lift->varno, entry);
}

static Node *
lift_value(Node *node, void *context)
{
	Lift *lift = context;
	ListCell *cell;

	if (node == NULL || IsA(node, Const))
		return node;
	foreach(cell, lift->targets)
	{
		if (is_same_value(node, (Node *) lfirst_node(TargetEntry, cell)->expr))
			return (Node *) makeVarFromTargetEntry(lift->varno, lfirst(cell));
	}
	if (!is_tied_to_node(node))
		return expression_tree_mutator(node, lift_value, context);
	return carry_value(lift, node);
}

/*
 * A default such as nextval() must be computed only for the rows that are new, so a condition
 * stays below it.  ORDER BY random() is different, since it decides which rows come first.
 */
static bool
has_volatile_output(const Plan *plan)
{
	ListCell *cell;

	foreach(cell, plan->targetlist)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->ressortgroupref == 0 && contain_volatile_functions((Node *) entry->expr))
			return true;
	}
	return false;
}

/*
 * Changes nothing yet.  The result has no condition if the child has none that can move.  With
 * "whole", the child computes the call's value, so the condition does not show how.
 */
static Lift
plan_lift(const Plan *plan, Plan *child, bool whole)
{
	List *conditions = *plan_conditions(child);
	Node *last = conditions != NIL ? llast(conditions) : NULL;
	Lift lift = {plan_input_varno(plan, child), .targets = list_copy(child->targetlist)};

	if (marking_calls(last) == NIL || has_volatile_output(child))
		return lift;
	if (whole && is_marking_call(last))
	{
		FuncExpr *call = copyObject((FuncExpr *) last);
		Node *value = carry_value(&lift, llast(call->args));

		call->args =
			lappend((List *) lift_value((Node *) list_delete_last(call->args), &lift), value);
		lift.condition = (Node *) call;
	}
	else
		lift.condition = lift_value(last, &lift);
	return lift;
}

static void
finish_lift(Plan *child, const Lift *lift)
{
	List **conditions = plan_conditions(child);

	*conditions = list_delete_last(list_copy(*conditions));
	child->targetlist = lift->targets;
}

/* Whether the node returns its input as it is, and evaluates no conditions. */
static bool
passes_rows_on(const Plan *plan)
{
	return IsA(plan, Sort) || IsA(plan, IncrementalSort) || IsA(plan, Unique) ||
	       IsA(plan, LockRows) || IsA(plan, Append) || IsA(plan, MergeAppend) || IsA(plan, Hash) ||
	       IsA(plan, Material) || IsA(plan, Memoize);
}

/*
 * A join gets the condition as its qual, not as a join clause: a merge join on a unique key does
 * not go back to an inner row that has failed one of those.
 */
static void
add_condition(Plan *plan, const Lift *lift)
{
	plan->qual = lappend(list_copy(plan->qual), lift->condition);
	for (int i = list_length(plan->targetlist);
	     passes_rows_on(plan) && i < list_length(lift->targets); i++)
	{
		TargetEntry *entry = flatCopyTargetEntry(list_nth(lift->targets, i));

		entry->expr = (Expr *) makeVarFromTargetEntry(OUTER_VAR, entry);
		plan->targetlist = lappend(list_copy(plan->targetlist), entry);
	}
}

static void
settle_condition(Plan **place)
{
	Plan *plan = *place;
	List *targets;

	if (plan->qual == NIL || !passes_rows_on(plan))
		return;
	*place = plan_pass_through(plan);
	(*place)->qual = plan->qual;
	plan->qual = NIL;
	targets = (*place)->targetlist;
	while (targets != NIL && llast_node(TargetEntry, targets)->resname == carried_name)
		targets = list_delete_last(targets);
	(*place)->targetlist = targets;
}

/* ----
 * How far a condition goes.
 * ----
 */

typedef struct Mover
{
	PlannedStmt *statement;
	int *reads;      /* by subplan: 1 for a CTE that is read just once */
	Bitmapset *done; /* the subplans that have been dealt with */
} Mover;

/* What a node's parent wants of it. */
typedef enum Wish
{
	WISH_NOTHING,
	WISH_CONDITION,  /* it will take the marking condition, if it can */
	WISH_NO_NEW_NODE /* it is a join that will not, and may mark and restore its input */
} Wish;

static void move_within(Mover *mover, Plan *plan, Wish wish);

static void
put_marking_last(List **conditions)
{
	List *early = NIL;
	List *late = NIL;
	ListCell *cell;

	foreach(cell, *conditions)
	{
		if (marking_calls(lfirst(cell)) != NIL || has_marking_wrapper(lfirst(cell), NULL))
			late = lappend(late, lfirst(cell));
		else
			early = lappend(early, lfirst(cell));
	}
	*conditions = list_concat(early, late);
}

/* DISTINCT url and a condition on url alone give the same rows in either order. */
static bool
stays_the_same_above(Plan *plan, Node *condition)
{
	Bitmapset *keys = plan_distinct_columns(plan);
	ListCell *cell;

	foreach(cell, pull_var_clause(condition, 0))
	{
		if (keys != NULL && !bms_is_member(lfirst_node(Var, cell)->varattno, keys))
			return false;
	}
	return true;
}

/* Whether each row of a join holds a real row of this side. */
static bool
join_returns_side(const Join *join, const Plan *child)
{
	bool is_left =
		join->jointype == JOIN_LEFT || join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI;

	if (join->jointype == JOIN_INNER || join->jointype == JOIN_FULL)
		return join->jointype == JOIN_INNER;
	return is_left == (child == join->plan.lefttree);
}

static Wish
wish_of(const Mover *mover, Plan *plan, const Plan *child, Wish parents)
{
	switch (nodeTag(plan))
	{
		case T_NestLoop:
		case T_HashJoin:
		case T_MergeJoin:
			return join_returns_side((Join *) plan, child) &&
			               !marker_has(mover->statement, NULL, MARKER_FANS_OUT)
			           ? WISH_CONDITION
			           : WISH_NO_NEW_NODE;
		case T_Sort:
		case T_IncrementalSort:
		case T_MergeAppend:
		case T_LockRows:
			return parents == WISH_NO_NEW_NODE ? parents : WISH_CONDITION;
		case T_Unique:
		case T_Group:
		case T_Agg:
			return plan_distinct_columns(plan) != NULL ? WISH_CONDITION : WISH_NOTHING;
		case T_SubqueryScan:
		case T_CteScan:
		case T_Result:
		case T_Append:
		case T_Hash:
		case T_Material:
		case T_Memoize:
			/* These lose no row, unless by a condition of their own. */
			return plan->qual != NIL ? WISH_CONDITION : parents;
		default:
			return WISH_NOTHING;
	}
}

/* A Lift for each of these children, or NULL unless they all give the same condition. */
static Lift *
plan_lifts(Plan *plan, List *places, bool whole)
{
	Lift *lifts = palloc(list_length(places) * sizeof(Lift));

	for (int i = 0; i < list_length(places); i++)
	{
		lifts[i] = plan_lift(plan, *(Plan **) list_nth(places, i), whole);
		if (lifts[i].condition == NULL || !equal(lifts[i].condition, lifts[0].condition))
			return NULL;
	}
	return stays_the_same_above(plan, lifts[0].condition) ? lifts : NULL;
}

/*
 * Take the condition of these children.  There are several only under an Append.  Each partition of
 * a table has a copy, and so has each branch of a UNION ALL, though with its own way to the value.
 */
static void
move_from(Mover *mover, Plan *plan, List *places, Wish parents)
{
	Wish wish = wish_of(mover, plan, *(Plan **) linitial(places), parents);
	Lift *lifts = NULL;
	ListCell *cell;

	foreach(cell, places)
		move_within(mover, *(Plan **) lfirst(cell), wish);
	if (wish == WISH_CONDITION)
		lifts = plan_lifts(plan, places, false);
	if (wish == WISH_CONDITION && lifts == NULL && list_length(places) > 1)
		lifts = plan_lifts(plan, places, true);
	foreach(cell, places)
	{
		if (lifts != NULL)
			finish_lift(*(Plan **) lfirst(cell), &lifts[foreach_current_index(cell)]);
		else
			settle_condition(lfirst(cell));
	}
	if (lifts != NULL)
		add_condition(plan, &lifts[0]);
}

static void
move_out_of_cte(Mover *mover, CteScan *scan, Wish wish)
{
	int index = scan->ctePlanId - 1;

	if (mover->reads[index] != 1 || marker_has(mover->statement, NULL, MARKER_CTE_FANS_OUT))
		return;
	mover->done = bms_add_member(mover->done, index);
	move_from(mover, (Plan *) scan,
	          list_make1(&lfirst(list_nth_cell(mover->statement->subplans, index))), wish);
}

/* Afterwards, a marking condition that can come this far is the last of the node's conditions. */
static void
move_within(Mover *mover, Plan *plan, Wish wish)
{
	List *places = plan_children(plan);
	ListCell *cell;

	put_marking_last(plan_conditions(plan));
	if (IsA(plan, ModifyTable))
	{
		foreach(cell, plan_action_conditions((ModifyTable *) plan))
			put_marking_last(lfirst(cell));
	}

	/* PL/pgSQL plans IF bf_insert(url) AND is_wanted as a select list. */
	foreach(cell, IsA(plan, ModifyTable) ? NIL : plan->targetlist)
	{
		Expr *value = lfirst_node(TargetEntry, cell)->expr;

		if (is_andclause(value))
			put_marking_last(&((BoolExpr *) value)->args);
	}
	if (IsA(plan, CteScan))
		move_out_of_cte(mover, (CteScan *) plan, wish);
	else if ((IsA(plan, Append) || IsA(plan, MergeAppend)) && places != NIL)
		move_from(mover, plan, places, wish);
	else
	{
		foreach(cell, places)
			move_from(mover, plan, list_make1(lfirst(cell)), wish);
	}
}

/* A scan that may be run again, as in a subquery or a recursion, counts as two. */
static void
count_cte_reads(Mover *mover, Plan *plan, int times)
{
	ListCell *cell;

	if (IsA(plan, CteScan))
		mover->reads[((CteScan *) plan)->ctePlanId - 1] += times;
	foreach(cell, plan_children(plan))
		count_cte_reads(mover, *(Plan **) lfirst(cell), IsA(plan, RecursiveUnion) ? 2 : times);
}

static void
move_to_top(Mover *mover, Plan **place)
{
	move_within(mover, *place, WISH_NOTHING);
	settle_condition(place);
}

/*
 * rewrite_statement() must follow.  A CTE comes before the subplans that read it, so both loops go
 * backward.
 */
void
move_marking_conditions(PlannedStmt *statement)
{
	int count = list_length(statement->subplans);
	Mover mover = {statement, .reads = palloc0(count * sizeof(int))};

	count_cte_reads(&mover, statement->planTree, 1);
	for (int i = count - 1; i >= 0; i--)
	{
		Plan *plan = list_nth(statement->subplans, i);

		if (plan != NULL)
			count_cte_reads(&mover, plan, mover.reads[i] > 0 || IsA(plan, ModifyTable) ? 1 : 2);
	}
	move_to_top(&mover, &statement->planTree);
	for (int i = count - 1; i >= 0; i--)
	{
		Plan **place = (Plan **) &lfirst(list_nth_cell(statement->subplans, i));

		if (*place != NULL && !bms_is_member(i, mover.done))
			move_to_top(&mover, place);
	}
}
