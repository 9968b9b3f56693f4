/* Runs the Lua script on stdin. */
#include "lauxlib.h"
#include "lualib.h"

/* WASI has no temporary files. */
FILE *tmpfile(void) { return NULL; }

int main(void) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  return luaL_dofile(state, NULL);
}
