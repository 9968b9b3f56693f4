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
    /// The instance of a component that lifts or lowers, where the outermost is 0.
    pub instance: usize,
    pub memory: Option<u32>,
    pub realloc: Option<u32>,
    pub post_return: Option<u32>,
    pub encoding: Encoding,
}

/// Of strings. `adapter/strings.wat` has the same numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Encoding {
    #[default]
    Utf8,
    Utf16,
    Latin1OrUtf16,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lifted {
    pub core: u32,
    pub options: Options,
    /// Its index among the types of its instance.
    pub ty: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Function<'a> {
    Imported(Imported<'a>),
    Lifted(Lifted),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Resource<'a> {
    Imported(Imported<'a>),
    /// It is the type with this index in the instance that defines it.
    Own {
        instance: usize,
        index: usize,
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
    /// These three have the instance that holds the handles.
    New(Resource<'a>, usize),
    Rep(Resource<'a>, usize),
    Drop(Resource<'a>, usize),
}
