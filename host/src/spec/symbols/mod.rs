//! Turns a `pc` into names, files and lines. Nothing is read before it is first asked for.

mod demangle;
mod dwarf;

use crate::model::Frame;
use crate::sync::lock;
use demangle::Demangler;
use dwarf::Dwarf;
use gpuwasm_compiler::{Program, Site, Sites, ValueType};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

/// A name or a path is cut after this many bytes, since it is copied for each frame of each job.
const MAX_NAME_BYTES: usize = 1024;

/// An instruction.
pub(crate) struct Place {
    pub site: Site,
    /// The functions that were inlined there, innermost first, and then its own.
    pub frames: Vec<Frame>,
}

/// A parameter or a local: its name, its type and its first slot.
pub(crate) type Local = (String, ValueType, u32);

pub(crate) struct Symbols {
    program: Arc<Program>,
    dwarf: OnceLock<Option<Mutex<Dwarf>>>,
    demangler: Demangler,
    /// By `pc`. Many jobs tend to trap at one place, and looking it up is slow.
    places: Mutex<HashMap<u32, Option<Arc<Place>>>>,
    /// By function.
    sites: Mutex<HashMap<u32, Sites>>,
    locals: Mutex<HashMap<u32, Arc<[Local]>>>,
}

impl Symbols {
    pub fn new(program: Arc<Program>) -> Self {
        let (dwarf, demangler, places, sites, locals) = Default::default();
        Self { program, dwarf, demangler, places, sites, locals }
    }

    /// A function's name, for people.
    pub fn name(&self, function: u32) -> Arc<str> {
        match self.program.name(function) {
            Some(name) => self.demangler.demangle(name),
            None => format!("func[{function}]").into(),
        }
    }

    pub fn place(&self, pc: u32) -> Option<Arc<Place>> {
        let site = |function| {
            lock(&self.sites).entry(function).or_insert_with(|| self.program.sites(function)).at(pc)
        };
        let find = || self.program.function_at(pc).map(|function| Arc::new(self.at(site(function))));
        lock(&self.places).entry(pc).or_insert_with(find).clone()
    }

    pub fn at(&self, site: Site) -> Place {
        let dwarf = self.dwarf.get_or_init(|| Dwarf::new(&self.program).map(Mutex::new));
        let address = self.program.dwarf_address(site.offset);
        let mut lines =
            dwarf.as_ref().zip(address).map_or(Vec::new(), |(dwarf, address)| lock(dwarf).lines(address));
        let own = lines.pop().unwrap_or_default();
        let frame = |function: &str, line: dwarf::Line, inlined| Frame {
            function: function.into(),
            offset: site.offset,
            file: line.file,
            line: line.line,
            inlined,
            locals: Vec::new(),
        };
        let named = |line: &dwarf::Line| line.function.as_ref().map(|name| self.demangler.demangle(name));
        // A module can have lost its name section and kept its DWARF.
        let name = named(&own).filter(|_| self.program.name(site.function).is_none());
        let own = frame(&name.unwrap_or_else(|| self.name(site.function)), own, false);
        let inlined = lines.into_iter().map(|line| frame(named(&line).as_deref().unwrap_or("?"), line, true));
        Place { site, frames: inlined.chain([own]).collect() }
    }

    pub fn locals(&self, function: u32) -> Arc<[Local]> {
        let find = || {
            let locals = self.program.locals(function).into_iter().enumerate();
            let name = |index, name: Option<&str>| name.map_or_else(|| format!("local[{index}]"), shorten);
            locals.map(|(index, local)| (name(index, local.name), local.ty, local.slot)).collect()
        };
        lock(&self.locals).entry(function).or_insert_with(find).clone()
    }
}

fn shorten(text: &str) -> String {
    match text.len() > MAX_NAME_BYTES {
        true => format!("{}...", &text[..text.floor_char_boundary(MAX_NAME_BYTES)]),
        false => text.into(),
    }
}
