/* The functions that gpuwasm gives a guest. docs/debugging.md describes them. */

#ifndef GPUWASM_H
#define GPUWASM_H

#ifdef __cplusplus
extern "C" {
#endif

#define GPUWASM_IMPORT(name) __attribute__((import_module("gpuwasm"), import_name(name)))

/* This job's index, from 0. */
GPUWASM_IMPORT("index") unsigned gpuwasm_index(void);
/* How many jobs `gpuwasm run` has started, or 0 under `gpuwasm batch`. */
GPUWASM_IMPORT("count") unsigned gpuwasm_count(void);

/* Waits until every job of the block has come to a barrier, or has exited. */
GPUWASM_IMPORT("sync") void gpuwasm_sync(void);
/* The same, and then says how many of the jobs passed a value other than 0, */
GPUWASM_IMPORT("sync_count") unsigned gpuwasm_sync_count(int vote);
/* whether all of them did, */
GPUWASM_IMPORT("sync_and") int gpuwasm_sync_and(int vote);
/* or whether any did. */
GPUWASM_IMPORT("sync_or") int gpuwasm_sync_or(int vote);

#undef GPUWASM_IMPORT

#ifdef __cplusplus
}
#endif

#endif
