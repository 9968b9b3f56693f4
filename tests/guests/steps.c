/* Carries out its arguments in order, such as `cat /d/a add /d/log x`. A step that fails prints its errno. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

__attribute__((import_module("gpuwasm"), import_name("index"))) int job_index(void);
__attribute__((import_module("gpuwasm"), import_name("count"))) int job_count(void);

static char buffer[4096];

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

static int run_step(const char *step, char ***rest) {
#define IS(name) (strcmp(step, name) == 0)
  if (IS("index")) return printf("%d ", job_index());
  if (IS("count")) return printf("%d ", job_count());
  if (IS("pass")) return 0;
  if (IS("fail")) exit(1);
  if (IS("hang")) return sleep(600);
  const char *a = *(*rest)++;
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

int main(int argc, char **argv) {
  for (char **rest = argv + 1; rest < argv + argc;) {
    const char *step = *rest++;
    if (run_step(step, &rest) < 0) printf("E%d ", errno);
  }
  puts(".");
}
