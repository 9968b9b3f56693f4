"""Seeded components give what they do in wasmtime: calls with values of any type, and typed references."""

import random
import struct
from pathlib import Path

import pytest
from conftest import TRAPPED

PRINTING = (Path(__file__).parent / "printing.wat").read_text()
NUMBERS = {"bool": 1, "s8": 1, "u8": 1, "s16": 2, "u16": 2, "s32": 4, "u32": 4, "char": 4, "f32": 4}
NUMBERS |= {"s64": 8, "u64": 8, "f64": 8}
ENCODINGS = ["utf8", "utf16", "latin1+utf16"]


def command(fields, main, instances=""):
    """`main` has the fields of a core module that exports `run`."""
    return f"""(component {PRINTING} {fields}
      (core module $Main (import "printing" "print" (func $print (param i64)))
        (import "printing" "digit" (func $digit (result i32))) {main})
      (core instance $main (instantiate $Main (with "printing" (instance $printing)) {instances}))
      (func $run (result (result)) (canon lift (core func $main "run")))
      (instance $command (export "run" (func $run))) (export "wasi:cli/run@0.2.0" (instance $command)))"""


def aligned(offset, align):
    return -(-offset // align) * align


class Type:
    """A seeded type. It adds its definition, and those of its parts, to `defined`."""

    def __init__(self, rng, defined, depth, kind=None):
        kinds = ["tuple", "record", "variant", "option", "result", "list", "enum", "flags", "string"]
        self.kind = kind or rng.choice(kinds if depth and rng.random() < 0.8 else [*NUMBERS, "string"])
        count = {"list": 1, "option": 1, "result": 2}.get(self.kind, rng.choice([1, 2, 3, 7]))
        has_parts = self.kind in kinds[:6]
        self.parts = [Type(rng, defined, depth - 1) for _ in range(count if has_parts else 0)]
        self.name = self.kind
        names = [part.name for part in self.parts]
        if self.kind in ("enum", "flags"):
            self.count = rng.choice([1, 8, 9, 17, 32] if self.kind == "flags" else [1, 3, 256, 257])
            names = [f'"n{n}"' for n in range(self.count)]
            self.parts = [None] * self.count
        elif self.kind in ("record", "variant"):
            word = "field" if self.kind == "record" else "case"
            names = [f'({word} "n{n}" {name})' for n, name in enumerate(names)]
        elif self.kind == "result":
            names[1] = f"(error {names[1]})"
        elif self.kind == "option":
            self.parts.insert(0, None)
        if names:
            self.name = f"$t{len(defined)}"
            exported = f'(export {self.name} "t{len(defined)}" (type {self.name}-own))'
            defined.append(f"(type {self.name}-own ({self.kind} {' '.join(names)})) {exported}")
        self.lay_out()

    def lay_out(self):
        parts = [part for part in self.parts if part]
        if self.kind in NUMBERS or self.kind == "flags":
            self.size = self.align = NUMBERS.get(self.kind) or (
                1 if self.count <= 8 else 2 if self.count <= 16 else 4
            )
            self.flat = [self.kind if self.kind in ("f32", "f64") else "i64" if self.size == 8 else "i32"]
        elif self.kind in ("list", "string"):
            self.size, self.align, self.flat = 8, 4, ["i32", "i32"]
        elif self.kind in ("tuple", "record"):
            self.size, self.align, self.flat = 0, max(part.align for part in parts), []
            for part in parts:
                self.size, self.flat = aligned(self.size, part.align) + part.size, self.flat + part.flat
        else:
            self.tag = 1 if len(self.parts) <= 256 else 2
            self.align = max([self.tag, *(part.align for part in parts)])
            self.size, self.flat = self.align + max((part.size for part in parts), default=0), ["i32"]
            for at in range(max((len(part.flat) for part in parts), default=0)):
                joined = {part.flat[at] for part in parts if at < len(part.flat)}
                self.flat.append(
                    "i32" if joined == {"i32", "f32"} else "i64" if len(joined) > 1 else joined.pop()
                )
        self.size = aligned(self.size, self.align)


class Values:
    """Seeded values in a memory. A few are invalid."""

    def __init__(self, rng, encoding):
        self.rng, self.encoding, self.memory = rng, encoding, bytearray(8)

    def place(self, content):
        self.memory += bytes(-len(self.memory) % 8)
        at = len(self.memory) + (self.rng.choice([1, 1 << 20]) if self.rng.random() < 0.015 else 0)
        self.memory += content + bytes(8)
        return at

    def string(self):
        text = "".join(
            self.rng.choices(
                self.rng.choice(["ab", "aéÿ", "a\0Āࠀ€\uffff🍐\U0010ffff"]), k=self.rng.randrange(6)
            )
        )
        text += "\ud800" * (self.rng.random() < 0.03)
        is_latin1 = self.encoding == "latin1+utf16" and max(text, default="a") < "Ā"
        codec = "utf-8" if self.encoding == "utf8" else "latin-1" if is_latin1 else "utf-16-le"
        content = text.encode(codec, "surrogatepass")
        tag = 1 << 31 if self.encoding == "latin1+utf16" and not is_latin1 else 0
        return [self.place(content), len(content) // (2 if codec == "utf-16-le" else 1) | tag]

    def make(self, ty):
        """Gives a value's bytes, and its flat values."""
        rng = self.rng
        if ty.kind in NUMBERS or ty.kind == "flags":
            bits = rng.choice([0, 256, rng.getrandbits(64), rng.getrandbits(64)])
            if ty.kind == "char":
                bits = rng.choices([0x41, 0xE000, 0x10FFFF, 0xDFFF, 0x110000], [40, 40, 40, 1, 1])[0]
            return bits.to_bytes(8, "little")[: ty.size], [bits % (1 << 8 * max(ty.size, 4))]
        if ty.kind in ("list", "string"):
            count = rng.randrange(4)
            elements = (self.make(ty.parts[0])[0] for _ in range(count))
            flat = self.string() if ty.kind == "string" else [self.place(b"".join(elements)), count]
            return struct.pack("<II", *flat), flat
        content, flat = b"", []
        if ty.kind in ("tuple", "record"):
            parts = ty.parts
        else:
            case = len(ty.parts) if rng.random() < 0.03 else rng.randrange(len(ty.parts))
            content, flat = case.to_bytes(2, "little")[: ty.tag].ljust(ty.align, b"\0"), [case]
            parts = filter(None, ty.parts[case : case + 1])
        for part in parts:
            own, values = self.make(part)
            content, flat = content.ljust(aligned(len(content), part.align), b"\0") + own, flat + values
        return content.ljust(ty.size, b"\0"), flat + [0] * (len(ty.flat) - len(flat))


def constant(core, bits):
    return f"i{core[1:]}.const {bits}" + (f" {core}.reinterpret_i{core[1:]}" if core[0] == "f" else "")


def memory_of(values):
    """Each allocation has its own 512 bytes, so that an engine is free to resize it."""
    data = "".join(f"\\{byte:02x}" for byte in values.memory)
    return f"""(core module $Memory (memory (export "memory") 4) (data (i32.const 0) "{data}")
        (global $next (mut i32) (i32.const 65536))
        (func (export "realloc") (param i32 i32 i32 i32) (result i32)
          (if (local.get 0) (then (return (local.get 0))))
          (global.get $next) (global.set $next (i32.add (global.get $next) (i32.const 512)
            (i32.add (i32.and (local.get 3) (i32.const -512))))))
        (func (export "hash") (result i64) (local $at i32) (local $hash i64)
          (loop $next
            (local.set $hash (i64.mul (i64.rotl (i64.xor (local.get $hash) (i64.load (local.get $at)))
        (i64.const 29))
              (i64.const 0x100000001b3)))
            (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8)))
        (global.get $next))))
          (local.get $hash)))
      (core instance $own (instantiate $Memory))"""


def options(values):
    memory = '(memory (core memory $own "memory")) (realloc (core func $own "realloc"))'
    return f"{memory} string-encoding={values.encoding}"


def call_between_components(rng):
    """Each side keeps the core values that it gets, and both memories are then hashed."""
    defined = []
    params, result = Type(rng, defined, rng.randint(1, 3), "tuple"), Type(rng, defined, rng.randrange(4))
    caller, callee = (Values(rng, rng.choice(ENCODINGS)) for _ in range(2))
    content, args = caller.make(params)
    core, args = (params.flat, args) if len(params.flat) <= 16 else (["i32"], [caller.place(content)])
    content, returned = callee.make(result)
    is_flat = len(result.flat) == 1
    answer, returned = (result.flat[0], returned[0]) if is_flat else ("i32", callee.place(content))
    keep = " ".join(f"({ty}.store (i32.const {60000 + 8 * n}) (local.get {n}))" for n, ty in enumerate(core))
    named = " ".join(f'(param "p{n}" {part.name})' for n, part in enumerate(params.parts))
    fields = f"""(component $Callee {" ".join(defined)} {memory_of(callee)}
        (core module $Code (import "own" "memory" (memory 1))
          (func (export "f") (param {" ".join(core)}) (result {answer}) {keep} {constant(answer, returned)})
          (func (export "after") (param {answer}) ({answer}.store (i32.const 59000) (local.get 0))))
        (core instance $code (instantiate $Code (with "own" (instance $own))))
        (func (export "f") {named} (result {result.name})
          (canon lift (core func $code "f") {options(callee)} (post-return (core func $code "after"))))
        (func (export "hash") (result u64) (canon lift (core func $own "hash"))))
      (instance $callee (instantiate $Callee)) {memory_of(caller)}
      (core func $f (canon lower (func $callee "f") {options(caller)}))
        (core func $hash (canon lower (func $callee "hash")))"""
    call = " ".join(map(constant, core, args))
    call = f"i32.const 50000 {call} call $f {answer}.store" if is_flat else f"{call} i32.const 50000 call $f"
    main = f"""(import "own" "memory" (memory 1)) (import "own" "hash" (func $own (result i64)))
      (import "" "hash" (func $other (result i64)))
      (import "" "f" (func $f (param {" ".join(core)}) {f"(result {answer})" if is_flat else "(param i32)"}))
      (func (export "run") (result i32) {call} (call $print (call $other))
        (call $print (call $own)) i32.const 0)"""
    given = """(with "own" (instance $own))
      (with "" (instance (export "f" (func $f)) (export "hash" (func $hash))))"""
    return command(fields, main, given)


def test_values_of_any_type(compare):
    codes = []
    for seed in range(300):
        print(f"seed {seed}")
        codes += [compare(call_between_components(random.Random(seed)), [([], "")], ["--device sim"])[0][0]]
    assert codes.count(0) > 200 and codes.count(TRAPPED) > 20


def typed_references(rng):
    """Each function calls only earlier ones. Tables and globals hold only the first three."""

    def reference(limit, depth):
        index = (
            f"(i32.and (i32.wrap_i64 {number(limit, depth - 1)}) (i32.const 3))"
            if depth > 0
            else "(i32.const 1)"
        )
        other = reference(limit, depth - 1) if depth > 0 else "(ref.null $f)"
        own = f"(ref.func $f{rng.randrange(limit)})"
        choices = [
            own,
            "(local.get $r)",
            "(global.get $g)",
            f"(table.get $some {index})",
            f"(table.get $all {index})",
        ]
        return rng.choice([*choices, f"(select (result (ref null $f)) {own} {other} {index})"])

    def callee(limit, depth):
        own = f"(ref.func $f{rng.randrange(limit)})"
        if rng.random() < 0.04:
            return rng.choice(["{}", "(ref.as_non_null {})"]).format(reference(limit, depth))
        return f"(block (result (ref $f)) (br_on_non_null 0 {reference(limit, depth)}) {own})"

    def number(limit, depth):
        if depth <= 0:
            return rng.choice(["(local.get 0)", f"(i64.const {rng.getrandbits(62)})"])
        inner, leaf, slot = (
            number(limit, depth - 1),
            f"(ref.func $f{rng.randrange(3)})",
            f"(i32.const {rng.randrange(4)})",
        )
        return rng.choice(
            [
                lambda: f"(call_ref $f {inner} {callee(limit, depth - 1)})",
                lambda: (
                    f"(block (result i64) {inner} (call_ref $f (br_on_null 0 {reference(limit, depth - 1)})))"
                ),
                lambda: f"(block (result i64) (local.set $r {reference(limit, depth - 1)}) {inner})",
                lambda: (
                    f"(block (result i64) (global.set $g {leaf}) (table.set $some {slot} {leaf}) {inner})"
                ),
                lambda: f"(i64.add {inner} (i64.extend_i32_u (ref.is_null {reference(limit, depth - 1)})))",
                lambda: f"(call_indirect $all (type $f) {inner} {slot})",
            ]
        )()

    bodies = [f"(i64.rotl (i64.mul (local.get 0) (i64.const {n})) (i64.const {n}))" for n in (3, 11, 29)]
    for limit in range(3, 10):
        bodies.append(
            f"({rng.choice(['call_ref', 'return_call_ref'])} $f {number(limit, 3)} {callee(limit, 2)})"
        )
    functions = " ".join(
        f"(func $f{n} (type $f) (local $r (ref null $f)) {body})" for n, body in enumerate(bodies)
    )
    calls = " ".join(f"(call $print (call $f{n} (local.get $digit)))" for n in range(3, 10))
    main = f"""(type $f (func (param i64) (result i64))) (global $g (mut (ref null $f)) (ref.null $f))
      (table $some 4 (ref null $f)) (table $all 4 (ref $f) (ref.func $f1))
      (elem declare func {" ".join(f"$f{n}" for n in range(10))}) {functions}
      (func (export "run") (result i32) (local $digit i64)
        (local.set $digit (i64.extend_i32_u (call $digit))) {calls} i32.const 0)"""
    return command("", main)


@pytest.mark.parametrize(
    ("config", "seeds"),
    [
        ("--device sim", range(100)),
        ("--device cpu --tier compile", range(100, 110)),
        ("--device cpu --tier compile --layout lockstep", range(110, 114)),
        ("--device opencl --tier compile --layout interleaved", range(114, 116)),
    ],
)
def test_typed_references(compare, config, seeds):
    jobs, printed = [([], str(digit)) for digit in range(6)], set()
    for seed in seeds:
        print(f"seed {seed}")
        printed |= {
            line
            for _, lines, _ in compare(typed_references(random.Random(seed)), jobs, [config])
            for line in lines
        }
    assert len(printed) > 5 * len(seeds)
