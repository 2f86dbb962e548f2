/*
 * region.c
 *	  Memory that all backends can map, without preloading.
 *
 * A small anchor in the server's main shared memory counts the segments, and names the areas.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "catalog/pg_tablespace_d.h"
#include "common/file_utils.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "port/atomics.h"
#include "storage/dsm_impl.h"
#include "storage/fd.h"
#include "storage/shmem.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "shmem/region.h"
#include "util/compat.h"

/* The server removes files with such names when it starts, and leaves them out of back-ups. */
#define FILE_PREFIX PG_TEMP_FILE_PREFIX "_bloomredis."

/* Memory is allocated this much at a time, so that the wait can be cancelled. */
#define ALLOCATION_STEP ((uint64) 64 * 1024 * 1024)

typedef struct Anchor
{
	pg_atomic_uint64 segment_bytes;
	pg_atomic_uint32 segment_count;
	int tranche;
	LWLock lock; /* held to find or make an area */
	RegionId areas[AREA_KINDS];
} Anchor;

/* A backend can attach a segment only once, so its regions share the attachment. */
typedef struct Attachment
{
	dsm_segment *segment;
	int users;
} Attachment;

static int shared_memory_kb;
static Anchor *anchor;
static Region areas[AREA_KINDS];
static List *attachments;

void
regions_init(void)
{
	DefineCustomIntVariable("bloomredis.shared_memory", "Most shared memory for filters.",
	                        "What does not fit is kept in mapped temporary files.",
	                        &shared_memory_kb, 1024 * 1024, 0, MAX_KILOBYTES, PGC_SIGHUP,
	                        GUC_UNIT_KB | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
}

static char *
file_directory(char *path)
{
	TempTablespacePath(path, DEFAULTTABLESPACE_OID);
	return path;
}

static char *
file_path(char *path, uint64 file)
{
	size_t length = strlen(file_directory(path));

	snprintf(path + length, MAXPGPATH - length, "/" FILE_PREFIX "%016llx",
	         (unsigned long long) file);
	return path;
}

/* remove_temp_files_after_crash may have kept them. */
static void
remove_files_of_crash(void)
{
	char path[MAXPGPATH];
	DIR *directory = AllocateDir(file_directory(path));
	struct dirent *entry;

	if (directory == NULL)
		return;
	while ((entry = ReadDirExtended(directory, path, LOG)) != NULL)
	{
		if (strncmp(entry->d_name, FILE_PREFIX, strlen(FILE_PREFIX)) == 0)
			unlink(psprintf("%s/%s", path, entry->d_name));
	}
	FreeDir(directory);
}

/* The lock table takes from the same spare memory when it overflows, and never gives it back. */
static void
explain_lack_of_memory(void *argument)
{
	if (geterrcode() == ERRCODE_OUT_OF_MEMORY)
		errhint("Locks have used up the server's spare shared memory.  Raise "
		        "max_locks_per_transaction, and restart.");
}

/*
 * The anchor comes out of the 100 kB that PostgreSQL keeps spare, so it must be tiny.  It outlasts
 * an update of the library, so a release that lays out shared memory differently needs another
 * name.
 */
static void
attach_anchor(void)
{
	ErrorContextCallback on_error = {error_context_stack, explain_lack_of_memory, NULL};
	bool found;

	if (anchor != NULL)
		return;
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	error_context_stack = &on_error;
	anchor = ShmemInitStruct("bloomredis 2", sizeof(Anchor), &found);
	error_context_stack = on_error.previous;
	if (!found)
	{
		*anchor = (Anchor){.tranche = LWLockNewTrancheIdCompat("bloomredis")};
		pg_atomic_init_u64(&anchor->segment_bytes, 0);
		pg_atomic_init_u32(&anchor->segment_count, 0);
		area_init_lock(&anchor->lock);
		remove_files_of_crash();
	}
	LWLockRelease(AddinShmemInitLock);
	LWLockRegisterTranche(anchor->tranche, "bloomredis");
}

static void
release_usage(uint64 size)
{
	pg_atomic_fetch_sub_u64(&anchor->segment_bytes, (int64) size);
	pg_atomic_fetch_sub_u32(&anchor->segment_count, 1);
}

/* Parallel queries need segments too, so we leave them half of /dev/shm and most of the slots. */
static bool
reserve_usage(uint64 size)
{
	uint64 bytes = pg_atomic_add_fetch_u64(&anchor->segment_bytes, (int64) size);
	uint32 count = pg_atomic_add_fetch_u32(&anchor->segment_count, 1);
	uint32 most_segments = size < SMALL_REGION_BYTES ? MaxBackends / 2 : MaxBackends;
	bool fits = bytes <= (uint64) shared_memory_kb * 1024 && count <= most_segments;
	struct statvfs space;

	if (fits && dynamic_shared_memory_type == DSM_IMPL_POSIX && statvfs("/dev/shm", &space) == 0 &&
	    space.f_blocks > 0)
		fits = size / space.f_frsize + space.f_blocks / 2 < space.f_bavail;
	if (!fits)
		release_usage(size);
	return fits;
}

static Attachment *
find_attachment(dsm_handle handle)
{
	ListCell *cell;

	foreach(cell, attachments)
	{
		if (dsm_segment_handle(((Attachment *) lfirst(cell))->segment) == handle)
			return lfirst(cell);
	}
	return NULL;
}

static Attachment *
keep_attached(dsm_segment *segment)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Attachment *attachment = palloc(sizeof(Attachment));

	*attachment = (Attachment){segment, 1};
	attachments = lappend(attachments, attachment);
	dsm_pin_mapping(segment);
	MemoryContextSwitchTo(caller);
	return attachment;
}

bool
region_create_segment(uint64 size, Region *region)
{
	dsm_segment *volatile segment = NULL;

	attach_anchor();
	if (!reserve_usage(size))
		return false;
	PG_TRY();
	{
		segment = dsm_create(size, DSM_CREATE_NULL_IF_MAXSEGMENTS);
		if (segment != NULL)
			keep_attached(segment);
	}
	PG_CATCH();
	{
		release_usage(size);
		PG_RE_THROW();
	}
	PG_END_TRY();
	if (segment == NULL)
	{
		release_usage(size);
		return false;
	}
	dsm_pin_segment(segment);
	*region = (Region){{size, 0, dsm_segment_handle(segment)}, dsm_segment_address(segment)};

	/* A segment may then be a used part of the main shared memory. */
	if (min_dynamic_shared_memory > 0)
		memset(region->address, 0, size);
	return true;
}

static void __attribute__((noreturn)) report_no_room(uint64 size)
{
	char path[MAXPGPATH];

	ereport(ERROR, (errcode_for_file_access(),
	                errmsg("could not allocate " UINT64_FORMAT " bytes for an owned filter in "
	                       "\"%s\": %m",
	                       size, file_directory(path)),
	                errhint("Free some disk space, or raise bloomredis.shared_memory.")));
}

/* Returns NULL, with errno set, on failure. */
static void *
map_file(RegionId id, int flags)
{
	char path[MAXPGPATH];
	int file = OpenTransientFile(file_path(path, id.file), O_RDWR | PG_BINARY | flags);
	void *address;
	int error;

	if (file < 0)
		return NULL;
	address = mmap(NULL, id.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	error = errno;
	CloseTransientFile(file);
	if (address == MAP_FAILED && (flags & O_CREAT))
		unlink(path);
	errno = error;
	return address == MAP_FAILED ? NULL : address;
}

/* The region has no address, and errno is set, on failure. */
static Region
reserve_file(uint64 size)
{
	Region region = {.id.size = size};
	char path[MAXPGPATH];

	attach_anchor();
	if (!pg_strong_random(&region.id.file, sizeof(region.id.file)))
		elog(ERROR, "could not generate a random file name");
	region.id.file |= 1;
	(void) MakePGDirectory(file_directory(path));
	region.address = map_file(region.id, O_CREAT | O_EXCL);
	return region;
}

/* Allocate part of a file, if the disk has "spare" bytes more.  Returns 0 or an errno. */
static int
extend_file(const Region *region, uint64 from, uint64 to, uint64 spare)
{
	char path[MAXPGPATH];
	int file = OpenTransientFile(file_path(path, region->id.file), O_RDWR | PG_BINARY);
	struct statvfs space;
	int error = 0;

	Assert(to <= region->id.size);
	if (file < 0)
		return errno;

	/* Filling the disk to find this out could stop the server. */
	if (fstatvfs(file, &space) == 0 && space.f_blocks > 0 &&
	    (to - from + spare) / space.f_frsize >= space.f_bavail)
		error = ENOSPC;
	for (; from < to && error == 0; from += ALLOCATION_STEP)
	{
		do
		{
			CHECK_FOR_INTERRUPTS();
			error = posix_fallocate(file, (off_t) from, (off_t) Min(to - from, ALLOCATION_STEP));
		} while (error == EINTR);
	}
	CloseTransientFile(file);
	return error;
}

/* Returns false, with errno set, on failure. */
static bool
create_file(uint64 size, uint64 spare, Region *region)
{
	volatile int error = EINTR;

	*region = reserve_file(size);
	if (region->address == NULL)
		return false;
	PG_TRY();
	{
		error = extend_file(region, 0, size, spare);
	}
	PG_FINALLY();
	{
		if (error != 0)
		{
			region_destroy(region->id);
			munmap(region->address, size);
			*region = (Region){0};
		}
	}
	PG_END_TRY();
	errno = error;
	return error == 0;
}

Region
region_reserve(uint64 size)
{
	Region region = reserve_file(size);

	if (region.address == NULL)
		report_no_room(size);
	return region;
}

void
region_extend(const Region *region, uint64 from, uint64 to)
{
	errno = extend_file(region, from, to, 0);
	if (errno != 0)
		report_no_room(to - from);
}

bool
region_create_file(uint64 size, Region *region)
{
	return create_file(size, size, region);
}

Region
region_create(uint64 size)
{
	Region region;

	if (!region_create_segment(size, &region) && !create_file(size, 0, &region))
		report_no_room(size);
	return region;
}

bool
region_attach(RegionId id, Region *region)
{
	Attachment *attachment;
	dsm_segment *segment;

	attach_anchor();
	*region = (Region){id, NULL};
	if (id.file != 0)
	{
		region->address = map_file(id, 0);
		if (region->address == NULL && errno != ENOENT)
			ereport(ERROR, (errcode_for_file_access(),
			                errmsg("could not map a temporary file of a filter: %m")));
		return region->address != NULL;
	}

	if ((attachment = find_attachment(id.segment)) != NULL)
		attachment->users++;
	else if ((segment = dsm_attach(id.segment)) != NULL)
		attachment = keep_attached(segment);
	else
		return false;
	region->address = dsm_segment_address(attachment->segment);
	return true;
}

void
region_detach(Region *region)
{
	Attachment *attachment;

	if (region->address == NULL)
		return;
	if (region->id.file != 0)
		munmap(region->address, region->id.size);
	else if ((attachment = find_attachment(region->id.segment)) != NULL && --attachment->users == 0)
	{
		dsm_detach(attachment->segment);
		attachments = list_delete_ptr(attachments, attachment);
		pfree(attachment);
	}
	*region = (Region){0};
}

/* A file is left alone, because this would have all of it written to disk. */
void
region_prefault(const Region *region)
{
#ifdef MADV_POPULATE_WRITE
	for (uint64 done = 0; region->id.file == 0 && done < region->id.size; done += ALLOCATION_STEP)
	{
		CHECK_FOR_INTERRUPTS();
		(void) madvise((char *) region->address + done,
		               Min(region->id.size - done, ALLOCATION_STEP), MADV_POPULATE_WRITE);
	}
#endif
}

void
region_prefer_huge_pages(const Region *region)
{
#ifdef MADV_HUGEPAGE
	(void) madvise(region->address, region->id.size, MADV_HUGEPAGE);
#endif
}

void
region_erase(const Region *region)
{
#ifdef MADV_REMOVE
	/* The main shared memory is not ours to give back. */
	if (region->address != NULL && (region->id.file != 0 || min_dynamic_shared_memory == 0))
		(void) madvise(region->address, region->id.size, MADV_REMOVE);
#endif
}

void
region_destroy(RegionId id)
{
	char path[MAXPGPATH];

	if (id.file != 0)
		unlink(file_path(path, id.file));
	else if (id.size != 0)
	{
		dsm_unpin_segment(id.segment);
		release_usage(id.size);
	}
}

void *
area_get(AreaKind kind, size_t size, void (*initialize)(void *area))
{
	RegionId id;

	if (areas[kind].address != NULL)
		return areas[kind].address;

	attach_anchor();
	LWLockAcquire(&anchor->lock, LW_EXCLUSIVE);
	if (anchor->areas[kind].size == 0)
	{
		Region created = region_create(size);

		initialize(created.address);
		anchor->areas[kind] = created.id;
		region_detach(&created);
	}
	id = anchor->areas[kind];
	LWLockRelease(&anchor->lock);

	if (id.size != size)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("another version of bloomredis has set up shared memory"),
		                errhint("Restart the server.")));
	if (!region_attach(id, &areas[kind]))
		regions_report_removed();
	return areas[kind].address;
}

void
area_init_lock(LWLock *lock)
{
	LWLockInitialize(lock, anchor->tranche);
}

/* As systemd does when a user logs out, with RemoveIPC. */
void
regions_report_removed(void)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
	                errmsg("the shared memory of bloomredis has been removed"),
	                errhint("Restart the server.  Nothing that was committed is lost.")));
}
