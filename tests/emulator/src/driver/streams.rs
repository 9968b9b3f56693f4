//! Streams, which never have anything to wait for, and events, which read the virtual clock.

use super::{Handle, SUCCESS, Status, in_context};

/// What recording an event takes, so that no interval is empty.
const EVENT_MILLISECONDS: f64 = 0.005;

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut Handle, _flags: u32) -> Status {
    let mut gpu = in_context();
    *stream = gpu.new_handle();
    gpu.streams.insert(*stream);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    assert!(in_context().streams.remove(&stream), "there is no such stream");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    in_context().check_stream(stream);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamAddCallback(
    stream: Handle,
    callback: extern "C" fn(Handle, Status, usize),
    data: usize,
    _flags: u32,
) -> Status {
    in_context().check_stream(stream);
    callback(stream, SUCCESS, data);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: &mut Handle, _flags: u32) -> Status {
    let mut gpu = in_context();
    *event = gpu.new_handle();
    gpu.events.insert(*event, 0.0);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    in_context().events.remove(&event).expect("there is no such event");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    let gpu = &mut *in_context();
    gpu.check_stream(stream);
    gpu.milliseconds += EVENT_MILLISECONDS;
    *gpu.events.get_mut(&event).expect("there is no such event") = gpu.milliseconds;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    assert!(in_context().events.contains_key(&event), "there is no such event");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: &mut f32, from: Handle, to: Handle) -> Status {
    let events = &in_context().events;
    *milliseconds = (events[&to] - events[&from]) as f32;
    SUCCESS
}
