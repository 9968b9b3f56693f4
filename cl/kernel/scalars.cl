/* Has `numeric.cl` and `floats.cl` define their operators for single values. */

#define OF(name) name
#define TO(T, value) ((T)(value))
#define CHOOSE(T, condition, a, b) ((condition) ? (a) : (b))
#define SELDOM(condition) UNLIKELY(condition)
#define LANE_BY_LANE UNARY
#define LANE_BY_LANE2 BINARY
