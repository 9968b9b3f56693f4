#!/usr/bin/env bash
# Checks and measures this machine's GPU, from inside the bundle.
#   gpu-report.sh [REPORT]                   whether it works, then figures, then whether it is right
#   gpu-report.sh --sweep [REPORT]           throughput with each setting changed in turn
#   gpu-report.sh --profile GUEST [REPORT]   Nsight Compute's account of a guest, such as zlib:16384
# It prints its report as it goes, goes on after a failure, and ends within BUDGET seconds.
# DEVICES lists other devices to try, and GUESTS other guests.
set -u
read -ra guests <<<"${GUESTS:-pbkdf2:3000 nbody:300 json:400 zlib:16384 lua:300}"
read -ra devices <<<"${DEVICES:-cuda opencl}"
budget=${BUDGET:-460}
case ${1:-} in
  --guests) echo "${guests[*]}" && exit ;;
  --sweep) plan=sweep && shift ;;
  --profile) plan=profile guests=("${2:?a guest must follow --profile}") && shift 2 ;;
  *) plan=first_run ;;
esac
report=$(realpath "${1:-gpu-report.txt}")
: >"$report" || exit

# It works in a copy, since a cache must be the user's own and the bundle may be read-only.
umask 077
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$(dirname "$0")/." "$scratch" && cd "$scratch" && chmod -R u+rwX,go-rwx . || exit
tar --extract --no-same-owner --no-same-permissions --file built.tar.gz || exit
chmod +x suite bench run-suite.sh target/release/gpuwasm
mkdir target/tmp && ln -s ../bench-cache target/tmp/cache
export GPUWASM_CACHE_DIR=$PWD/target/bench-cache GPUWASM_TEST_BUNDLE=$PWD SUITE=$PWD/suite RUST_BACKTRACE=0
# The bundle has an OpenCL loader.
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$PWD/lib PATH=$PWD/target/release:$PATH:/usr/local/cuda/bin

say() { printf '%s\n' "$*" | tee -a "$report"; }

# step SECONDS COMMAND...: no step runs past `deadline`.
step() {
  local left=$((deadline - SECONDS)) started=$SECONDS status=1 verdict="NOT RUN: no time was left"
  local limit=$(($1 < left ? $1 : left))
  shift
  say $'\n'"\$ $*"
  if [ "$limit" -gt 0 ]; then
    timeout --kill-after=3 "$limit" "$@" 2>&1 </dev/null | tee -a "$report"
    status=${PIPESTATUS[0]}
    case $status in
      0) verdict=ok ;;
      124 | 137) verdict="FAILED: time ran out" ;;
      *) verdict="FAILED with $status" ;;
    esac
  fi
  say "[$verdict, $((SECONDS - started)) s]"
  [ "$status" = 0 ] || echo "$*" >>failures
  return "$status"
}

# test_devices SECONDS: side by side, so that a slow compiler on one costs the other nothing.
test_devices() {
  deadline=$1
  local device
  for device in "${devices[@]}"; do
    (report=$device.log && : >"$report" && step "$deadline" gpuwasm devices --test --device "$device" &&
      touch "$device.works") >/dev/null &
  done
  wait
  working=()
  for device in "${devices[@]}"; do
    tee -a "$report" <"$device.log"
    [ ! -e "$device.works" ] || working+=("$device")
  done
}

use() {
  say $'\n'"==== $2, on $1"
  export GPUWASM_DEVICE=$1 GPUWASM_TEST_DEVICE=$1
}

figures() {
  local each=$((budget * 46 / 460)) guest
  for guest in "${guests[@]}"; do ALLOWANCE=$((each * 2 / 3)) step "$each" ./bench --figures "$guest"; done
}

# shellcheck disable=SC2317 # `step` calls these.
hello_on_sixteen_lanes() {
  gpuwasm run target/samples/hello.wasm --lanes 16 --stats | diff - <(seq -f 'Hello from job %g' 0 15)
}

# It starts from the kernel of the figures. `--tier compile` would first build all of zlib, for minutes.
# shellcheck disable=SC2317
zlib_compiled_over_32_files() {
  mkdir -p files && head -c 32768 target/corpus/zlib/stdin | split -b 1024 - files/
  printf '%s\n' files/?? >files.txt
  local batch=(gpuwasm batch target/corpus/zlib/zlib.wasm --stdin-files files.txt)
  "${batch[@]}" --device sim --stdout-file '{}.expected' || return
  "${batch[@]}" --stats --stats-json stats.json --stdout-file '{}.z' || return
  for file in files/??; do cmp "$file.expected" "$file.z" || return; done
  grep -Eq '"compiled_share":(1|0\.9)' stats.json || { echo "Too little of it ran compiled." && return 1; }
}
export -f hello_on_sixteen_lanes zlib_compiled_over_32_files

checks() {
  step 20 bash -c hello_on_sixteen_lanes
  step $((budget * 45 / 460)) bash -c zlib_compiled_over_32_files
  PROCESSES=${PROCESSES:-12} step $((budget * 90 / 460)) ./run-suite.sh --include-ignored --exact \
    {spec::whole,corpus::on_short_inputs}::INTERPRETED{,_PAGED}_WARPS \
    cases::{plain,many_lanes_memory}::{INTERPRETED,COMPILED}{,_PAGED}_WARPS \
    floats::a_nan_is_canonical_wherever_it_is_seen generated::loops_in_warps isolation::tenants::COMPILED_WARPS
  [[ $GPUWASM_DEVICE = cuda* ]] || return
  command -v compute-sanitizer >/dev/null || { say $'\n'"There is no compute-sanitizer." && return; }
  for layout in interleaved paged; do
    step 25 compute-sanitizer --error-exitcode 1 gpuwasm run target/samples/json.wasm 20 --lanes 40 --layout $layout
  done
}

first_run() {
  deadline=$budget
  command -v nvidia-smi >/dev/null && step 10 nvidia-smi
  step 20 gpuwasm devices
  test_devices $((budget * 60 / 460))
  # They may only have been slow to build.
  [ ${#working[@]} -gt 0 ] || test_devices $((budget * 180 / 460))
  deadline=$((budget * 300 / 460))
  for device in "${working[@]}"; do use "$device" Figures && figures; done
  deadline=$budget
  for device in "${working[@]}"; do use "$device" Checks && checks; done
}

sweep() {
  deadline=$budget
  use "${devices[0]}" Settings
  for guest in "${guests[@]:0:3}"; do step $((budget / 3)) ./bench --sweep "$guest"; done
}

# The launches of data_init and the first two of wasm_entry only start the jobs.
profile() {
  deadline=$budget
  use cuda Profile
  step $((budget / 2)) ./bench --prepare "${guests[0]}"
  # Active lanes, spills, and sectors for each request.
  local metrics=(smsp__thread_inst_executed_per_inst_executed.ratio smsp__inst_executed_op_local_{ld,st}.sum
    l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_{ld,st}.ratio)
  JOBS=${JOBS:-65536} ALLOWANCE=1 step "$budget" ncu --clock-control none --kernel-name wasm_entry \
    --launch-skip 2 --launch-count 2 --kill yes --section LaunchStats --section Occupancy \
    --section SpeedOfLight --section WarpStateStats --section MemoryWorkloadAnalysis --metrics \
    "$(IFS=, && echo "${metrics[*]}")" \
    ./bench --figures "${guests[0]}"
}

touch failures
"$plan"
say $'\n'"$(wc -l <failures) step(s) failed or did not run, in $SECONDS s. The report is $report"
[ ! -s failures ]
