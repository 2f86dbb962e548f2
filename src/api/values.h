/*
 * values.h
 *	  The SQL functions that take a value, or an array of them.
 */
#ifndef API_VALUES_H
#define API_VALUES_H

#include "fmgr.h"
#include "miscadmin.h"

#include "filter/filter.h"
#include "util/argument.h"

typedef struct CallSite
{
	bool names_filter;    /* in its first argument */
	bool takes_text;      /* in its last */
	bool is_deferred;     /* it marks a row only once that is stored */
	bool takes_one_value; /* which comes from no table's row */

	/* The handle is good while all of these stay the same. */
	const Handle *handle;
	uint64 epoch;
	Oid role_id;
	Oid table_id;
	char *search_path; /* NULL unless bloomredis.filter named the table */
} CallSite;

extern CallSite *call_site_open(FunctionCallInfo fcinfo, AclMode rights);
extern bool call_site_path_changed(const CallSite *site);

/* For functions whose first argument may be a filter.  Locks it and checks the rights. */
static inline const CallSite *
call_site(FunctionCallInfo fcinfo, AclMode rights)
{
	const CallSite *site = fcinfo->flinfo->fn_extra;

	if (likely(site != NULL && site->epoch == handle_epoch && site->role_id == GetUserId()) &&
	    (site->names_filter ? !PG_ARGISNULL(0) && PG_GETARG_OID(0) == site->table_id
	                        : site->search_path == NULL || !call_site_path_changed(site)))
		return site;
	return call_site_open(fcinfo, rights);
}

#endif
