# shellcheck shell=bash
# Lua 5.4, with what it would take from the clock or from addresses fixed.

module() {
  local source=vendor/lua-src/lua-5.4.9
  crates
  compile 262144 -I"$RECIPE" -I$source '-Dluai_makeseed(L)=0' '-Dl_randomizePivot()=0' '-Dl_system(c)=-1' \
    -DLUA_TMPNAMBUFSIZE=32 '-Dlua_tmpnam(b,e)={e=1;}' "$RECIPE/main.c" $source/*.c
}

test_input() { bench_input 1; }

bench_input() {
  echo "local seed = $1"
  cat "$RECIPE/script.lua"
}
