//! Objects of the driver's that are released without a panic.
//!
//! `opencl3` panics when a release fails, and on a lost device any call may.

use opencl3::command_queue::{CommandQueue, release_command_queue};
use opencl3::context::Context;
use opencl3::context::context::release_context;
use opencl3::error_codes::ClError;
use opencl3::event::{Event, release_event};
use opencl3::kernel::{Kernel, release_kernel};
use opencl3::memory::{Buffer, ClMem, release_mem_object};
use opencl3::program::{Program, release_program};
use opencl3::types::cl_int;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

pub(super) trait Object {
    const RELEASE: unsafe fn(*mut c_void) -> Result<(), cl_int>;
    fn raw(&self) -> *mut c_void;
}

macro_rules! objects {
    ($($type:ty: $release:ident),*) => {$(
        impl Object for $type {
            const RELEASE: unsafe fn(*mut c_void) -> Result<(), cl_int> = $release;
            fn raw(&self) -> *mut c_void {
                self.get()
            }
        }
    )*};
}
objects!(
    Buffer<u8>: release_mem_object,
    CommandQueue: release_command_queue,
    Context: release_context,
    Event: release_event,
    Kernel: release_kernel,
    Program: release_program
);

/// The wrapper within is never dropped, which leaks a few bytes for a context or a program.
pub(super) struct Owned<T: Object>(ManuallyDrop<T>);

pub(super) fn own<T: Object>(object: T) -> Owned<T> {
    Owned(ManuallyDrop::new(object))
}

impl<T: Object> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Object> DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that the wrapper held, and it is not used again.
        if let Err(code) = unsafe { T::RELEASE(self.raw()) } {
            tracing::debug!("the driver could not release an object: {}", ClError(code));
        }
    }
}
