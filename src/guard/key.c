/*
 * key.c
 *	  A guard's key: parsing it, printing it, and computing it for a row.
 *
 * What the user writes is parsed and never run.  What goes into the triggers is printed from the
 * resulting trees.  As with an index, expressions run as the role that writes the row.
 */
#include "postgres.h"

#include <openssl/evp.h>

#include "access/table.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "guard/key.h"
#include "guard/relation.h"
#include "util/value.h"

#define KEY_HINT "Write the key as in CREATE INDEX, for example 'tenant, lower(email)'."

/* Nearly all letters that have a case come before this code point. */
#define END_OF_CASED_LETTERS 0x2E00

/* An error's position would be in the statement that was made up around the key. */
static void
explain_key_error(void *text)
{
	errposition(0);
	errcontext("key \"%s\" of a guard", (const char *) text);
	if (*(const char *) text == '{' || *(const char *) text == '[' ||
	    (*(const char *) text == '(' && strchr(text, ',') != NULL))
		errhint(KEY_HINT "  Put no brackets around the list: 'a, b'.");
	else if (geterrcode() == ERRCODE_UNDEFINED_COLUMN)
		errhint(KEY_HINT "  A name with capitals needs double quotes.");
	else if (geterrcode() == ERRCODE_SYNTAX_ERROR)
		errhint(KEY_HINT "  An operator or a cast needs parentheses, as in '(id::text)'.");
	else if (geterrcode() != ERRCODE_UNDEFINED_FUNCTION)
		errhint(KEY_HINT);
}

static List *
parse_elements(const char *text)
{
	List *statements = raw_parser(psprintf("CREATE INDEX ON t (%s\n)", text), RAW_PARSE_DEFAULT);
	IndexStmt *index = castNode(IndexStmt, linitial_node(RawStmt, statements)->stmt);

	if (list_length(statements) > 1 || index->indexIncludingParams != NIL ||
	    index->options != NIL || index->whereClause != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
		                errmsg("a key can only be a list of columns and expressions")));
	return index->indexParams;
}

/* An element as a raw expression.  Its ordering, if it has one, means nothing here. */
static Node *
element_expression(const IndexElem *element)
{
	Node *expression = element->expr;

	if (element->opclass != NIL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("a key cannot name an operator class"),
		                errdetail("\"%s\" is read as one.  A comma may be missing before it, or "
		                          "double quotes around a name with spaces.",
		                          NameListToString(element->opclass))));
	if (element->name != NULL)
	{
		ColumnRef *column = makeNode(ColumnRef);

		column->fields = list_make1(makeString(element->name));
		column->location = -1;
		expression = (Node *) column;
	}
	if (element->collation != NIL)
	{
		CollateClause *collate = makeNode(CollateClause);

		collate->arg = expression;
		collate->collname = element->collation;
		collate->location = -1;
		expression = (Node *) collate;
	}
	return expression;
}

static void
check_part(Relation table, Node *part)
{
	char *text = key_deparse(RelationGetRelid(table), list_make1(part), NULL);
	List *columns = pull_var_clause(part, 0);
	SavedRole caller;
	ListCell *cell;
	bool is_mutable;

	if (columns == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		                errmsg("%s is the same for every row", text),
		                errhint("Name columns without single quotes.")));
	foreach(cell, columns)
	{
		if (lfirst_node(Var, cell)->varattno <= 0)
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			                errmsg("a key cannot use a system column or the whole row"),
			                errhint("List the columns that make a row a duplicate.")));
	}

	/* Planning fills in default arguments, and can call functions. */
	caller = become_owner_of(RelationGetRelid(table));
	is_mutable = contain_mutable_functions((Node *) expression_planner((Expr *) part));
	restore_role(caller);
	if (is_mutable)
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		                errmsg("%s can give different results for the same row", text),
		                errhint("Use only functions that are marked IMMUTABLE, as in an index.")));
	equality_require(exprType(part), exprCollation(part), text);
}

List *
key_parse(Relation table, const char *text)
{
	ErrorContextCallback context = {.previous = error_context_stack,
	                                .callback = explain_key_error,
	                                .arg = unconstify(char *, text)};
	ParseState *parser = make_parsestate(NULL);
	List *key = NIL;
	ListCell *cell;

	error_context_stack = &context;
	addNSItemToQuery(
		parser, addRangeTableEntryForRelation(parser, table, AccessShareLock, NULL, false, true),
		false, true, true);
	foreach(cell, parse_elements(text))
	{
		Node *part =
			transformExpr(parser, element_expression(lfirst(cell)), EXPR_KIND_INDEX_EXPRESSION);

		assign_expr_collations(parser, part);
		key = lappend(key, part);
	}
	free_parsestate(parser);
	error_context_stack = context.previous;

	if (list_length(key) > INDEX_MAX_KEYS)
		ereport(ERROR, (errcode(ERRCODE_TOO_MANY_COLUMNS),
		                errmsg("a key cannot have more than %d parts", INDEX_MAX_KEYS),
		                errhint("Use fewer columns, or join some in an expression.")));
	foreach(cell, key)
		check_part(table, lfirst(cell));
	return key;
}

/* Whether CREATE INDEX would take the expression without parentheses. */
static bool
stands_alone(const Node *part)
{
	return IsA(part, Var) ||
	       (IsA(part, FuncExpr) && ((const FuncExpr *) part)->funcformat == COERCE_EXPLICIT_CALL);
}

char *
key_deparse(Oid table_id, List *key, const char *qualifier)
{
	List *context = deparse_context_for(qualifier != NULL ? qualifier : "t", table_id);
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, key)
	{
		char *part = deparse_expression(lfirst(cell), context, qualifier != NULL, false);
		bool is_enclosed = IsA(lfirst(cell), OpExpr) || IsA(lfirst(cell), CollateExpr);

		if (text.len > 0)
			appendStringInfoString(&text, ", ");
		appendStringInfo(&text, is_enclosed || stands_alone(lfirst(cell)) ? "%s" : "(%s)", part);
	}
	return text.data;
}

List *
key_of_partition(Oid table_id, List *key, Relation partition)
{
	Relation table;

	if (RelationGetRelid(partition) == table_id)
		return key;
	table = table_open(table_id, AccessShareLock);
	key = map_partition_varattnos(key, 1, partition, table);
	table_close(table, NoLock);
	return key;
}

/* In an encoding such as EUC_JP, two characters can be the same one in UTF-8. */
static bool
conversion_can_merge(void)
{
	return text_needs_conversion() && pg_database_encoding_max_length() > 1;
}

/* If UTF-8 would bring back other text, add the key's own bytes.  No text has a zero byte. */
static HashInput
keep_apart(KeyText text, HashInput utf8)
{
	const char *back = pg_any_to_server(utf8.bytes, (int) utf8.length, PG_UTF8);
	StringInfoData both;

	if (back == utf8.bytes || key_texts_equal(text, (KeyText){back, (int) strlen(back)}))
		return utf8;
	initStringInfo(&both);
	appendBinaryStringInfo(&both, utf8.bytes, (int) utf8.length);
	appendStringInfoChar(&both, '\0');
	appendBinaryStringInfo(&both, text.bytes, text.length);
	return (HashInput){both.data, both.len, false};
}

static uint64
hash_string(uint64 hash, const char *string)
{
	return hash_combine64(
		hash, hash_bytes_extended((const unsigned char *) string, (int) strlen(string), 0));
}

/*
 * A collation's name and version say little: a dump can move between locales of one name, and most
 * new versions change only the order.  So go by what it does to letters.
 */
static uint64
hash_case_mapping(Oid collation)
{
	static Oid known_collation;
	static uint64 known_hash;
	bool is_utf8 = GetDatabaseEncoding() == PG_UTF8;
	pg_wchar end = is_utf8                                 ? END_OF_CASED_LETTERS
	               : pg_database_encoding_max_length() > 1 ? 128
	                                                       : 256;
	StringInfoData letters;

	if (collation == known_collation)
		return known_hash;
	initStringInfo(&letters);
	for (pg_wchar letter = 'A'; letter < end; letter++)
	{
		unsigned char bytes[MAX_MULTIBYTE_CHAR_LEN + 1] = {(unsigned char) letter};

		appendStringInfoString(&letters,
		                       (char *) (is_utf8 ? unicode_to_utf8(letter, bytes) : bytes));
	}
	known_hash = hash_string(hash_string(0, str_tolower(letters.data, letters.len, collation)),
	                         str_toupper(letters.data, letters.len, collation));
	known_collation = collation;
	return known_hash;
}

typedef struct Dependencies
{
	uint64 hash;
	List *functions;
	bool reads_strings; /* which can find too many functions for a hash */
} Dependencies;

static bool find_dependencies(Node *node, void *argument);
static bool add_function(Oid function_id, void *argument);

static bool
is_part_of_name(char c)
{
	return isalnum((unsigned char) c) || IS_HIGHBIT_SET(c) || strchr("_$.\"", c) != NULL;
}

/*
 * In a body that is a string, take each name before a parenthesis for a call.  A name without a
 * schema is looked for beside the caller, so that one tenant's function is not taken for another's.
 */
static void
add_named_functions(const char *body, Oid own_schema_id, Dependencies *found)
{
	check_stack_depth();
	for (const char *next = strchr(body, '('); next != NULL; next = strchr(next + 1, '('))
	{
		const char *start = next;
		CatCList *functions;
		Oid schema_id;
		List *name;

		while (start > body && isspace((unsigned char) start[-1]))
			start--;
		while (start > body && is_part_of_name(start[-1]))
			start--;
		if (!SplitIdentifierString(pnstrdup(start, next - start), '.', &name) || name == NIL)
			continue;
		schema_id = list_length(name) > 1 ? get_namespace_oid(linitial(name), true) : own_schema_id;
		functions = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(llast(name)));
		for (int i = 0; i < functions->n_members; i++)
		{
			Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&functions->members[i]->tuple);

			if (form->pronamespace == schema_id)
				add_function(form->oid, found);
		}
		ReleaseSysCacheList(functions);
	}
}

/*
 * By its source and not its OID, which a dump does not keep.  Only a body in standard SQL is stored
 * as a tree, and so shows which functions it calls.
 */
static bool
add_function(Oid function_id, void *argument)
{
	Dependencies *found = argument;
	HeapTuple function;
	Datum tree;
	Datum source;
	bool is_text;
	bool is_null;

	if (function_id < FirstNormalObjectId || list_member_oid(found->functions, function_id))
		return false;
	found->functions = lappend_oid(found->functions, function_id);
	function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function_id));
	if (!HeapTupleIsValid(function))
		elog(ERROR, "cache lookup failed for function %u", function_id);
	tree = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &is_text);
	source = is_text ? SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &is_null)
	                 : DirectFunctionCall1(pg_get_function_sqlbody, ObjectIdGetDatum(function_id));
	found->hash = hash_string(found->hash, TextDatumGetCString(source));
	if (is_text && found->reads_strings)
		add_named_functions(TextDatumGetCString(source),
		                    ((Form_pg_proc) GETSTRUCT(function))->pronamespace, found);
	return !is_text && find_dependencies(stringToNode(TextDatumGetCString(tree)), found);
}

static bool
find_dependencies(Node *node, void *argument)
{
	Dependencies *found = argument;
	Oid collation;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_dependencies, found, 0);
	collation = IsA(node, Var) && type_is_citext(getBaseType(exprType(node)))
	                ? DEFAULT_COLLATION_OID
	                : exprInputCollation(node);
	if (OidIsValid(collation))
		found->hash = hash_combine64(found->hash, hash_case_mapping(collation));
	check_functions_in_node(node, add_function, found);
	return expression_tree_walker(node, find_dependencies, found);
}

char *
key_dependencies(List *key)
{
	int settings = safe_settings_begin();
	Dependencies found = {.hash = conversion_can_merge() ? hash_string(0, GetDatabaseEncodingName())
	                                                     : 0};

	find_dependencies((Node *) key, &found);
	safe_settings_end(settings);
	return found.hash == 0 ? "" : psprintf("%016llx", (unsigned long long) found.hash);
}

bool
key_calls(List *key, Oid function_id)
{
	Dependencies found = {.reads_strings = true};

	find_dependencies((Node *) key, &found);
	return list_member_oid(found.functions, function_id);
}

typedef struct Expansion
{
	Relation table;
	int flags;
} Expansion;

static Node *
strip_relabelling(Node *part)
{
	while (IsA(part, RelabelType))
		part = (Node *) ((RelabelType *) part)->arg;
	return part;
}

/* Planning calls functions and inlines them, so it is done as the role whose expression it is. */
static Node *
plan_as_owner_of(Oid relation_id, Node *expression)
{
	SavedRole caller = become_owner_of(relation_id);

	expression = (Node *) expression_planner((Expr *) expression);
	restore_role(caller);
	return expression;
}

/* A stored generated column has no value yet in a new row, and a virtual one never has. */
static Node *
expand_generated_columns(Node *node, void *argument)
{
	const Expansion *expansion = argument;

	if (node != NULL && IsA(node, Var) && ((Var *) node)->varattno > 0)
	{
		Relation table = expansion->table;
		AttrNumber column = ((Var *) node)->varattno;
		char generated = TupleDescAttr(RelationGetDescr(table), column - 1)->attgenerated;

		if (generated != '\0' &&
		    (generated != ATTRIBUTE_GENERATED_STORED || (expansion->flags & KEY_OF_NEW_ROW)))
			return plan_as_owner_of(RelationGetRelid(table), build_column_default(table, column));
	}
	return expression_tree_mutator(node, expand_generated_columns, argument);
}

KeyPlan *
key_plan_create(Oid root_id, Relation table, List *key, int flags)
{
	KeyPlan *plan = palloc0(sizeof(KeyPlan));
	ListCell *cell;

	Assert(list_length(key) <= INDEX_MAX_KEYS);
	plan->checks_conversion = conversion_can_merge() && !(flags & KEY_AS_TEXT);
	foreach(cell, key)
	{
		Oid type = exprType(lfirst(cell));
		Node *declared = plan_as_owner_of(root_id, lfirst(cell));
		Node *computed = expand_generated_columns(declared, &(Expansion){table, flags});

		plan->types[plan->count] = getBaseType(type);
		key_part_init(&plan->formats[plan->count], type, CurrentMemoryContext);
		plan->canonicalizers[plan->count++] =
			flags & KEY_AS_TEXT ? NULL : equality_canonicalizer(type);
		plan->declared = lappend(plan->declared, strip_relabelling(declared));
		plan->computed = lappend(plan->computed, strip_relabelling(computed));
	}
	return plan;
}

KeyReader *
key_reader_create(KeyPlan *plan)
{
	KeyReader *reader =
		palloc0(offsetof(KeyReader, parts) + plan->count * sizeof(reader->parts[0]));

	reader->plan = plan;
	for (int i = 0; i < plan->count; i++)
	{
		Expr *part = list_nth(plan->computed, i);

		if (IsA(part, Var) && ((Var *) part)->varattno > 0)
		{
			reader->parts[i].column = ((Var *) part)->varattno;
			continue;
		}
		reader->parts[i].expression = ExecInitExpr(part, NULL);
		if (reader->context == NULL)
			reader->context = CreateStandaloneExprContext();
	}
	return reader;
}

bool
row_key_read(KeyReader *reader, TupleTableSlot *row, RowKey *key)
{
	KeyPlan *plan = reader->plan;
	Datum canonical[INDEX_MAX_KEYS];

	if (reader->context != NULL)
		reader->context->ecxt_scantuple = row;
	for (int i = 0; i < plan->count; i++)
	{
		ExprState *expression = reader->parts[i].expression;
		bool is_null;
		Datum value = expression != NULL ? ExecEvalExpr(expression, reader->context, &is_null)
		                                 : slot_getattr(row, reader->parts[i].column, &is_null);

		if (is_null)
			return false;
		key->parts[i] = value;
		canonical[i] = plan->canonicalizers[i] != NULL ? plan->canonicalizers[i](value) : value;
	}
	key->text = key_text(plan->formats, canonical, plan->count);
	filter_value_init(&key->value, text_as_utf8(key->text.bytes, key->text.length));
	if (unlikely(plan->checks_conversion))
		key->value.input = keep_apart(key->text, key->value.input);
	return true;
}

/* Of the text in UTF-8, so that it is the same after a dump into another encoding. */
pg_uuid_t
row_key_digest(const RowKey *key)
{
	static EVP_MD_CTX *context; /* kept, since setting one up takes longer than a key does */
	const EVP_MD *algorithm = context == NULL ? EVP_sha256() : NULL;
	unsigned char hash[EVP_MAX_MD_SIZE];
	pg_uuid_t digest;

	if (context == NULL)
		context = EVP_MD_CTX_new();
	if (context == NULL || !EVP_DigestInit_ex(context, algorithm, NULL) ||
	    !EVP_DigestUpdate(context, key->value.input.bytes, key->value.input.length) ||
	    !EVP_DigestFinal_ex(context, hash, NULL))
		elog(ERROR, "could not compute SHA-256");
	memcpy(digest.data, hash, UUID_LEN);
	return digest;
}
