/*
 * argument.h
 *	  Reading the arguments of a SQL function that is not strict.
 */
#ifndef UTIL_ARGUMENT_H
#define UTIL_ARGUMENT_H

#include "fmgr.h"
#include "utils/builtins.h"

/* NULL for a null. */
static inline char *
text_argument(FunctionCallInfo fcinfo, int position)
{
	return PG_ARGISNULL(position) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(position));
}

/* A regclass argument, which must not be NULL. */
static inline Oid
filter_argument(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position))
		ereport(ERROR,
		        (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("the filter must not be null"),
		         errhint("The view bf_filters lists the filters.")));
	return PG_GETARG_OID(position);
}

/* A strict function would pass over a NULL, and so seem to have done its work. */
static inline void
require_all_arguments(FunctionCallInfo fcinfo, const char *function)
{
	for (int i = 0; i < PG_NARGS(); i++)
	{
		if (PG_ARGISNULL(i))
			ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			                errmsg("argument %d of %s is null", i + 1, function),
			                errhint("Every argument is required.")));
	}
}

#endif
