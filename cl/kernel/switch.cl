/* The interpreter's long lists of cases, as one `switch` or as a tree of short ones.
 *
 * Mesa has no jump tables. It makes a `switch` into a chain of tests, one within another, which is slow on any GPU. Its
 * llvmpipe then ignores all but the outer 80. A list is written as
 *
 *   LONG_SWITCH(value) { LIST(is_in_list, CASES) other cases END_OF_OTHERS }
 *
 * where CASES has the marks below. Every case must end in a jump. */

#ifdef SWITCH_TREES
#define LONG_SWITCH(value) const u32 selector = (value);
#define LIST(is_in_list, cases) if (is_in_list) { cases } switch (selector) {
#define END_OF_OTHERS }
#define IF_BELOW(number) if (selector < number)
#define OTHERWISE else
#define BEGIN_CASES switch (selector) {
#define END_CASES }
#else
#define LONG_SWITCH(value) switch (value)
#define LIST(is_in_list, cases) cases
#define END_OF_OTHERS
#define IF_BELOW(number)
#define OTHERWISE
#define BEGIN_CASES
#define END_CASES
#endif
