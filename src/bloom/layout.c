/*
 * layout.c
 *	  What all layouts have in common: marks, layers and arrays of cells.
 */
#include "bloom/layout.h"

/* Marks that go through the stages of a probe together, so that their cache misses overlap. */
#define GROUP_MARKS 16

typedef struct ProbedGroup
{
	int count; /* of the marks that may still be present */
	int positions[GROUP_MARKS];
	const uint8_t *blocks[GROUP_MARKS];
	const uint32_t *cells[GROUP_MARKS];
	uint32_t space[GROUP_MARKS * MAX_HASHES];
} ProbedGroup;

/*
 * Each cell is a cache miss, so a group goes through three stages, and three groups are under way.
 * First the cell of best_hash is prefetched.  Where that is set, the others are prefetched.  Last,
 * they are all tested.  No branch depends on a cell, since half of them would be mispredicted.
 */
void
probe_scattered(const Layout *layout, const Layer *layer, const uint8_t *bytes,
                const uint8_t *marks, int count, int *counts)
{
	const int hashes = layer->hashes;
	const int best = layout->best_hash;
	ProbedGroup groups[3];

	groups[1].count = groups[2].count = 0;
	for (int step = 0; (step - 2) * GROUP_MARKS < count; step++)
	{
		ProbedGroup *first = &groups[step % 3];
		ProbedGroup *last = &groups[(step + 1) % 3];
		ProbedGroup *second = &groups[(step + 2) % 3];
		int kept = 0;

		for (int i = 0; i < second->count; i++)
		{
			second->positions[kept] = second->positions[i];
			second->blocks[kept] = second->blocks[i];
			second->cells[kept] = second->cells[i];
			kept += cell_get(second->blocks[i], second->cells[i][best], 1);
		}
		second->count = kept;

		/* The prefetches are spread among the arithmetic, as the processor can queue only a few. */
		first->count = 0;
		for (int i = 0; i < GROUP_MARKS && (i < kept || step * GROUP_MARKS + i < count); i++)
		{
			int position = step * GROUP_MARKS + i;
			uint32_t *cells = first->space + i * hashes;
			size_t block;

			for (int h = 0; i < kept && h < hashes; h++)
				__builtin_prefetch(second->blocks[i] + second->cells[i][h] / 8);
			if (position >= count)
				continue;
			block = layout->locate(layout, layer, marks + (size_t) position * layout->mark_bytes,
			                       cells);
			first->positions[i] = position;
			first->blocks[i] = bytes + block * layer->block_bytes;
			first->cells[i] = cells;
			first->count++;
			__builtin_prefetch(first->blocks[i] + cells[best] / 8);
		}

		for (int i = 0; i < last->count; i++)
		{
			int present = 1;

			for (int h = 0; h < hashes; h++)
				present &= cell_get(last->blocks[i], last->cells[i][h], 1);
			counts[last->positions[i]] += present;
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
