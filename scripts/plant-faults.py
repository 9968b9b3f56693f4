#!/usr/bin/env python3
"""plant-faults.py [NAME...]

Shows that the tests catch faults: each of those below must fail its test, which must pass without it.

A copy of the tree is built once, in target/planted, with all the faults in it. The environment turns
one on. Those in device code are put into a kernel's source as it is written, so the simulator has none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Fault(NamedTuple):
    """In Rust, `right` and `wrong` are expressions."""

    name: str
    test: str
    file: str
    right: str
    wrong: str


# fmt: off
FAULTS = [
    Fault("interpreter's bound", "isolation::tenants::INTERPRETED", "cl/kernel/interpreter.cl",
          "OUT_OF_BOUNDS(address, bytes, heap_bytes)", "OUT_OF_BOUNDS(address, bytes, heap_bytes + 1)"),
    Fault("compiled bound", "isolation::tenants::COMPILED", "cl/kernel/guards.cl",
          "BEYOND_HEAP(base, AT(offset, bytes))", "BEYOND_HEAP(base, AT(offset, bytes) - 1)"),
    Fault("window's bound", "isolation::tenants::COMPILED", "compiler/src/emit/guards.rs",
          'format!("BEYOND_HEAP({window}, {bytes}ul)")', 'format!("BEYOND_HEAP({window}, {bytes}ul - 1)")'),
    Fault("window's last block", "guards::neighbouring_stores_mark_all_that_they_write",
          "cl/kernel/compiled.cl", "stride || bytes > SPILL_BYTES", "stride"),
    Fault("proven bound", "bounds::one_byte_further_traps::COMPILED", "compiler/src/opt/proven.rs",
          "fact.room.max(reach)", "fact.room.max(reach + 1)"),
    Fault("NaN taken as unseen", "floats::a_nan_is_canonical_wherever_it_is_seen", "compiler/src/opt/nans.rs",
          "op.class() == Class::Bitwise", "op.class() == Class::Plain"),
    Fault("cold call not hinted", "tiering::calls_are_planned_by_how_often_they_were_made",
          "compiler/src/opt/branch_hints.rs", "call.site.is_cold", "false"),
    Fault("waiting lanes passed by", "generated::in_lockstep", "compiler/src/opt/uniformity/analysis.rs",
          "waiting.lies_before(edge.label)", "false"),
    Fault("waiting lanes divide", "lockstep::lanes_that_wait_do_not_divide", "compiler/src/emit/c.rs",
          "divisor.constant().is_none_or(|bits| matches!(bits as i32, 0 | -1))",
          "self.function.is_varying(*divisor)"),
    Fault("32-bit bound", "generated::loops_in_warps", "cl/kernel/guards.cl",
          "(u32)(heap_bytes - (bytes))", "(u32)(heap_bytes - (bytes) + 4)"),
    Fault("round's bound", "generated::loops_in_warps", "cl/kernel/guards.cl",
          "iterations) + bytes, heap_bytes)", "iterations) + bytes - 4, heap_bytes)"),
    Fault("round's last block", "guards::a_round_marks_all_that_it_writes", "cl/kernel/compiled.cl",
          "if (stride || bytes > SPILL_BYTES)", "if (0)"),
    Fault("iterations miscounted", "generated::loops_in_warps", "compiler/src/opt/rounds/count.rs",
          "Linear::constant(self.is_strict().into())", "Linear::constant(0)"),
    Fault("one lane's iterations", "guards::a_round_in_lockstep_ends_with_its_shortest_lane",
          "cl/kernel/lockstep/masks.cl", "return MIN(two.x, two.y);", "return values[FIRST_LANE(mask)];"),
    Fault("conditional step", "generated::loops_in_warps", "compiler/src/opt/rounds/iteration.rs",
          "*agreed != sums.of(arg)", "false"),
    Fault("residue of a sum", "generated::loops_in_warps", "compiler/src/opt/alignment/classes.rs",
          "a.plus + b.plus", "a.plus"),
    Fault("guess not tested again", "guards::a_guess_is_tested_again_on_each_way_to_a_resume_point",
          "compiler/src/opt/alignment/mod.rs", "residues.tests_at(function, &state.slots)", "Vec::new()"),
    Fault("view past its page", "guards::a_view_ends_with_its_page", "cl/kernel/views.cl",
          "ahead + bytes > BLOCK_BYTES", "ahead >= BLOCK_BYTES"),
    Fault("round past its page", "guards::a_view_ends_with_its_page", "cl/kernel/views.cl",
          "BLOCK_BYTES - bytes - ahead;", "BLOCK_BYTES - ahead;"),
    Fault("paged store's bound", "generated::loops_in_paged_warps", "compiler/src/opt/paged_stores.rs",
          "Test::Writable(*access)", "Test::Writable(super::ssa::Access { is_checked: false, ..*access })"),
    Fault("wrong byte of a word", "generated::loops_in_warps", "compiler/src/opt/byte_loads.rs",
          "8 * (at - offset)", "8 * (at - lowest + 1)"),
    Fault("restored from a dead slot", "guards::a_value_is_restored_from_a_slot_that_holds_it",
          "compiler/src/emit/resume.rs", "self.restored.get(&value) == Some(&slot)",
          "self.restored.contains_key(&value)"),
    Fault("link of another type", "cpu::links::any_parts_give_the_same_outcomes", "cl/kernel/compiled.cl",
          "->signature != wanted", "->signature == NOT_CALLABLE"),
    Fault("host's stack unbounded", "cpu::links::any_parts_give_the_same_outcomes", "cl/kernel/links.cl",
          "(HOST_STACK_POINTER < (vm)->host_stack_limit)", "0"),
    Fault("tail call through a link", "cpu::links::any_parts_give_the_same_outcomes",
          "compiler/src/emit/part.rs", "function.moves_link()", "false"),
    Fault("build not earned", "budget::short_runs_add_up_to_a_build", "host/src/policy/build_budget.rs",
          "BUILD_SECONDS_PER_INTERPRETED * self.interpreted_seconds", "20.0 * self.interpreted_seconds"),
    Fault("lockstep bound", "isolation::tenants::LOCKSTEP", "cl/kernel/lockstep/compiled.cl",
          "heap_bytes - offset - bytes", "heap_bytes - offset - bytes + 1"),
    Fault("table's bound", "isolation::tenants::INTERPRETED", "cl/kernel/bulk.cl",
          "OUT_OF_BOUNDS(OPERAND(0), 1,", "OUT_OF_BOUNDS(OPERAND(0), 0,"),
    Fault("host's bound", "isolation::tenants::SIM", "host/src/wasi/guest.rs",
          "address + bytes <= self.request.memory_bytes", "address + bytes <= self.request.memory_bytes + 1"),
    Fault("device's bound on a call", "isolation::tenants::INTERPRETED", "cl/kernel/replay.cl",
          "(address, bytes, vm->heap_bytes)", "(address, bytes, vm->heap_bytes + 1)"),
    Fault("unmarked store", "isolation::tenants::COMPILED", "host/src/tiering/candidate.rs",
          "Stores::Marked", "Stores::Unmarked"),
    Fault("unmarked end of a fill", "isolation::tenants::COMPILED", "cl/kernel/compiled.cl",
          " && may_store(heap, to + bytes - 1, 1)", " "),
    Fault("spill not restored", "isolation::tenants::INTERPRETED", "cl/kernel/pages.cl",
          "at + BLOCK_BYTES, SPILL_BYTES", "at + BLOCK_BYTES, 6"),
    Fault("spill not moved", "isolation::tenants::SIM", "host/src/service/snapshot.rs",
          "u64::from(SPILL_BYTES)", "0"),
    Fault("page not cleared", "isolation::tenants::INTERPRETED_PAGED_WARPS", "cl/kernel/pages.cl",
          "i < BLOCK_BYTES / 4; i += 4) {\n    u32 a = from",
          "i < BLOCK_BYTES / 4 - 4; i += 4) {\n    u32 a = from"),
    Fault("lockstep taken to mark", "isolation::tenants::LOCKSTEP", "host/src/tiering/kernels.rs",
          "(compiled.kernel.marks || self.target.paged) && !self.target.lockstep", "true"),
    Fault("tables not restored", "isolation::tenants::SIM", "host/src/service/transfers.rs",
          "[SPACE_TABLES, SPACE_STACK]", "[SPACE_STACK, SPACE_STACK]"),
    Fault("local not cleared", "isolation::tenants::INTERPRETED", "cl/kernel/interpreter.cl",
          "count = CURRENT.b; i < count;", "count = CURRENT.b; i + 1 < count;"),
    Fault("store to waiting lanes", "isolation::tenants::LOCKSTEP", "cl/kernel/lockstep/rows.cl",
          "BLEND(i32, mask, bytes == 4", "BLEND(i32, ALL_LANES, bytes == 4"),
    Fault("offset's bytes dropped", "cases::offsets_in_interleaved_words", "cl/kernel/layout.cl",
          "(u32)(base) + (offset) % 4", "(u32)(base)"),
    Fault("straddling load", "spec::whole::INTERPRETED_WARPS", "cl/kernel/memory.cl",
          "(u32)at % 4 + bytes > 4", "(u32)at % 4 + bytes > 5"),
    Fault("dropped resume point", "resume::at_every_point_and_in_either_tier", "compiler/src/emit/mod.rs",
          "Instruction { y: pc, ..enter }", "enter"),
    Fault("dropped variable", "resume::at_every_point_and_in_either_tier", "compiler/src/emit/c.rs",
          "jump.restores.iter().copied()", "jump.restores[jump.restores.len().min(1)..].iter().copied()"),
    Fault("stray write", "wasi::fuzz::whoever_answers_gives_the_same", "host/src/wasi/guest.rs",
          "address as u32 + start", "address as u32 + start + u32::from(start == 16)"),
    Fault("wrong operator", "generated::interpreted", "cl/kernel/interpreter.cl",
          "GET(i32, x) ? first", "GET(i32, x) & 1 ? first"),
    Fault("compiled code does not build", "floats::a_nan_is_canonical_wherever_it_is_seen",
          "cl/src/source.rs", '"\\n/* ---- hot functions ---- */\\n"', '"#error planted\\n"'),
]
# fmt: on

# The place where a kernel's source is finished, and what plants a fault there.
SOURCE = ("cl/src/source.rs", '.expect("writing to a string cannot fail");')
PLANTER = """if let [Ok(right), Ok(wrong)] = ["PLANTED_RIGHT", "PLANTED_WRONG"].map(std::env::var) {
    source = source.replace(&right, &wrong);
}"""
ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target/planted"


def edited_files() -> dict[str, str]:
    texts = {file: (ROOT / file).read_text() for file in [SOURCE[0], *(fault.file for fault in FAULTS)]}
    texts[SOURCE[0]] = texts[SOURCE[0]].replace(SOURCE[1], SOURCE[1] + PLANTER)
    for name, _, file, right, wrong in FAULTS:
        if texts[file].count(right) != 1:
            sys.exit(f"{name}: {file} must hold this once: {right}")
        if file.endswith(".rs"):
            is_on = f'std::env::var("PLANTED").is_ok_and(|name| name == "{name}")'
            texts[file] = texts[file].replace(
                right, f"std::convert::identity(if {is_on} {{ {wrong} }} else {{ {right} }})"
            )
    return texts


def copy_tree() -> None:
    """Writes only what has changed, so that cargo builds no more than that."""
    edited = edited_files()
    if not COPY.exists() and (ROOT / "target/debug").exists():
        unwanted = shutil.ignore_patterns("incremental", "examples", "*gpuwasm*", "suite-*")
        shutil.copytree(ROOT / "target/debug", COPY / "target/debug", ignore=unwanted)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    # A module that has become a folder would else be there twice.
    for source in {*COPY.glob("*/src/**/*.rs")} - {COPY / file for file in files}:
        source.unlink()
    for file in files:
        content, copy = edited[file].encode() if file in edited else (ROOT / file).read_bytes(), COPY / file
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)


def cargo_test(tests: list[str], variables: dict[str, str]) -> str:
    """What the tests print."""
    command = ["cargo", "test", "--workspace", "--locked", "--test", "suite", "--", "--exact", *tests]
    env = {**os.environ, **variables, "CARGO_TARGET_DIR": str(COPY / "target"), "RUST_BACKTRACE": "0"}
    pipes = subprocess.run(command, cwd=COPY, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return pipes.stdout.decode(errors="replace")


def main() -> None:
    faults = [fault for fault in FAULTS if fault.name in sys.argv[1:] or not sys.argv[1:]]
    tests = sorted({fault.test for fault in faults})
    copy_tree()
    output = cargo_test(tests, {})
    if not tests or f"test result: ok. {len(tests)} passed" not in output:
        sys.exit(f"{output}\nthe tests must pass with no fault")
    missed = 0
    for fault in faults:
        on_device = {"PLANTED_RIGHT": fault.right, "PLANTED_WRONG": fault.wrong}
        output = cargo_test(
            [fault.test], on_device if fault.file.endswith(".cl") else {"PLANTED": fault.name}
        )
        # A kernel that does not build fails a test too, but shows nothing unless that is the fault.
        has_failed = "0 passed; 1 failed" in output or "SIGSEGV" in output or "overflowed its stack" in output
        is_unbuilt = "could not build" in output or "the wrong tier ran" in output
        is_caught = has_failed and (not is_unbuilt or "#error" in fault.wrong)
        why = output.partition(" panicked at ")[2].splitlines()[:2]
        print(
            f"{fault.name}: {'caught' if is_caught else 'MISSED'} by {fault.test}",
            *why,
            sep="\n    ",
            flush=True,
        )
        missed += not is_caught
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
