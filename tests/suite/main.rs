//! Tests of the whole product, on a real OpenCL device, on `cpu` and on the simulator.
//!
//! Those marked `#[ignore]` are slow, and run under `make test-full`.

mod bad_input;
mod batch;
mod bounds;
mod budget;
mod cases;
mod cli;
mod components;
mod corpus;
mod cpu;
mod debugging;
mod emulated;
mod endings;
mod faults;
mod floats;
mod forks;
mod generated;
mod gpu_builds;
mod guards;
mod guests;
mod h100;
mod host_memory;
mod isolation;
mod lanes;
mod layers;
mod library;
mod limits;
mod lockstep;
mod manual;
mod memories;
mod other_gpus;
mod paged;
mod proposals;
mod replay;
mod resume;
mod samples;
mod several_devices;
mod spec;
mod support;
mod tiering;
mod wasi;
