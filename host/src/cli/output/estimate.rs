//! How fast a batch is going and how long it has left, given that compiled code is much faster than the interpreter.

use std::fmt;

/// What compiling is expected to gain.
const LIKELY_GAIN: f64 = 10.0;
/// Jobs count as compiled once the interpreter has less than this share of the time.
const COMPILED_SHARE: f64 = 0.5;
/// The rate is measured afresh once the interpreter's share of the time has changed by this much.
const NOTABLE_CHANGE: f64 = 0.25;

#[derive(Clone, Copy)]
pub struct Stage {
    interpreted_share: f64,
    build_seconds_left: Option<f64>,
}

impl Stage {
    /// From a [`gpuwasm::TierStatus`].
    pub fn new(interpreted_share: Option<f64>, build_seconds_left: Option<f64>) -> Self {
        Self { interpreted_share: interpreted_share.unwrap_or(1.0), build_seconds_left }
    }

    /// For jobs that would take `seconds` at the present rate.
    pub fn seconds_left(self, seconds: f64) -> f64 {
        let until_built = self.build_seconds_left.unwrap_or(seconds).min(seconds);
        let compiled_time = 1.0 - self.interpreted_share * (1.0 - 1.0 / LIKELY_GAIN);
        until_built + (seconds - until_built) * compiled_time
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.build_seconds_left {
            Some(_) => "compiling",
            None if self.interpreted_share < COMPILED_SHARE => "compiled",
            None => "interpreted",
        })
    }
}

#[derive(Default)]
pub struct Estimate {
    /// The seconds, the jobs and the interpreter's share when the code last changed much.
    since: Option<(f64, u64, f64)>,
    rate: f64,
}

impl Estimate {
    /// Jobs a second with the code that is running, given that `ran` have ended in so many `seconds`.
    /// Until one ends with new code, it is the rate of the old.
    pub fn rate(&mut self, seconds: f64, ran: u64, stage: Stage) -> f64 {
        let (started, ran_before, share) = *self.since.get_or_insert((0.0, 0, stage.interpreted_share));
        if ran > ran_before {
            self.rate = (ran - ran_before) as f64 / (seconds - started);
        }
        if (stage.interpreted_share - share).abs() >= NOTABLE_CHANGE {
            self.since = Some((seconds, ran, stage.interpreted_share));
        }
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_allows_for_a_build() {
        for (share, build, name, expected) in [
            (1.0, None, "interpreted", 100.0),
            (1.0, Some(10.0), "compiling", 19.0),
            (1.0, Some(500.0), "compiling", 100.0),
            (0.0, Some(10.0), "compiling", 100.0),
            (0.1, None, "compiled", 100.0),
        ] {
            let stage = Stage::new(Some(share), build);
            assert_eq!((stage.to_string().as_str(), stage.seconds_left(100.0).round()), (name, expected));
        }
    }

    #[test]
    fn the_rate_forgets_the_interpreter() {
        let (mut estimate, [slow, fast]) =
            (Estimate::default(), [1.0, 0.0].map(|share| Stage::new(Some(share), None)));
        let seen =
            [(10.0, 100, slow), (20.0, 200, fast), (20.5, 200, fast), (21.0, 300, fast), (22.0, 400, fast)];
        assert_eq!(
            seen.map(|(seconds, ran, stage)| estimate.rate(seconds, ran, stage)),
            [10.0, 10.0, 10.0, 100.0, 100.0]
        );
    }
}
