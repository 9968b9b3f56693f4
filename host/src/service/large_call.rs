//! Keeps large hypercalls within their share of the host's memory.
//!
//! A call reserves its bytes before the host gathers its request or makes its reply. If they are not to be had,
//! its job is *held*: the lane gets a command that does not let it run, and the job tries again at its report.
//! One call can always go on, whatever its size.

use super::Service;
use super::task::Task;
use crate::memory::Charge;

/// A call that takes no more needs no reservation.
const SMALL_CALL_BYTES: u64 = 16 << 10;

pub(super) enum LargeCall {
    /// The job is held until it can reserve this many bytes.
    Waiting(u64),
    Reserved(Charge),
}

impl Service {
    /// Says whether a job's call may take this much of the host's memory now. If not, the job is held.
    pub(super) fn reserve(&self, task: &mut Task, bytes: u64) -> bool {
        if matches!(task.large_call.as_deref(), Some(LargeCall::Reserved(charge)) if charge.bytes() == bytes)
        {
            return true;
        }
        task.large_call = None;
        if bytes > SMALL_CALL_BYTES {
            let charge = Charge::try_new(&self.memory.calls, bytes);
            task.large_call = Some(Box::new(charge.map_or(LargeCall::Waiting(bytes), LargeCall::Reserved)));
        }
        !task.is_held()
    }

    /// For a lane that asks nothing of the host yet, though it may have posted the first part of a request.
    pub(super) fn reserve_for_request(&self, task: &mut Task) {
        let has_begun = task.lane.request_posted > 0;
        let bytes = match task.large_call.as_deref() {
            Some(&LargeCall::Waiting(bytes)) => bytes,
            // The length is 0 if the log was full, so that no part came.
            _ if has_begun && task.lane.detail == 0 => return,
            _ if has_begun => task.lane.detail,
            _ => 0,
        };
        if !self.reserve(task, bytes) {
            // It posts that part again later.
            (task.lane.request_posted, task.inbound) = (0, Vec::new());
        }
    }
}
