/*
 * overload.h
 *	  Refusing to fill a filter through somebody else's bf_key.
 */
#ifndef GUARD_OVERLOAD_H
#define GUARD_OVERLOAD_H

extern void overload_check_init(void);

#endif
