//! Writes the core module, as text, through which one component calls a function of another.
//!
//! Components share no memory, so it checks each argument and result, copies lists and strings, and hands handles over.
//! A type gets up to two functions for each direction. `$flat` converts a value that is flattened, with each core value
//! as the bits of an `i64`. `$copy` converts one that lies in memory.

use super::handles::HandleTypes;
use super::items::{Options, Resource};
use super::values::{CallTypes, Shape, TypeId};
use crate::Signature;
use anyhow::Result;
use std::collections::HashSet;
use std::ops::Range;

/// With more core values than these, parameters and results lie in memory.
const MAX_FLAT_PARAMS: usize = 16;
const MAX_FLAT_RESULTS: usize = 1;

/// What it imports of the adapter's copy for each side, and of the one that the sides share.
const OF_EACH_SIDE: [(&str, &str); 5] = [
    ("check", "(param i32 i64 i32)"),
    ("allocate", "(param i64 i32) (result i32)"),
    ("address", "(param i32) (result i32)"),
    ("check_string", "(param i32 i32 i32) (result i32)"),
    ("allocate_string", "(param i32) (result i32)"),
];
const SHARED: [(&str, &str); 9] = [
    ("case", "(param i32 i32) (result i32)"),
    ("character", "(param i32) (result i32)"),
    ("transcode", "(param i32 i32 i32 i32 i32 i32)"),
    ("resource.rep", "(param i32 i32) (result i32)"),
    ("move_handle", "(param i32 i32 i32) (result i32)"),
    ("lend_handle", "(param i32 i32 i32) (result i32)"),
    ("clear_lent", ""),
    ("mark_lent", "(param i32)"),
    ("check_not_lent", "(param i32)"),
];

#[derive(Clone, Copy)]
pub(super) struct Side<'s> {
    /// The module that its imports name: `caller` or `callee`.
    pub name: &'static str,
    pub options: Options,
    /// Of its core function.
    pub signature: &'s Signature,
}

/// Its export is `call`, with the caller's signature. Exceptions are looked for only if the callee `may_throw`.
pub(super) fn module_text<'a>(
    types: &CallTypes<'a>,
    [caller, callee]: [Side; 2],
    handle_types: &mut HandleTypes<'a>,
    may_throw: bool,
) -> Result<String> {
    let has = |is_wanted: fn(&Shape) -> bool| types.all.iter().any(|ty| is_wanted(&ty.shape));
    let lends_and_moves =
        has(|shape| matches!(shape, Shape::Borrow(_))) && has(|shape| matches!(shape, Shape::Own(_)));
    let mut way = Way {
        types,
        from: caller,
        to: callee,
        handle_types,
        lends_and_moves,
        written: HashSet::new(),
        text: String::new(),
    };
    let arguments = way.arguments()?;
    (way.from, way.to, way.lends_and_moves) = (callee, caller, false);
    let result = way.result()?;

    let mut text = String::from("(module");
    for Side { name: side, .. } in [caller, callee] {
        text += &format!(r#"(import "{side}" "memory" (memory ${side} 0))"#);
        for (name, ty) in OF_EACH_SIDE {
            text += &format!(r#"(import "{side}" "{name}" (func ${side}.{name} {ty}))"#);
        }
    }
    for (name, ty) in SHARED {
        text += &format!(r#"(import "shared" "{name}" (func ${name} {ty}))"#);
    }
    let returned = type_names(&callee.signature.results);
    let (mut keep, mut local, mut kept) = ("", String::new(), "");
    if types.result.is_some() {
        (keep, local, kept) =
            ("local.set $result", format!("(local $result {returned})"), "local.get $result");
    }
    let mut post_return = String::new();
    if callee.options.post_return.is_some() {
        text += &format!(r#"(import "callee" "post_return" (func $post_return (param {returned})))"#);
        post_return = format!(
            "(global.set $is_confined (i32.const 1)) {kept} call $post_return (global.set $is_confined (i32.const 0))"
        );
    }
    let catch = if may_throw { "try_table (catch_all $thrown)" } else { "block" };
    let [lowered, lifted] = [caller, callee].map(|Side { signature, .. }| {
        format!("(param {}) (result {})", type_names(&signature.params), type_names(&signature.results))
    });
    Ok(format!(
        r#"{text} (import "callee" "function" (func $function {lifted}))
        (import "state" "is_confined" (global $is_confined (mut i32)))
        (import "state" "borrows" (global $borrows (mut i32)))
        (import "trap" "borrow handles still remain at the end of the call" (func $trap_borrows))
        (import "trap" "uncaught exception" (func $trap_uncaught))
        (func (export "call") {lowered} {local} (local $borrowed i32) (local $copy i32) {}
          block $thrown {catch}
            (local.set $borrowed (global.get $borrows))
            {arguments} call $function {keep}
            (if (i32.ne (local.get $borrowed) (global.get $borrows)) (then (call $trap_borrows)))
            {result} {post_return} return
          end end call $trap_uncaught unreachable)
        {})"#,
        each(0..MAX_FLAT_PARAMS, |index| format!("(local $value{index} i64)")),
        way.text,
    ))
}

/// Writes the conversions in one direction.
struct Way<'a, 's> {
    types: &'s CallTypes<'a>,
    from: Side<'s>,
    to: Side<'s>,
    handle_types: &'s mut HandleTypes<'a>,
    /// Whether one handle could be both lent and given away.
    lends_and_moves: bool,
    written: HashSet<String>,
    text: String,
}

impl<'a> Way<'a, '_> {
    /// The code that leaves the callee's arguments on the stack.
    fn arguments(&mut self) -> Result<String> {
        let (id, start) = (self.types.params, if self.lends_and_moves { "call $clear_lent" } else { "" });
        let (flat, to, layout) = (self.types.all[id].flat, self.to.name, self.layout(id));
        if flat > MAX_FLAT_PARAMS {
            return Ok(format!(
                "{start} (call $caller.check (local.get 0) {layout})
                 (call {} (local.get 0) (local.tee $copy (call ${to}.allocate {layout}))) local.get $copy",
                self.copy(id)?
            ));
        }
        let core = &self.to.signature.params;
        Ok(format!(
            "{start} {} call {} {} {}",
            each(0..flat, |index| format!("local.get {index} {}", to_bits(core[index]))),
            self.flat(id)?,
            each(0..flat, |index| format!("local.set $value{}", flat - 1 - index)),
            each(0..flat, |index| format!("local.get $value{index} {}", from_bits(core[index]))),
        ))
    }

    /// The code that gives the caller the callee's `$result`.
    fn result(&mut self) -> Result<String> {
        let Some(id) = self.types.result else { return Ok(String::new()) };
        if self.types.all[id].flat <= MAX_FLAT_RESULTS {
            let core = self.to.signature.results[0];
            return Ok(format!(
                "local.get $result {} call {} {}",
                to_bits(core),
                self.flat(id)?,
                from_bits(core)
            ));
        }
        let (place, layout) = (self.to.signature.params.len() - 1, self.layout(id));
        Ok(format!(
            "(call $callee.check (local.get $result) {layout}) (call $caller.check (local.get {place}) {layout})
             (call {} (local.get $result) (local.get {place}))",
            self.copy(id)?
        ))
    }

    /// Its bytes and its alignment, as operands.
    fn layout(&self, id: TypeId) -> String {
        format!("(i64.const {}) (i32.const {})", self.types.all[id].bytes, self.types.all[id].align)
    }

    /// Writes a function unless that is done, and gives its name.
    fn function(
        &mut self,
        kind: &str,
        id: TypeId,
        write: fn(&mut Self, TypeId) -> Result<String>,
    ) -> Result<String> {
        let name = format!("${kind}_to_{}_{id}", self.to.name);
        if self.written.insert(name.clone()) {
            let rest = write(self, id)?;
            self.text += &format!("(func {name} {rest})\n");
        }
        Ok(name)
    }

    fn flat(&mut self, id: TypeId) -> Result<String> {
        self.function("flat", id, |way, id| {
            let values = "i64 ".repeat(way.types.all[id].flat);
            Ok(format!("(param {values}) (result {values}) {}", way.flat_code(id)?))
        })
    }

    fn copy(&mut self, id: TypeId) -> Result<String> {
        self.function("copy", id, |way, id| {
            Ok(format!("(param $from i32) (param $to i32) {}", way.copy_code(id)?))
        })
    }

    fn flat_code(&mut self, id: TypeId) -> Result<String> {
        let (ty, from, to) = (&self.types.all[id], self.from.name, self.to.name);
        let masked = |bits: u32| format!("(i64.and (local.get 0) (i64.const {}))", u64::MAX >> (64 - bits));
        let on_word = |code: &str| format!("local.get 0 i32.wrap_i64 {code} i64.extend_i32_u");
        let range = "(local $at i32) (local $length i32) (local $copy i32) (local $new i32)
            (local.set $at (i32.wrap_i64 (local.get 0))) (local.set $length (i32.wrap_i64 (local.get 1)))";
        let new_range = "(i64.extend_i32_u (local.get $copy)) (i64.extend_i32_u (local.get $new))";
        Ok(match ty.shape {
            Shape::Number { is_signed: false } => masked(8 * ty.bytes),
            Shape::Number { is_signed: true } => on_word(&format!("i32.extend{}_s", 8 * ty.bytes)),
            Shape::Flags(count) => masked(count as u32),
            Shape::Bool => on_word("i32.const 0 i32.ne"),
            Shape::Char => on_word("call $character"),
            Shape::Own(resource) => {
                self.note_lent("check_not_lent") + &on_word(&self.hand_over("move_handle", resource)?)
            }
            Shape::Borrow(resource) => self.note_lent("mark_lent") + &on_word(&self.lend(resource)?),
            Shape::String => {
                let [old, new] = [self.from, self.to].map(|side| side.options.encoding as u32);
                format!(
                    "{range} (local.set $new (call ${from}.check_string (local.get $at) (local.get $length) (i32.const {new})))
                     (local.set $copy (call ${to}.allocate_string (local.get $new)))
                     (call $transcode (call ${from}.address (local.get $at)) (local.get $length) (i32.const {old})
                       (call ${to}.address (local.get $copy)) (local.get $new) (i32.const {new})) {new_range}"
                )
            }
            Shape::List(element) => format!("{range} {} {new_range}", self.list(element)?),
            Shape::Record(ref fields) => {
                let (mut code, mut first) = (String::new(), 0);
                for &(field, _) in fields {
                    code += &self.flat_part(field, first)?;
                    first += self.types.all[field].flat;
                }
                code
            }
            Shape::Variant { ref cases, .. } => switch("(i32.wrap_i64 (local.get 0))", cases, |case| {
                let unused = ty.flat - 1 - case.map_or(0, |id| self.types.all[id].flat);
                let value = case.map_or(Ok(String::new()), |id| self.flat_part(id, 1))?;
                Ok(format!("(i64.extend_i32_u (local.get $case)) {value} {}", "i64.const 0 ".repeat(unused)))
            })?,
        })
    }

    /// Converts the value whose core values are the parameters from `first` on.
    fn flat_part(&mut self, id: TypeId, first: usize) -> Result<String> {
        let operands = each(first..first + self.types.all[id].flat, |index| format!("local.get {index}"));
        Ok(format!("{operands} call {} ", self.flat(id)?))
    }

    /// Copies `$length` elements from `$at` to a new `$copy`, and counts them in `$new`.
    fn list(&mut self, id: TypeId) -> Result<String> {
        let (element, from, to) = (&self.types.all[id], self.from.name, self.to.name);
        let (bytes, align) = (element.bytes, element.align);
        let layout = format!(
            "(i64.mul (i64.extend_i32_u (local.get $length)) (i64.const {bytes})) (i32.const {align})"
        );
        let offset = format!("(i32.mul (local.get $new) (i32.const {bytes}))");
        let elements = match element.shape {
            Shape::Number { .. } => format!(
                "(local.set $new (local.get $length)) (memory.copy ${to} ${from} (local.get $copy) (local.get $at) {offset})"
            ),
            _ => format!(
                "(loop $next (if (i32.ne (local.get $new) (local.get $length)) (then
                   (call {} (i32.add (local.get $at) {offset}) (i32.add (local.get $copy) {offset}))
                   (local.set $new (i32.add (local.get $new) (i32.const 1))) (br $next))))",
                self.copy(id)?
            ),
        };
        Ok(format!(
            "(call ${from}.check (local.get $at) {layout}) (local.set $copy (call ${to}.allocate {layout})) {elements}"
        ))
    }

    fn note_lent(&self, function: &str) -> String {
        if self.lends_and_moves {
            format!("(call ${function} (i32.wrap_i64 (local.get 0)))")
        } else {
            String::new()
        }
    }

    fn hand_over(&mut self, function: &str, resource: Resource<'a>) -> Result<String> {
        let [old, new] =
            [self.from, self.to].map(|side| self.handle_types.number(side.options.instance, resource));
        Ok(format!("i32.const {} i32.const {} call ${function}", old?, new?))
    }

    /// The component that defines a resource borrows its representation, and any other a handle.
    fn lend(&mut self, resource: Resource<'a>) -> Result<String> {
        match resource {
            Resource::Own { instance, .. } if instance == self.to.options.instance => Ok(format!(
                "i32.const {} call $resource.rep",
                self.handle_types.number(self.from.options.instance, resource)?
            )),
            _ => self.hand_over("lend_handle", resource),
        }
    }

    fn copy_code(&mut self, id: TypeId) -> Result<String> {
        let (ty, from, to) = (&self.types.all[id], self.from.name, self.to.name);
        let load = |bytes: u32| format!("(i64.load{} ${from} (local.get $from))", narrow(bytes, "_u"));
        let store = |bytes: u32, value: &str| {
            format!("(i64.store{} ${to} (local.get $to) {value})", narrow(bytes, ""))
        };
        Ok(match ty.shape {
            Shape::Record(ref fields) => {
                fields.iter().map(|&(field, offset)| self.copy_part(field, offset)).collect::<Result<_>>()?
            }
            Shape::Variant { ref cases, tag_bytes, offset } => {
                switch(&format!("(i32.wrap_i64 {})", load(tag_bytes)), cases, |case| {
                    let value = case.map_or(Ok(String::new()), |id| self.copy_part(id, offset))?;
                    Ok(store(tag_bytes, "(i64.extend_i32_u (local.get $case))") + &value)
                })?
            }
            // An address and a length.
            Shape::String | Shape::List(_) => {
                let halves = format!(
                    "(call {} {} (i64.load32_u ${from} offset=4 (local.get $from)))",
                    self.flat(id)?,
                    load(4)
                );
                store(8, &format!("(i64.or (i64.shl {halves} (i64.const 32)))"))
            }
            _ => store(ty.bytes, &format!("(call {} {})", self.flat(id)?, load(ty.bytes))),
        })
    }

    fn copy_part(&mut self, id: TypeId, offset: u32) -> Result<String> {
        let [from, to] =
            ["$from", "$to"].map(|base| format!("(i32.add (local.get {base}) (i32.const {offset}))"));
        Ok(format!("(call {} {from} {to})", self.copy(id)?))
    }
}

/// A function's body that traps unless `tag` is one of the cases, and returns what `branch` gives for that `$case`.
fn switch(
    tag: &str,
    cases: &[Option<TypeId>],
    mut branch: impl FnMut(Option<TypeId>) -> Result<String>,
) -> Result<String> {
    let mut distinct = cases.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let labels =
        each(0..cases.len(), |case| distinct.partition_point(|other| *other < cases[case]).to_string());
    let branches = distinct.iter().map(|&case| Ok(format!("end {} return ", branch(case)?)));
    Ok(format!(
        "(local $case i32) {} (local.tee $case (call $case {tag} (i32.const {}))) br_table {labels} {}",
        "block ".repeat(distinct.len()),
        cases.len(),
        branches.collect::<Result<String>>()?
    ))
}

fn each(range: Range<usize>, text: impl Fn(usize) -> String) -> String {
    range.map(text).collect::<Vec<_>>().join(" ")
}

/// The end of the name of an `i64`'s load or store.
fn narrow(bytes: u32, sign: &str) -> String {
    if bytes == 8 { String::new() } else { format!("{}{sign}", 8 * bytes) }
}

fn type_names(types: &[crate::ValueType]) -> String {
    each(0..types.len(), |index| types[index].to_string())
}

fn to_bits(ty: crate::ValueType) -> &'static str {
    match &*ty.to_string() {
        "i32" => "i64.extend_i32_u",
        "f32" => "i32.reinterpret_f32 i64.extend_i32_u",
        "f64" => "i64.reinterpret_f64",
        _ => "",
    }
}

fn from_bits(ty: crate::ValueType) -> &'static str {
    match &*ty.to_string() {
        "i32" => "i32.wrap_i64",
        "f32" => "i32.wrap_i64 f32.reinterpret_i32",
        "f64" => "f64.reinterpret_i64",
        _ => "",
    }
}
