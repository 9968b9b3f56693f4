//! Instances on a thread of their own, so that no wait for them can keep Ctrl-C from the interpreter.

use crate::host_function::IS_IN_HOST_FUNCTION;
use crate::{Error, FAREWELL, ModuleError, TICK, message};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use gpuwasm::{Batch, Canceller, Instances};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The instances are `None` until the first request has made them.
type Request = Box<dyn FnOnce(&mut Option<Instances>) + Send>;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Queued,
    Running,
    /// It has ended, or nobody waits for it any more.
    Over,
}

pub struct Worker {
    /// `None` once it is closed.
    requests: Arc<Mutex<Option<Sender<Request>>>>,
    canceller: Canceller,
    /// It is disconnected when the thread has ended.
    ended: Receiver<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Worker {
    /// Also gives the instances' notices.
    pub fn start(py: Python, batch: Batch, count: usize) -> PyResult<(Self, Vec<String>)> {
        let ((requests, inbox), (alive, ended)) = (unbounded::<Request>(), bounded(0));
        std::thread::Builder::new().name("gpuwasm-calls".into()).spawn(move || {
            let mut instances = None;
            inbox.into_iter().for_each(|request| request(&mut instances));
            drop((instances, alive));
        })?;
        let worker =
            Self { requests: Arc::new(Mutex::new(Some(requests))), canceller: Canceller::default(), ended };
        let batch = batch.canceller(&worker.canceller);
        let notices = worker.request(py, move |instances| {
            let made = batch.instantiate(count).map_err(|error| ModuleError::new_err(message(&error)))?;
            Ok(instances.insert(made).notices().to_vec())
        })?;
        Ok((worker, notices))
    }

    /// Waits for `work` without the GIL. Ctrl-C cancels the calls that it makes.
    pub fn ask<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Instances) -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        self.request(py, |instances| work(instances.as_mut().ok_or_else(closed)?))
    }

    fn request<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Option<Instances>) -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        if IS_IN_HOST_FUNCTION.get() {
            return Err(PyRuntimeError::new_err("a host function cannot use instances; it has its caller"));
        }
        let ((reply, replies), progress) = (bounded(1), Arc::new(Mutex::new(Progress::Queued)));
        let (seen_progress, canceller, requests) =
            (progress.clone(), self.canceller.clone(), self.requests.clone());
        let request = move |instances: &mut Option<Instances>| {
            let (mut progress, requests) = (lock(&seen_progress), lock(&requests));
            if *progress == Progress::Over || requests.is_none() {
                _ = reply.send(Err(closed()));
                return;
            }
            *progress = Progress::Running;
            canceller.set(false);
            drop((progress, requests));
            let result = work(instances);
            *lock(&seen_progress) = Progress::Over;
            _ = reply.send(result);
        };
        _ = lock(&self.requests).as_ref().ok_or_else(closed)?.send(Box::new(request));
        loop {
            match py.detach(|| replies.recv_timeout(TICK)) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new_err("the instances' thread panicked"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Err(interrupt) = py.check_signals() {
                let mut progress = lock(&progress);
                if std::mem::replace(&mut *progress, Progress::Over) == Progress::Running {
                    self.canceller.set(true);
                    drop(progress);
                    _ = py.detach(|| replies.recv_timeout(FAREWELL));
                }
                return Err(interrupt);
            }
        }
    }

    /// Cancels any call, and frees the instances.
    pub fn close(&self, py: Python) {
        self.stop();
        _ = py.detach(|| self.ended.recv_timeout(FAREWELL));
    }

    fn stop(&self) {
        lock(&self.requests).take();
        self.canceller.set(true);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

fn closed() -> PyErr {
    PyValueError::new_err("the instances are closed")
}
