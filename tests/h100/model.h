/* A stand-in for CUDA and NVRTC that has an H100's properties and runs no guest. `docs/emulator.md` describes it. */

/* The job that every lane plays. */
typedef struct {
  long fuel;
  unsigned output_bytes;
  /* The pages of memory that it grows to as it starts. */
  unsigned pages;
} Job;

/* What a launch has asked of the device. */
typedef struct {
  /* Of all lanes, with those that wait in a warp, and of the longest warp. */
  double work, longest_work;
  double lanes;
} Load;

typedef void Play(unsigned char **buffers, unsigned work_items, const Job *job, Load *load);
