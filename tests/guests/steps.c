/* Carries out its arguments in order, such as `cat /d/a add /d/log x`. A step that fails prints its errno. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef COMPONENT
static int job_index(void) { return -1; }
static int job_count(void) { return -1; }
#else
__attribute__((import_module("gpuwasm"), import_name("index"))) int job_index(void);
__attribute__((import_module("gpuwasm"), import_name("count"))) int job_count(void);
#endif

static char buffer[4096];
/* What `open` or `open-log` has opened. */
static int kept;

static int copy(int fd, int most) {
  int count = fd < 0 ? -1 : read(fd, buffer, most);
  return count < 0 ? -1 : printf("%.*s ", count, buffer);
}

static int put(const char *path, int flags, const char *text) {
  int fd = open(path, O_WRONLY | O_CREAT | flags);
  return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : close(fd);
}

static int list(const char *path) {
  struct dirent **entries;
  int count = scandir(path, &entries, NULL, alphasort);
  for (int i = 0; i < count; i++)
    if (entries[i]->d_name[0] != '.') printf("%s ", entries[i]->d_name);
  return count;
}

static int size(const char *path) {
  struct stat file;
  return stat(path, &file) ? -1 : printf("%lld ", file.st_size);
}

/* Writes through an open folder, and not through the mount's own descriptor. */
static int put_in(const char *folder, const char *name) {
  int dir = open(folder, O_RDONLY | O_DIRECTORY);
  return dir < 0 ? -1 : openat(dir, name, O_WRONLY | O_CREAT);
}

static int print_random(void) {
  if (getentropy(buffer, 8)) return -1;
  for (int i = 0; i < 8; i++) printf("%02hhx", buffer[i]);
  return printf(" ");
}

static int print_time(clockid_t clock) {
  struct timespec now;
  return clock_gettime(clock, &now) ? -1 : printf("%lld ", now.tv_sec * 1000000000 + now.tv_nsec);
}

__attribute__((noinline)) static int spin(int rounds) {
  for (volatile int left = rounds; left > 0;) left--;
  return 0;
}

static void run_steps(char **first, char **end);

/* Carries out the words of stdin. */
static int run_script(void) {
  static char script[4096], *words[256];
  int count = 0;
  fread(script, 1, sizeof script - 1, stdin);
  for (char *word = strtok(script, " \n"); word; word = strtok(NULL, " \n")) words[count++] = word;
  run_steps(words, words + count);
  return 0;
}

static int run_step(const char *step, char ***rest) {
#define IS(name) (strcmp(step, name) == 0)
  if (IS("index")) return printf("%d ", job_index());
  if (IS("count")) return printf("%d ", job_count());
  if (IS("pass")) return 0;
  if (IS("fail")) exit(1);
  if (IS("hang")) return sleep(600);
  if (IS("quit")) exit(0);
  if (IS("flush")) return fflush(stdout);
  if (IS("script")) return run_script();
  if (IS("poll")) return poll(&(struct pollfd){0, POLLIN, 0}, 1, -1);
  if (IS("random")) return print_random();
  if (IS("time")) return print_time(CLOCK_REALTIME);
  if (IS("clock")) return print_time(CLOCK_MONOTONIC);
  if (IS("close")) return close(kept);
  const char *a = *(*rest)++;
  if (IS("spin")) return spin(atoi(a));
  if (IS("nap")) return usleep(1000 * atoi(a));
  if (IS("open")) return kept = open(a, O_RDONLY);
  if (IS("open-log")) return kept = open(a, O_WRONLY | O_CREAT | O_APPEND);
  if (IS("appends")) return fcntl(kept, F_SETFL, atoi(a) ? O_APPEND : 0);
  if (IS("next")) return copy(kept, atoi(a));
  if (IS("emit")) return write(kept, a, strlen(a));
  if (IS("cat-in")) return copy(openat(kept, a, O_RDONLY), sizeof buffer);
  if (IS("say")) return printf("%s ", a);
  if (IS("warn")) return fprintf(stderr, "%s\n", a);
  if (IS("env")) return printf("%s ", getenv(a));
  if (IS("stdin")) return copy(0, atoi(a));
  if (IS("cat")) return copy(open(a, O_RDONLY), sizeof buffer);
  if (IS("ls")) return list(a);
  if (IS("size")) return size(a);
  if (IS("mkdir")) return mkdir(a, 0777);
  if (IS("rm")) return remove(a);
  const char *b = *(*rest)++;
  if (IS("put")) return put(a, O_TRUNC, b);
  if (IS("add")) return put(a, O_APPEND, b);
  if (IS("put-in")) return put_in(a, b);
  if (IS("mv")) return rename(a, b);
  if (IS("link")) return link(a, b);
  if (IS("symlink")) return symlink(a, b);
  abort();
}

static void run_steps(char **first, char **end) {
  for (char **rest = first; rest < end;) {
    const char *step = *rest++;
    if (run_step(step, &rest) < 0) printf("E%d ", errno);
  }
}

int main(int argc, char **argv) {
  run_steps(argv + 1, argv + argc);
  puts(".");
}
