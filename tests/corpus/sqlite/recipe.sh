# shellcheck shell=bash
# SQLite, on a database in memory.

module() {
  local source=vendor/libsqlite3-sys/sqlite3
  crates
  compile 262144 -Os -I$source -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_WAL \
    -DSQLITE_TEMP_STORE=3 "$RECIPE/main.c" $source/sqlite3.c
}

# queries SEED ROWS
queries() {
  echo "CREATE TABLE settings AS SELECT $1 AS seed, $2 AS size;"
  cat "$RECIPE/queries.sql"
}

test_input() { queries 1 10000; }
bench_input() { queries "$1" 4000; }
