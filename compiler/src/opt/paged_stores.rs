//! Puts a guard ahead of each store to a paged heap. The interpreter then has the lane claim a page that it does not own.

use super::ssa::{Function, Inst, Test, Ty};
use super::{Options, Stores};

pub(super) fn run(function: &mut Function, options: Options) {
    if options.stores != Stores::Paged {
        return;
    }
    let mut guards = Vec::new();
    for (position, inst) in function.body.iter_mut().enumerate().filter(|(_, inst)| inst.is_store()) {
        let base = inst.args[0];
        if base.value().is_some_and(|base| matches!(function.values[base].ty, Ty::View(_))) {
            continue;
        }
        let state = inst.state.take().expect("each paged store has a state");
        let access = inst.access_mut().expect("a store is an access");
        guards.push((position, Inst::guard(Test::Writable(*access), None, vec![base], &state)));
        access.is_checked = false;
    }
    function.insert(guards);
}
