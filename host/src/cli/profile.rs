//! A profile as text, and as a flame graph.

use crate::cli::output::backtrace::place;
use crate::cli::results::Frame;
use crate::cli::terminal::say;
use anyhow::{Context, Result};
use gpuwasm::Profile;
use inferno::flamegraph::{self, Options};
use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufWriter, Write};

const MAX_FUNCTIONS: usize = 15;
const MAX_PLACES: usize = 5;
/// A smaller share would print as nothing.
const MIN_SHARE: f64 = 0.0005;

pub fn print(profile: &Profile) -> Result<()> {
    let mut out =
        format!("profile, from {} samples\n    own   total  tier           function\n", profile.samples);
    for function in profile.functions.iter().take(MAX_FUNCTIONS).filter(|function| function.own >= MIN_SHARE)
    {
        let tier = match 100.0 * function.compiled {
            ..0.5 => "interpreted".into(),
            99.5.. => "compiled".into(),
            share => format!("{share:.0}% compiled"),
        };
        let [own, total] = [function.own, function.total].map(|share| 100.0 * share);
        writeln!(out, "  {own:5.1}%  {total:5.1}%  {tier:13}  {}", function.name.escape_debug())?;
    }
    match &profile.divergence {
        None => writeln!(out, "  no lanes diverge: here each runs by itself, and not in a warp")?,
        Some(places) => {
            let lost = places.iter().fold(0.0, |sum, (_, share)| sum + 100.0 * share);
            writeln!(
                out,
                "  divergence: lanes waited for others of their warp for {lost:.1}% of their time"
            )?;
            for (frame, share) in places.iter().take(MAX_PLACES).filter(|(_, share)| *share >= MIN_SHARE) {
                writeln!(out, "  {:5.1}%  {}", 100.0 * share, place(&Frame::from(frame)))?;
            }
            if profile.has_unmeasured_divergence {
                writeln!(out, "  further waits, within compiled code, are not measured")?;
            }
        }
    }
    write!(out, "  hypercalls on the host   on the device")?;
    for calls in &profile.hypercalls {
        write!(out, "\n  {:22}  {:14}  {}", calls.on_host, calls.on_device, calls.name.escape_debug())?;
    }
    say(out);
    Ok(())
}

pub fn draw(profile: &Profile, module: &str, file: File) -> Result<()> {
    let line = |(names, work): &(Vec<String>, u64)| {
        format!("{} {work}", names.iter().map(|name| label(name)).collect::<Vec<_>>().join(";"))
    };
    let mut lines: Vec<_> = profile.stacks.iter().filter(|(_, work)| *work > 0).map(line).collect();
    lines.extend(lines.is_empty().then(|| "(too short a run for any sample) 1".into()));
    let mut options = Options::default();
    (options.title, options.count_name, options.deterministic) =
        (label(module), "units of work".into(), true);
    let mut file = BufWriter::new(file);
    let drawn = flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut file);
    drawn.and_then(|()| file.flush()).context("cannot write the flame graph")
}

/// A name as text that XML can hold, and in which the format of folded stacks sees nothing: it parts
/// frames at `;`, skips a line that starts with `#`, and takes a last number for a count and `_[k]`
/// for an annotation.
fn label(name: &str) -> String {
    let text =
        name.escape_debug().to_string().replace("\\'", "'").replace(';', "\\u{3b}").replace("_[", "_\\u{5b}");
    let ends_in_number =
        text.rsplit(' ').next().is_some_and(|word| word.chars().all(|c| c.is_ascii_digit() || c == '.'));
    let is_odd = text.starts_with(['#', ' ']) || ends_in_number && text != "...";
    if is_odd { format!("\"{text}\"") } else { text }
}
