//! The state that a warm instance goes back to when it is reset.
//!
//! Most instances are nearly alike. So one of them becomes the image of all, and each keeps only the blocks
//! in which it differs from that. A reset restores what the lane has written, and then writes those.

use super::fork::Origin;
use super::snapshot::Snapshot;
use super::task::Task;
use super::transfers::Transfers;
use crate::memory::HostMemory;
use crate::spec::RunSpec;
use crate::wasi::SavedContext;
use anyhow::Result;
use gpuwasm_cl::abi::{Lane, SPACE_STACK, SPACE_TABLES};
use gpuwasm_compiler::Image;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) struct SavedInstance {
    snapshot: Snapshot,
    pages: u32,
    hidden_pages: u64,
    needs: [u64; 3],
    /// Of all its calls, which its virtual clock counts.
    fuel: u64,
    wasi: SavedContext,
}

/// Takes instances that have left their lanes from one image to another.
pub(crate) struct ImageChange {
    old: Arc<Image>,
    pub new: Origin,
    /// The blocks in which those two differ.
    differences: BTreeSet<(u32, u32)>,
}

impl ImageChange {
    /// To the state of this instance.
    pub fn new(spec: &RunSpec, old: Arc<Image>, model: &Task) -> Result<Self> {
        let bytes = model.idle_bytes(spec);
        let image = old.changed(bytes, &model.changed_blocks(&old, u64::MAX)?)?;
        let needs = std::array::from_fn(|space| bytes[space].max(spec.first_needs()[space]));
        Ok(Self {
            differences: old.differences(&image).collect(),
            old,
            new: Origin { image: image.into(), needs },
        })
    }

    /// Saves an instance, and has it wait for a lane of the new image.
    pub fn apply(&self, spec: &RunSpec, memory: &HostMemory, task: &mut Task) -> Result<()> {
        let changes = task.changed_blocks(&self.old, u64::MAX)?;
        let own_bytes = task.idle_bytes(spec);
        task.needs = std::array::from_fn(|space| own_bytes[space].max(self.new.needs[space]));
        let mut bytes = task.needs;
        bytes[SPACE_STACK as usize] = own_bytes[SPACE_STACK as usize];
        let blocks: BTreeSet<_> = changes.keys().chain(&self.differences).copied().collect();
        let content = |space, number| {
            changes.get(&(space, number)).map_or(self.old.block(space, number), Vec::as_slice)
        };
        task.save(Snapshot::over(&self.new.image, blocks.into_iter(), content, bytes, memory)?)?;
        task.set_image(&self.new.image);
        task.reset();
        task.load();
        Ok(())
    }
}

impl Task {
    /// By space, what an instance holds between calls. It must have left its lane.
    fn idle_bytes(&self, spec: &RunSpec) -> [u64; 3] {
        let statics = spec.program().initial_bytes()[SPACE_STACK as usize];
        [self.heap_bytes(), statics, self.needs[SPACE_TABLES as usize]]
    }

    /// For an instance that has run nothing by itself, and so is its image.
    pub fn save_unchanged(&mut self) -> Result<()> {
        self.save(Snapshot::default())
    }

    fn save(&mut self, snapshot: Snapshot) -> Result<()> {
        let (pages, needs, fuel) = (self.lane.pages, self.needs, self.earlier_fuel + self.fuel());
        self.saved = Some(Box::new(SavedInstance {
            snapshot,
            pages,
            hidden_pages: self.lane.hidden_pages,
            needs,
            fuel,
            wasi: self.wasi.save()?,
        }));
        Ok(())
    }

    /// Takes an idle instance back to its saved state. Its lane follows with its next command.
    pub fn reset(&mut self) {
        self.forget_last_call();
        let Some(saved) = &self.saved else { return };
        (self.lane, self.needs) =
            (Lane { pages: saved.pages, hidden_pages: saved.hidden_pages, ..Lane::default() }, saved.needs);
        (self.earlier_fuel, self.transfers, self.on_lane.is_set_up) =
            (saved.fuel, Transfers::default(), false);
        saved.snapshot.write(&mut self.transfers);
        self.wasi.restore(&saved.wasi);
    }
}
