/*
 * region.h
 *	  Memory that all backends can map, without preloading.
 *
 * A region lasts until it is destroyed or the server stops.  It is a pinned segment of dynamic
 * shared memory while bloomredis.shared_memory and the system have room, and a mapped temporary
 * file otherwise.  It starts as zeros.  Its space is allocated before it is used, so that a full
 * disk is an error and not a signal.
 */
#ifndef SHMEM_REGION_H
#define SHMEM_REGION_H

#include "storage/dsm.h"
#include "storage/lwlock.h"

/* A region below this size costs next to nothing as a file. */
#define SMALL_REGION_BYTES (1024 * 1024)

/* Names a region to other backends.  All zeros names none. */
typedef struct RegionId
{
	uint64 size;
	uint64 file; /* the random part of the file's name, or 0 for a segment */
	dsm_handle segment;
} RegionId;

/* One backend's mapping of a region.  It outlasts transactions. */
typedef struct Region
{
	RegionId id;
	void *address; /* NULL if nothing is mapped */
} Region;

/* Define bloomredis.shared_memory. */
extern void regions_init(void);

/* Make and map a region.  Raises an error if there is no room for it. */
extern Region region_create(uint64 size);

/* The same, but never a file.  Returns false if there is no room. */
extern bool region_create_segment(uint64 size, Region *region);

/* The same, but always a file, and only if that leaves half of the disk's free space. */
extern bool region_create_file(uint64 size, Region *region);

/* Make a file region of which only the start, as far as region_extend() says, may be used. */
extern Region region_reserve(uint64 size);
extern void region_extend(const Region *region, uint64 from, uint64 to);

/* Map a region.  Returns false if it has been destroyed. */
extern bool region_attach(RegionId id, Region *region);

/* Raise the error for a region that is gone although nobody destroyed it. */
extern void regions_report_removed(void) __attribute__((noreturn));

/* Unmap a region, if one is mapped.  Raises no error. */
extern void region_detach(Region *region);

/* A hint that all of the region is about to be written, which spares a fault for each page. */
extern void region_prefault(const Region *region);

/* A hint that the region is written in long runs, for which huge pages spare most faults. */
extern void region_prefer_huge_pages(const Region *region);

/*
 * Give back a region's memory at once, even if idle backends still map it.  They may read zeros
 * from then on.  Raises no error.
 */
extern void region_erase(const Region *region);

/* Free a region once every backend has unmapped it.  Raises no error. */
extern void region_destroy(RegionId id);

static inline bool
region_ids_equal(RegionId a, RegionId b)
{
	return a.size == b.size && a.file == b.file && a.segment == b.segment;
}

/* An area is a region of which the whole server has one, made at first use and never freed. */
typedef enum AreaKind
{
	AREA_GROUP_TURNS,
	AREA_IN_FLIGHT,
	AREA_IN_FLIGHT_OVERFLOW,
	AREA_RECENT_CHANGES,
	AREA_MIRRORS,
	AREA_STATUS,
	AREA_SCHEDULE,
	AREA_LAYER_COPIES,
	AREA_FREED_TABLES,
	AREA_FREED_KEYS,
	AREA_KINDS
} AreaKind;

/*
 * Return an area's address, which stays valid until the backend exits.  The first caller in the
 * server has "initialize" run on the zeroed memory.  The first call in each backend can raise an
 * error, so it must not be made in a commit or abort callback, or under an LWLock.
 */
extern void *area_get(AreaKind kind, size_t size, void (*initialize)(void *area));

/* Initialize an LWLock that lies in an area or a region. */
extern void area_init_lock(LWLock *lock);

#endif
