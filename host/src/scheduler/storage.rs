//! A group's buffers on the device.

use super::shape::Shape;
use crate::device::{Device, DeviceKind, Handle, Queue};
use anyhow::Result;

/// The place of the pool among the buffers, which are otherwise by space.
const POOL: usize = 4;
const SPARE_BYTES: u64 = 256 << 20;

pub(super) struct Storage {
    pub shape: Shape,
    pub buffers: [Handle; 5],
    /// How many of the pool's frames have gone to rows.
    pub frames_taken: u32,
}

impl Storage {
    pub fn new(device: &dyn Device, shape: Shape) -> Result<Self> {
        // Lanes that took a GPU's last bytes would leave none for their mailbox.
        let is_large = device.info().kind == DeviceKind::Gpu && shape.bytes() > SPARE_BYTES;
        let _spare = is_large.then(|| device.allocate(SPARE_BYTES, false)).transpose()?;
        let [heaps, stacks, tables, maps, pool] =
            shape.buffer_bytes().map(|bytes| device.allocate(bytes, !shape.brisk));
        Ok(Self { shape, buffers: [heaps?, stacks?, tables?, maps?, pool?], frames_taken: 0 })
    }

    /// Takes a larger shape, and keeps what the first `kept` lanes hold.
    pub fn widen(
        &mut self,
        device: &dyn Device,
        queue: &mut dyn Queue,
        wider: Shape,
        kept: usize,
    ) -> Result<()> {
        let row = u64::from(wider.target.interleave);
        let mut buffers = self.buffers.clone();
        for (number, buffer) in buffers.iter_mut().enumerate() {
            let (old, new, rows) = match number {
                POOL => (self.shape.buffer_bytes()[POOL], wider.buffer_bytes()[POOL], 1),
                space => (
                    self.shape.pitches()[space] * row,
                    wider.pitches()[space] * row,
                    (kept as u64).div_ceil(row),
                ),
            };
            if new > old {
                let replacement = device.allocate(wider.buffer_bytes()[number], !wider.brisk)?;
                if old > 0 {
                    queue.spread(buffer, old, &replacement, new, rows)?;
                }
                *buffer = replacement;
            }
        }
        (self.buffers, self.shape) = (buffers, wider);
        Ok(())
    }
}
