/*
 * cells.c
 *	  Bits and counters: their order, saturation, union and census.
 */
#include "unit.h"

static void
test_order(void)
{
	uint8_t bits[2] = {0};
	uint8_t counters[2] = {0};

	ok(cell_raise(bits, 0, 1) && cell_raise(bits, 15, 1) && !cell_raise(bits, 0, 1),
	   "raising tells whether the cell was zero");
	ok(bits[0] == 0x80 && bits[1] == 0x01, "bits are numbered as SETBIT numbers them");

	cell_raise(counters, 0, COUNTER_BITS);
	for (int i = 0; i < 100; i++)
		cell_raise(counters, 3, COUNTER_BITS);
	ok(counters[0] == 0x10 && counters[1] == 0x0F, "a counter saturates without a carry");
}

static void
test_union(void)
{
	uint8_t bits[] = {0xC1, 0x00};
	uint8_t counters[] = {0x9F, 0x12};
	const uint8_t other[] = {0x81, 0x34};

	cells_union(bits, other, 2, 1);
	ok(bits[0] == 0xC1 && bits[1] == 0x34, "a union of bits");
	cells_union(counters, other, 2, COUNTER_BITS);
	ok(counters[0] == 0xFF && counters[1] == 0x46, "a union of counters adds and saturates");
}

static void
test_census(int cell_bits)
{
	uint8_t bytes[256];
	uint64_t expected = 0;
	bool same = true;

	for (int i = 0; i < COUNT_OF(bytes); i++)
		bytes[i] = i * 37;
	for (int length = 1; length <= COUNT_OF(bytes); length++)
	{
		for (int cell = (length - 1) * 8 / cell_bits; cell < length * 8 / cell_bits; cell++)
			expected += cell_get(bytes, cell, cell_bits) != 0;
		same &= cells_in_use(bytes, length, cell_bits) == expected;
	}
	ok(same, "%d-bit cells in use are counted at every length", cell_bits);
}

int
main(void)
{
	test_order();
	test_union();
	test_census(1);
	test_census(COUNTER_BITS);
	return done_testing();
}
