/*
 * own.h
 *	  Making a shared filter owned, with its contents.
 */
#ifndef FILTER_OWN_H
#define FILTER_OWN_H

#include "shared/handle.h"

/* The caller owns the table and has locked it exclusively.  Redis changes after the commit. */
extern void filter_own(const Handle *handle);

#endif
