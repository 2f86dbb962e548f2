/*
 * layout.c
 *	  What all layouts have in common: marks, layers and arrays of cells.
 */
#include "bloom/layout.h"

/* ----
 * Operations on arrays of cells, common to all layouts.
 * ----
 */

/* Marks between one stage of a probe and the next, whose cache misses overlap. */
#define STAGE_MARKS 16
#define PROBED_MARKS (2 * STAGE_MARKS)

/*
 * Each cell is a cache miss, so a mark goes through three stages.  First the cell of best_hash is
 * prefetched.  If that is set, the others are prefetched.  Last, they are all tested.
 */
void
probe_scattered(const Layout *layout, const Layer *layer, const uint8_t *bytes,
                const uint8_t *marks, int count, int *counts)
{
	uint32_t cells[PROBED_MARKS][MAX_HASHES];
	const uint8_t *blocks[PROBED_MARKS]; /* NULL once the mark is known to be absent */

	for (int i = 0; i < count + PROBED_MARKS; i++)
	{
		int slot = i % PROBED_MARKS;
		int middle = (i + STAGE_MARKS) % PROBED_MARKS;

		if (i >= PROBED_MARKS && blocks[slot] != NULL)
		{
			int present = 1;

			for (int h = 0; h < layer->hashes; h++)
				present &= cell_get(blocks[slot], cells[slot][h], 1);
			counts[i - PROBED_MARKS] += present;
		}
		if (i >= STAGE_MARKS && i - STAGE_MARKS < count)
		{
			if (!cell_get(blocks[middle], cells[middle][layout->best_hash], 1))
				blocks[middle] = NULL;
			for (int h = 0; blocks[middle] != NULL && h < layer->hashes; h++)
				__builtin_prefetch(blocks[middle] + cells[middle][h] / 8);
		}
		if (i < count)
		{
			const uint8_t *mark = marks + (size_t) i * layout->mark_bytes;
			size_t block = layout->locate(layout, layer, mark, cells[slot]);

			blocks[slot] = bytes + block * layer->block_bytes;
			__builtin_prefetch(blocks[slot] + cells[slot][layout->best_hash] / 8);
		}
	}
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
