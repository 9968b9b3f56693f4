//! `poll_oneoff`, which is also how a guest sleeps. While no event is ready the job is parked.

use super::Context;
use super::clock::{Clock, MONOTONIC, REALTIME};
use super::descriptors::Descriptor;
use super::guest::{Guest, Step, Stop};
use gpuwasm_cl::hypercall::{EVENT, MAX_SUBSCRIPTIONS, SUBSCRIPTION_BYTES};
use std::time::Duration;
use wasi_common::snapshots::preview_1::types::{Errno, Eventtype};

const EVENT_BYTES: usize = 32;
const CLOCK: u8 = Eventtype::Clock as u8;
const READ: u8 = Eventtype::FdRead as u8;
const WRITE: u8 = Eventtype::FdWrite as u8;

/// What a subscription waits for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// This reading of the monotonic clock.
    Until(u64),
    Stdin,
    /// Files and output are always ready. A file may be at its end.
    Nothing {
        hangup: bool,
    },
}

impl Context {
    pub(super) fn poll_oneoff(&mut self, guest: &mut Guest) -> Step {
        let mut now = self.clock.monotonic(guest.request.fuel);
        let began = match &mut self.clock {
            Clock::Real { polling_since, .. } => polling_since.take().unwrap_or(now),
            Clock::Virtual { .. } => now,
        };
        let subscriptions = self.subscriptions(guest, began, now)?;
        let waits = || subscriptions.iter().map(|&(_, wait)| wait);
        let wants_stdin = waits().any(|wait| wait == Wait::Stdin);
        let stdin = wants_stdin && self.streams.stdin_is_ready(guest.request.waker)?;
        let ready = |wait, now| match wait {
            Wait::Until(deadline) => deadline <= now,
            Wait::Stdin => stdin,
            Wait::Nothing { .. } => true,
        };
        let idle = !waits().any(|wait| ready(wait, now));
        let deadline =
            waits().filter_map(|wait| if let Wait::Until(at) = wait { Some(at) } else { None }).min();
        match (&mut self.clock, deadline) {
            // Input takes no virtual time to come, so no result depends on how long it really took.
            (Clock::Virtual { .. }, _) if wants_stdin && !stdin => return Err(Stop::WAIT),
            _ if !idle => {}
            (_, None) => return Err(Stop::WAIT),
            (Clock::Virtual { slept }, Some(deadline)) => {
                *slept += deadline - now;
                now = deadline;
            }
            (Clock::Real { started, polling_since, .. }, Some(deadline)) => {
                *polling_since = Some(began);
                return Err(Stop::sleep(
                    started.and_then(|started| started.checked_add(Duration::from_nanos(deadline))),
                    wants_stdin,
                ));
            }
        }
        let mut count = 0;
        for &(subscription, wait) in subscriptions.iter().filter(|&&(_, wait)| ready(wait, now)) {
            let address = u64::from(guest.word(1)) + (count * EVENT_BYTES) as u64;
            guest.write_record(address, EVENT, &event(subscription, wait))?;
            count += 1;
        }
        guest.write_size(3, count)
    }

    fn subscriptions<'a>(
        &mut self,
        guest: &mut Guest<'a>,
        began: u64,
        now: u64,
    ) -> Step<Vec<(&'a [u8], Wait)>> {
        let count = match guest.word(2) {
            0 => return Err(Errno::Inval.into()),
            count @ ..=MAX_SUBSCRIPTIONS => count,
            _ => return Err(Errno::Nomem.into()),
        };
        let mut subscriptions = Vec::new();
        for number in 0..count {
            let address = u64::from(guest.word(0)) + u64::from(number * SUBSCRIPTION_BYTES);
            guest.check(address, SUBSCRIPTION_BYTES.into(), 8)?;
            let subscription = guest.take(SUBSCRIPTION_BYTES)?;
            // A clock's id or a descriptor.
            let subject = field(subscription, 16, 4) as u32;
            let wait = match subscription[8] {
                CLOCK => {
                    let (timeout, flags) = (field(subscription, 24, 8), field(subscription, 40, 2));
                    Wait::Until(match (subject, flags) {
                        (REALTIME | MONOTONIC, 0) => began.saturating_add(timeout),
                        (MONOTONIC, 1) => timeout,
                        (REALTIME, 1) => now
                            .saturating_add(timeout.saturating_sub(self.clock.realtime(guest.request.fuel))),
                        _ => return Err(Errno::Inval.into()),
                    })
                }
                kind @ (READ | WRITE) => self.wait_for(subject, kind)?,
                _ => return Err(Errno::Inval.into()),
            };
            subscriptions.push((subscription, wait));
        }
        Ok(subscriptions)
    }

    fn wait_for(&mut self, fd: u32, kind: u8) -> Step<Wait> {
        match (self.descriptors.get(fd)?, kind) {
            (Descriptor::Stdin, READ) => Ok(Wait::Stdin),
            (Descriptor::File(key), READ) => Ok(Wait::Nothing { hangup: self.files()?.is_at_end(key)? }),
            (Descriptor::Stdout | Descriptor::Stderr | Descriptor::File(_), WRITE) => {
                Ok(Wait::Nothing { hangup: false })
            }
            _ => Err(Errno::Badf.into()),
        }
    }
}

/// The descriptors that a request's subscriptions wait to read.
pub(super) fn awaited_reads(subscriptions: &[u8]) -> impl Iterator<Item = u32> {
    let reads = subscriptions.chunks_exact(SUBSCRIPTION_BYTES as usize).filter(|record| record[8] == READ);
    reads.map(|record| field(record, 16, 4) as u32)
}

fn field(record: &[u8], at: usize, bytes: usize) -> u64 {
    record[at..at + bytes].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// As in wasmtime, a descriptor that is ready is said to be ready for one byte.
fn event(subscription: &[u8], wait: Wait) -> [u8; EVENT_BYTES] {
    let mut event = [0; EVENT_BYTES];
    event[..8].copy_from_slice(&subscription[..8]);
    event[10] = subscription[8];
    event[16] = (subscription[8] != CLOCK).into();
    event[24] = (wait == Wait::Nothing { hangup: true }).into();
    event
}
