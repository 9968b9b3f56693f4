//! What a component's indices stand for.

use crate::module::Item;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// A function or a resource type that the outermost component imports.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Imported<'a> {
    /// It is empty for an import that is in no interface.
    pub interface: &'a str,
    pub name: &'a str,
}

/// The options of `canon lift` and `canon lower`, by the indices of the whole module.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Options {
    pub memory: Option<u32>,
    pub realloc: Option<u32>,
    pub post_return: Option<u32>,
    pub has_utf16: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Function<'a> {
    Imported(Imported<'a>),
    /// With its core function.
    Lifted(u32, Options),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Resource<'a> {
    Imported(Imported<'a>),
    /// They are numbered from 1.
    Own {
        number: u32,
        destructor: Option<u32>,
    },
}

#[derive(Clone)]
pub(super) enum Definition<'a> {
    /// Where it lies in the file.
    Module(Range<usize>),
    /// The same, and the instance that it is nested in.
    Component(Range<usize>, usize),
    ImportedInstance(&'a str),
    Instance(Rc<Definitions<'a>>),
    Function(Function<'a>),
    /// Only resources matter once a component is valid.
    Type(Option<Resource<'a>>),
}

pub(super) type Definitions<'a> = HashMap<&'a str, Definition<'a>>;
pub(super) type CoreInstance<'a> = HashMap<&'a str, CoreItem<'a>>;

#[derive(Clone, Copy)]
pub(super) enum CoreItem<'a> {
    Exported(Item),
    /// It is made when a core module imports it, which tells its type.
    Canonical(Canonical<'a>),
}

/// A core function that the canonical ABI defines.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Canonical<'a> {
    Lowered(Function<'a>, Options),
    New(Resource<'a>),
    Rep(Resource<'a>),
    Drop(Resource<'a>),
}
