/* Runs the SQL on stdin against a database in memory, and prints the rows. */
#include "../read_all.h"
#include "sqlite3.h"

static int print_row(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(void) {
  size_t length;
  char *sql = read_all(&length), *error;
  sqlite3 *database;
  if (sqlite3_open(":memory:", &database) != SQLITE_OK) return 2;
  if (sqlite3_exec(database, sql, print_row, NULL, &error) != SQLITE_OK) {
    fprintf(stderr, "%s\n", error);
    return 1;
  }
  return sqlite3_close(database);
}
