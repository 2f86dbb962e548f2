/*
 * key.h
 *	  The cluster slot of a key.
 */
#ifndef REDIS_KEY_H
#define REDIS_KEY_H

#define REDIS_SLOTS 16384
extern int redis_key_slot(const char *key);

/* A name that starts with key and suffix, and is in the key's cluster slot. */
extern char *redis_sibling_key(const char *key, const char *suffix);

#endif
