//! A group's buffers on the device.

use crate::device::{Handle, Queue};
use crate::memory::{Charge, HostMemory};
use crate::policy::{BUFFERS, POOL_BUFFER, Shape};
use crate::tiering::DeviceContext;
use anyhow::{Result, ensure};

/// Lanes that took a device's last bytes would leave none for their mailbox. So while they are allocated,
/// an eighth as much is held back, within these bounds.
const MIN_SPARE_BYTES: u64 = 64 << 10;
const MAX_SPARE_BYTES: u64 = 256 << 20;

pub(super) struct Storage {
    pub shape: Shape,
    pub buffers: [Handle; BUFFERS],
    /// The module's data with the image that the lanes are given, unless that is the module's own.
    pub image: Option<Handle>,
    /// How many of the pool's pages have gone to rows.
    pub pool_pages_taken: u32,
    /// For the buffers, if they are host memory.
    charge: Charge,
}

/// Raises a charge for lanes to `bytes`. Only a lone job `may_pass_share` of the budget.
fn reserve(
    context: &DeviceContext,
    memory: &HostMemory,
    charge: &mut Charge,
    bytes: u64,
    may_pass_share: bool,
) -> Result<()> {
    if context.model.shares_host_memory && !charge.try_raise(&memory.lanes, bytes) {
        ensure!(may_pass_share, "the host's memory is taken by other jobs");
        memory.check_alone("it", bytes)?;
        charge.set(&memory.lanes, bytes);
    }
    Ok(())
}

impl Storage {
    pub fn new(
        context: &DeviceContext,
        memory: &HostMemory,
        (shape, image): (Shape, Option<Handle>),
        may_pass_share: bool,
    ) -> Result<Self> {
        let mut charge = Charge::default();
        reserve(context, memory, &mut charge, shape.bytes(), may_pass_share)?;
        let _spare =
            context.device.allocate((shape.bytes() / 8).clamp(MIN_SPARE_BYTES, MAX_SPARE_BYTES), false)?;
        let [heaps, stacks, tables, maps, pool, states] =
            shape.buffer_bytes().map(|bytes| context.device.allocate(bytes, !shape.is_for_short_jobs));
        Ok(Self {
            shape,
            buffers: [heaps?, stacks?, tables?, maps?, pool?, states?],
            image,
            pool_pages_taken: 0,
            charge,
        })
    }

    /// Takes a shape with more room in some way, and keeps what the first `kept` lanes hold.
    pub fn resize(
        &mut self,
        (context, queue): (&DeviceContext, &mut dyn Queue),
        memory: &HostMemory,
        (shape, kept): (Shape, usize),
        may_pass_share: bool,
    ) -> Result<()> {
        let (old_sizes, new_sizes) = (self.shape.buffer_bytes(), shape.buffer_bytes());
        let row = u64::from(shape.target.interleave);
        // For each buffer: the bytes of a row before and after, and how many rows to copy.
        let copies: [_; BUFFERS] = std::array::from_fn(|number| match number {
            ..POOL_BUFFER => (
                self.shape.pitches()[number] * row,
                shape.pitches()[number] * row,
                (kept as u64).div_ceil(row),
            ),
            _ => (old_sizes[number], new_sizes[number], 1),
        });
        let is_replaced =
            |&number: &usize| copies[number].1 > copies[number].0 || new_sizes[number] > old_sizes[number];
        let added_bytes: u64 = (0..BUFFERS).filter(is_replaced).map(|number| new_sizes[number]).sum();
        let mut during_copy = Charge::default();
        reserve(context, memory, &mut during_copy, added_bytes, may_pass_share)?;
        if may_pass_share && context.model.shares_host_memory {
            memory.check_alone("it", self.shape.bytes() + added_bytes)?;
        }
        let mut buffers = self.buffers.clone();
        for number in (0..BUFFERS).filter(is_replaced) {
            let (old_pitch, new_pitch, rows) = copies[number];
            let replacement = context.device.allocate(new_sizes[number], !shape.is_for_short_jobs)?;
            if old_pitch > 0 && rows > 0 {
                queue.spread(&buffers[number], old_pitch, &replacement, new_pitch, rows)?;
            }
            buffers[number] = replacement;
        }
        (self.buffers, self.shape) = (buffers, shape);
        if context.model.shares_host_memory {
            self.charge.set(&memory.lanes, shape.bytes());
        }
        Ok(())
    }
}
