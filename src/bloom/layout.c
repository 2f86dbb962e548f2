/*
 * layout.c
 *	  What all layouts have in common: marks, layers and arrays of cells.
 */
#include "bloom/layout.h"

/* Marks that go through the stages of a probe together, so that their cache misses overlap. */
#define GROUP_MARKS 128

/*
 * Each cell is a cache miss, and mostly a miss of the TLB too.  The processor overlaps those only
 * if few instructions lie between them, so each loop does one thing.  The cell of best_hash rules
 * out most absent values.  No branch depends on a cell, since half of them would be mispredicted.
 */
static void
probe_group(const Layout *layout, const Layer *layer, const uint8_t *bytes, const uint8_t *marks,
            int count, int *counts)
{
	const int hashes = layer->hashes;
	const int best = layout->best_hash;
	uint32_t cells[GROUP_MARKS * MAX_HASHES];
	const uint8_t *blocks[GROUP_MARKS];
	int candidates[GROUP_MARKS] = {0};
	int kept = 0;

	for (int i = 0; i < count; i++)
		blocks[i] = bytes + (size_t) layer->block_bytes *
		                        layout->locate(layout, layer, marks + i * layout->mark_bytes,
		                                       cells + i * hashes);
	for (int i = 0; i < count; i++)
		__builtin_prefetch(blocks[i] + cells[i * hashes + best] / 8);
	for (int i = 0; i < count; i++)
	{
		candidates[kept] = i;
		kept += cell_get(blocks[i], cells[i * hashes + best], 1);
	}
	for (int h = 0; h < hashes; h++)
	{
		for (int k = 0; h != best && k < kept; k++)
			__builtin_prefetch(blocks[candidates[k]] + cells[candidates[k] * hashes + h] / 8);
	}
	for (int k = 0; k < kept; k++)
	{
		int i = candidates[k];
		int present = 1;

		for (int h = 0; h < hashes; h++)
			present &= cell_get(blocks[i], cells[i * hashes + h], 1);
		counts[i] += present;
	}
}

void
probe_scattered(const Layout *layout, const Layer *layer, const uint8_t *bytes,
                const uint8_t *marks, int count, int *counts)
{
	for (int first = 0; first < count; first += GROUP_MARKS)
		probe_group(layout, layer, bytes, marks + (size_t) first * layout->mark_bytes,
		            count - first < GROUP_MARKS ? count - first : GROUP_MARKS, counts + first);
}

static int
saturating_sum(int a, int b)
{
	return a + b < COUNTER_MAX ? a + b : COUNTER_MAX;
}

void
cells_union(uint8_t *into, const uint8_t *from, size_t length, int cell_bits)
{
	size_t i = 0;

	for (; cell_bits == 1 && i + sizeof(uint64_t) <= length; i += sizeof(uint64_t))
	{
		uint64_t ours;
		uint64_t theirs;

		memcpy(&ours, into + i, sizeof(ours));
		memcpy(&theirs, from + i, sizeof(theirs));
		ours |= theirs;
		memcpy(into + i, &ours, sizeof(ours));
	}
	for (; i < length; i++)
	{
		if (cell_bits == 1)
			into[i] |= from[i];
		else
			into[i] = saturating_sum(into[i] >> COUNTER_BITS, from[i] >> COUNTER_BITS)
			              << COUNTER_BITS |
			          saturating_sum(into[i] & COUNTER_MAX, from[i] & COUNTER_MAX);
	}
}

static inline __attribute__((always_inline)) int
count_word(uint64_t word, int cell_bits)
{
	if (cell_bits == COUNTER_BITS)
		word = (word | word >> 1 | word >> 2 | word >> 3) & UINT64_C(0x1111111111111111);
	return __builtin_popcountll(word);
}

static inline __attribute__((always_inline)) uint64_t
count_cells(const uint8_t *bytes, size_t length, int cell_bits)
{
	uint64_t total = 0;
	uint64_t word;
	size_t i = 0;

	for (; i + sizeof(word) <= length; i += sizeof(word))
	{
		memcpy(&word, bytes + i, sizeof(word));
		total += count_word(word, cell_bits);
	}
	for (; i < length; i++)
		total += count_word(bytes[i], cell_bits);
	return total;
}

#ifdef __x86_64__
/* The instruction is not in the x86-64 baseline, so elsewhere each word costs a library call. */
static __attribute__((target("popcnt"))) uint64_t
count_cells_popcnt(const uint8_t *bytes, size_t length, int cell_bits)
{
	return cell_bits == 1 ? count_cells(bytes, length, 1) : count_cells(bytes, length, cell_bits);
}
#endif

uint64_t
cells_in_use(const uint8_t *bytes, size_t length, int cell_bits)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("popcnt"))
		return count_cells_popcnt(bytes, length, cell_bits);
#endif
	return count_cells(bytes, length, cell_bits);
}
