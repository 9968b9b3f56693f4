//! The progress bar.

use super::estimate::{Estimate, Stage};
use gpuwasm::Module;
use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// How far a batch has come.
#[derive(Default)]
pub struct Counts {
    /// Jobs that the source has given, and all that it will if that is known.
    pub admitted: u64,
    pub total: Option<u64>,
    /// Jobs that have ended in this run, and in earlier ones.
    pub ran: u64,
    pub kept: u64,
}

pub struct Progress {
    /// Unlike a lone bar, it can be cleared without being drawn again.
    area: MultiProgress,
    bar: ProgressBar,
    start: Instant,
    module: Module,
    estimate: Estimate,
}

impl Progress {
    pub const PERIOD: Duration = Duration::from_millis(100);

    /// `None` unless stderr is a terminal that can show it.
    pub fn new(module: Module) -> Option<Self> {
        if !std::io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            return None;
        }
        let terminal = Box::new(console::Term::buffered_stderr());
        let area = MultiProgress::with_draw_target(ProgressDrawTarget::term_like(terminal));
        let bar = area.add(ProgressBar::no_length());
        Some(Self { area, bar, start: Instant::now(), module, estimate: Estimate::default() })
    }

    pub fn draw(&mut self, counts: &Counts, failed: u64) {
        let (done, status) = (counts.ran + counts.kept, self.module.tier_status());
        let stage = Stage::new(status.interpreted_share, status.build_seconds_left);
        let rate = self.estimate.rate(self.start.elapsed().as_secs_f64(), counts.ran, stage);
        let left = counts.total.map(|total| stage.seconds_left(total.saturating_sub(done) as f64 / rate));
        let left = match left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(time) => format!("{:#} left", HumanDuration(time)),
            None => "time left unknown".into(),
        };
        let (template, total) = match counts.total {
            Some(total) => ("{wide_bar} {msg}", format!("/{}", HumanCount(total))),
            None => ("{spinner} {msg}", String::new()),
        };
        ProgressStyle::with_template(template).into_iter().for_each(|style| self.bar.set_style(style));
        self.bar.update(|state| {
            state.set_len(counts.total.unwrap_or(u64::MAX));
            state.set_pos(done);
        });
        let (done, failed, digits) = (HumanCount(done), HumanCount(failed), usize::from(rate < 100.0));
        self.bar
            .set_message(format!("{done}{total} jobs, {rate:.digits$}/s, {failed} failed, {stage}, {left}"));
    }

    pub fn clear(&self) {
        _ = self.area.clear();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
