#!/usr/bin/env bash
# run-suite.sh [ARGUMENT...]: runs the tests of tests/suite that these arguments of libtest select.
# Each gets a process of its own, since a driver builds one kernel at a time in a process.
# PROCESSES run at once, by default one for each core. SUITE names a suite that is built already.
# RUNNER is a command that starts the suite.
set -euo pipefail

if [ -z "${SUITE:-}" ]; then
  cargo build --quiet --workspace --locked --lib --bins --tests --examples
  SUITE=$(cargo test --workspace --locked --test suite --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))$/\1/p')
fi
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT
export SUITE results GPUWASM_TEST_BUILT=1

run_test() {
  local verdict=ok
  ${RUNNER:-} "$SUITE" --include-ignored --exact --nocapture "$1" >"$results/$1.log" 2>&1 </dev/null || verdict=FAILED
  printf '%6s %4d s  %s\n' $verdict $SECONDS "$1" | tee -a "$results/verdicts"
  if [ $verdict = FAILED ] || [ -n "${SHOW_OUTPUT:-}" ]; then cat "$results/$1.log"; fi
}
export -f run_test

${RUNNER:-} "$SUITE" --list "$@" | sed -n 's/: test$//p' | sort >"$results/selected"
# A listing has the ignored tests too.
if [[ " $* " != *ignored\ * ]]; then
  ${RUNNER:-} "$SUITE" --list --ignored | sed -n 's/: test$//p' | sort >"$results/ignored"
  comm -23 "$results/selected" "$results/ignored" | sort -o "$results/selected"
fi
[ -s "$results/selected" ] || { echo "No test is selected by: $*" >&2 && exit 1; }

# shellcheck disable=SC2016 # The inner shell expands it.
xargs -P "${PROCESSES:-$(nproc)}" -n 1 bash -c 'run_test "$1"' _ <"$results/selected"
passed=$(grep -c '^ *ok' "$results/verdicts" || true)
grep FAILED "$results/verdicts" || true
echo "$passed of $(wc -l <"$results/selected") tests passed in $SECONDS s"
[ "$passed" -eq "$(wc -l <"$results/selected")" ]
