/*
 * info.h
 *	  Reading a reply to INFO.
 */
#ifndef REDIS_INFO_H
#define REDIS_INFO_H

/* The value of a field, or NULL. */
extern char *redis_info_field(const char *info, const char *name);

/* The same as a number, or 0. */
extern double redis_info_number(const char *info, const char *name);

#define MEGABYTE (1024.0 * 1024.0)

/* Bytes that count against the limit, and the limit, which is 0 if Redis does not say. */
extern void redis_info_memory(const char *info, double *used, double *limit);

#endif
