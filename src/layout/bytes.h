/*
 * bytes.h
 *	  Big-endian fields, for bytes that travel between machines.
 */
#ifndef LAYOUT_BYTES_H
#define LAYOUT_BYTES_H

#include <stdint.h>

/* Both advance the pointer past the field. */
static inline void
put_field(uint8_t **next, uint64_t value, int bytes)
{
	while (bytes-- > 0)
		*(*next)++ = (uint8_t) (value >> (8 * bytes));
}

static inline uint64_t
take_field(const uint8_t **next, int bytes)
{
	uint64_t value = 0;

	while (bytes-- > 0)
		value = value << 8 | *(*next)++;
	return value;
}

#endif
