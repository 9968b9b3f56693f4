//! The names of Rust's and C++'s symbols, as their source spells them.

use super::{MAX_NAME_BYTES, shorten};
use crate::sync::lock;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A longer name is left as it is.
const MAX_MANGLED_BYTES: usize = 4 * MAX_NAME_BYTES;
/// C++'s grammar backtracks, so a short name can take for ever. A real one takes microseconds.
const MAX_DEMANGLING_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Demangler {
    known: Mutex<HashMap<String, Arc<str>>>,
    has_given_up_on_cpp: AtomicBool,
}

/// Text that refuses to grow far past the limit, since a few bytes can demangle to gigabytes.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Bounded {
    fn of(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut text = Self::default();
        (write(&mut text).is_ok() || text.0.len() > MAX_NAME_BYTES).then_some(text.0)
    }
}

impl Demangler {
    pub fn demangle(&self, name: &str) -> Arc<str> {
        if !name.starts_with('_') || name.len() > MAX_MANGLED_BYTES {
            return shorten(name).into();
        }
        let find = || shorten(rust(name).or_else(|| self.cpp(name)).as_deref().unwrap_or(name)).into();
        lock(&self.known).entry(name.into()).or_insert_with(find).clone()
    }

    fn cpp(&self, name: &str) -> Option<String> {
        if !name.starts_with("_Z") || self.has_given_up_on_cpp.load(Ordering::Relaxed) {
            return None;
        }
        let (name, (sender, receiver)) = (name.to_owned(), crossbeam_channel::bounded(1));
        let work = move || {
            let symbol = cpp_demangle::Symbol::new(name).ok()?;
            Bounded::of(|text| symbol.structured_demangle(text, &Default::default()))
        };
        std::thread::Builder::new().spawn(move || sender.send(work())).ok()?;
        let give_up = |_: &_| self.has_given_up_on_cpp.store(true, Ordering::Relaxed);
        receiver.recv_timeout(MAX_DEMANGLING_TIME).inspect_err(give_up).ok()?
    }
}

fn rust(name: &str) -> Option<String> {
    let symbol = rustc_demangle::try_demangle(name).ok()?;
    Bounded::of(|text| write!(text, "{symbol:#}"))
}
