//! Writes branches, joins and loops.
//!
//! A *join* is the end of a block at which lanes may wait. What they passed to it is kept apart, in *shadows* of its
//! parameters. A join `L` has these labels: `L`, where running lanes arrive; `L_idle`, where control goes when none is
//! left; and `L_exit`, which saves the lanes that wait there.

use super::{Lockstep, arrival};
use crate::emit::c::{cases, charge};
use crate::opt::ssa::{Edge, Inst, Label, Operand, Value};

impl Lockstep<'_> {
    /// Some text for each of a label's parameters, given its type as a scalar.
    fn for_params(&self, label: Label, text: impl Fn(&str, Value) -> String) -> String {
        self.function.labels[label]
            .params
            .iter()
            .map(|&param| text(self.c.scalar_type(param), param))
            .collect()
    }

    pub(super) fn declare_joins(&mut self) {
        for join in self.joins.clone() {
            let shadows = self.for_params(join, |ty, param| format!(" {ty}_v {param}_shadow = 0;"));
            line!(self.c, "Mask {join}_waiting = 0;{shadows}");
        }
    }

    /// Clearing a join's shadows ends their lives, which would else span any loop around the block.
    pub(super) fn open(&mut self, label: Label) {
        if self.joins.contains(&label) {
            line!(
                self.c,
                "{label}_waiting = 0;{}",
                self.for_params(label, |_, param| format!(" {param}_shadow = 0;"))
            );
        }
    }

    pub(super) fn close(&mut self, label: Label) {
        line!(self.c, "{label}:;");
        if !self.joins.contains(&label) {
            return;
        }
        self.onward.push((label, self.waiting.innermost()));
        let blends = self.for_params(label, |ty, param| format!("TAKE_BACK({label}, {ty}, {param}) "));
        let copies = self.for_params(label, |_, param| format!("{param} = {param}_shadow; "));
        line!(self.c, "if ({label}_waiting) {{ {blends}REJOIN({label}) }}");
        self.c.line("if (0) {");
        line!(
            self.c,
            "  {label}_idle: if (!{label}_waiting) {{ {} }}",
            self.go_idle(self.function.labels[label].pending)
        );
        line!(self.c, "  {copies}mask = 0; REJOIN({label})");
        self.c.line("}");
    }

    /// Goes on with the lanes that wait next, from a place where `pending` fuel is pending.
    fn go_idle(&self, pending: u32) -> String {
        self.waiting.innermost().map_or("__builtin_unreachable();".into(), |join| {
            format!(
                "{}goto {join}_idle;",
                charge(pending.wrapping_sub(self.function.labels[join].pending) as i32)
            )
        })
    }

    fn go_idle_after(&self, edge: &Edge) -> String {
        self.go_idle(self.function.labels[edge.label].pending.wrapping_add_signed(edge.charge))
    }

    /// Sends the lanes in `taken` to wait.
    fn wait(&self, edge: &Edge) -> String {
        let keep = |(&param, &arg): (&Value, &Operand)| {
            format!("KEEP({}, {param}, {}) ", self.c.scalar_type(param), self.c.vector(arg))
        };
        let keeps: String =
            self.function.labels[edge.label].params.iter().zip(&edge.args).map(keep).collect();
        format!("{keeps}WAIT({}, {})", edge.label, edge.charge)
    }

    /// Takes an edge with all running lanes.
    pub(super) fn jump(&self, edge: &Edge) -> String {
        match edge.is_masked {
            true => format!("taken = mask; {} {}", self.wait(edge), self.go_idle_after(edge)),
            false => format!("{}goto {};", self.c.pass_on(edge), edge.label),
        }
    }

    pub(super) fn branch(&mut self, condition: Operand, when: bool, edge: &Edge) {
        if !self.function.is_varying(condition) {
            return line!(
                self.c,
                "if ({}{condition}) {{ {} }}",
                if when { "" } else { "!" },
                self.jump(edge)
            );
        }
        line!(self.c, "if ((taken = mask & mask_of({condition} {} 0))) {{", if when { "!=" } else { "==" });
        line!(self.c, "  {}", self.wait(edge));
        line!(self.c, "  if (!mask) {{ {} }}", self.go_idle_after(edge));
        self.c.line("}");
    }

    pub(super) fn switch(&mut self, inst: &Inst, indices: &[Vec<u32>]) {
        let (index, is_masked) = (inst.args[0], inst.edges[0].is_masked);
        if is_masked {
            let each = self.c.vector(index);
            line!(
                self.c,
                "do switch (taken = mask ^ differing(mask, {each}), ({each})[FIRST_LANE(mask)]) {{"
            );
        } else {
            line!(self.c, "switch ({index}) {{");
        }
        let labels = indices.iter().map(|indices| cases(indices)).chain(["default: ".into()]);
        for (labels, edge) in labels.zip(&inst.edges) {
            line!(
                self.c,
                "  {labels}{}",
                if is_masked { self.wait(edge) + " break;" } else { self.jump(edge) }
            );
        }
        match is_masked {
            true => line!(self.c, "}} while (mask); {}", self.go_idle_after(&inst.edges[0])),
            false => self.c.line("}"),
        }
    }

    /// Lanes that are fenced pause on their way in too, but not those that are resumed.
    pub(super) fn header(&mut self, entry: &Edge) {
        let label = entry.label;
        line!(self.c, "{}", self.c.pass_on(entry));
        if self.function.labels[label].state.is_some() {
            line!(self.c, "if (UNLIKELY({})) goto {label}_pause;", self.is_fenced(label));
        }
        line!(self.c, "{label}:;");
        self.c.depth += 1;
        self.define_leave();
        self.c.resume_jumps(Some(label), arrival);
    }

    pub(super) fn repeat(&mut self, back: &Edge) {
        let label = back.label;
        line!(self.c, "{}", self.c.pass_on(back));
        if let Some(state) = &self.function.labels[label].state {
            let (is_fenced, exit) = (self.is_fenced(label), self.c.side_exit(state));
            line!(self.c, "if (UNLIKELY(fuel < 0 || {is_fenced})) {{ {label}_pause: {exit} }}");
        }
        line!(self.c, "goto {label};");
        self.c.depth -= 1;
    }

    fn is_fenced(&self, header: Label) -> String {
        format!("fence < {}", 2 * self.function.labels[header].end_pc)
    }

    /// The chain that a side exit follows, from the innermost join at which lanes may be waiting.
    pub(super) fn save_waiting_lanes(&mut self) {
        for (join, onward) in std::mem::take(&mut self.onward) {
            let info = &self.function.labels[join];
            let state = info.state.as_ref().expect("lanes wait only where they can stop");
            let save = |&(slot, operand): &(u16, Operand)| {
                let shadow =
                    if info.params.iter().any(|&param| operand == param.into()) { "_shadow" } else { "" };
                format!("SAVE({}, {slot}, {operand}{shadow}) ", self.c.type_of(operand))
            };
            let saves: String = state.slots.iter().map(save).collect();
            let pc = if join == self.function.exit {
                format!("RETURNING | {}", self.function.link_slot)
            } else {
                state.pc.to_string()
            };
            let onward = onward.map_or("side_exit".into(), |onward| format!("{onward}_exit"));
            let park = format!("const Mask mask = {join}_waiting; {saves}park(warp, mask, sp, {pc});");
            line!(self.c, "{join}_exit: if ({join}_waiting) {{ {park} }} goto {onward};");
        }
    }
}
