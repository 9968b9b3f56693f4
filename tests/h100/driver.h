/* What the parts of the driver share. */

#define _GNU_SOURCE
#include "model.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef unsigned char *Address;

/* `data_init` has nothing to play. */
typedef struct {
  Play *play;
  unsigned buffer_count;
} Function;

/* It is its own context. */
typedef struct {
  double allocated_bytes;
  /* When it will have done all the work that it has been given. */
  double free_at;
  /* What the report gives. */
  double most_bytes, launches, lane_launches, most_lanes, bytes_up, bytes_down, busy_seconds, longest_seconds;
} Device;

/* It guards every device and stream. */
extern pthread_mutex_t h100_lock;
extern __thread Device *h100_current;

static inline double setting(const char *name, double usual) { return getenv(name) ? atof(getenv(name)) : usual; }
