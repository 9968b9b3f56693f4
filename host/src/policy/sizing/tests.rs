//! The shapes that an H100, a laptop's GPU and a CPU get.

use super::*;
use crate::policy::JobTotals;

const MIB: u64 = 1 << 20;

fn sizing(device: DeviceModel, heap_bytes: u64) -> Sizing {
    Sizing {
        device,
        layout: Layout::Auto,
        target: device.target(Layout::Auto),
        first_needs: [heap_bytes, 256, 0],
        max_capacity: [1 << 30, 8 * MIB, u64::MAX],
        has_warm_instances: false,
        has_barrier: false,
        has_forked_jobs: false,
        host_bytes: 10 << 30,
        forced_group_bytes: None,
    }
}

/// A million long jobs, each of which ends with this heap and has written this much of it.
fn demand(heap_bytes: u64, written_bytes: u64) -> Demand {
    let (mut totals, mut stats) = (JobTotals::default(), JobStats::default());
    totals.add_memory((heap_bytes / u64::from(PAGE_BYTES)) as u32, 0, (written_bytes / 4096) as u32);
    totals.add_exit(1 << 30, 16, 0);
    stats.add(0, &totals);
    Demand { stats: Some(stats), jobs: 1_000_000, groups: 2, total_jobs: 1_000_000, ..Demand::default() }
}

#[test]
fn lanes_and_layout_follow_the_device_and_what_jobs_write() {
    for (device, heap, written, lanes, paged) in [
        (DeviceModel::H100, MIB / 4, 16 << 10, 135_168, false),
        (DeviceModel::H100, MIB + MIB / 8, MIB, 32_320, false),
        // Two flat groups are over half of what is resident, which beats paged code.
        (DeviceModel::H100, MIB / 2 + MIB / 4, 16 << 10, 48_448, false),
        (DeviceModel::H100, 16 * MIB, 16 << 10, 135_168, true),
        (DeviceModel::H100, 16 * MIB, 15 * MIB, 2272, false),
        // The heaps' buffer is what the largest allocation limits.
        (DeviceModel::LAPTOP_GPU, MIB / 8, 16 << 10, 8192, false),
        (DeviceModel::LAPTOP_GPU, 16 * MIB, 16 << 10, 20_480, true),
        (DeviceModel::CPU, MIB / 8, 0, 256, false),
        (DeviceModel::CPU, 16 * MIB, 0, 16, false),
        (DeviceModel::CPU, 600 * MIB, 0, 8, false),
    ] {
        let shape = sizing(device, MIB / 8).for_new(demand(heap, written));
        assert_eq!((shape.lanes, shape.target.paged), (lanes, paged), "{heap} bytes on {device:?}");
    }
}

#[test]
fn the_lanes_of_an_integrated_gpu_keep_to_their_share_of_the_host_s_memory() {
    let bytes = |shares_host_memory| {
        let mut sizing = Sizing { host_bytes: 100 * MIB, ..sizing(DeviceModel::LAPTOP_GPU, MIB / 8) };
        sizing.device.shares_host_memory = shares_host_memory;
        GROUPS as u64 * sizing.for_new(demand(MIB / 8, MIB / 8)).bytes()
    };
    assert!((90 * MIB..=100 * MIB).contains(&bytes(true)) && bytes(false) > 1000 * MIB);
}

#[test]
fn a_layout_whose_kernel_is_built_comes_before_one_that_would_interpret() {
    let is_paged = |is_interpreted| {
        sizing(DeviceModel::H100, MIB).for_new(Demand { is_interpreted, ..demand(MIB, 4096) }).target.paged
    };
    assert_eq!([[false; 2], [false, true]].map(is_paged), [true, false]);
    let few = Demand { jobs: 64, total_jobs: 64, is_interpreted: [true, false], ..demand(MIB, 4096) };
    assert!(sizing(DeviceModel::H100, MIB).for_new(few).target.paged);
}

#[test]
fn a_pilot_has_room_to_grow_and_is_then_enlarged() {
    let sizing = sizing(DeviceModel::H100, MIB / 8);
    let pilot = sizing.for_new(Demand { is_pilot: true, stats: None, ..demand(0, 0) });
    assert!((1024..4096).contains(&pilot.lanes), "{pilot:?}");
    assert_eq!(sizing.widened(&pilot, [15 * MIB, 0, 0], pilot.lanes).unwrap().lanes, pilot.lanes);

    let ideal = sizing.for_new(demand(MIB / 4, 4096));
    assert!(matches!(sizing.revise(&pilot, &ideal, false), Revision::Enlarge(Shape { lanes: 135_168, .. })));
    assert_eq!(sizing.revise(&pilot, &ideal, true), Revision::Replace);
    assert_eq!(sizing.revise(&ideal, &ideal, true), Revision::Keep);
    assert_eq!(sizing.revise(&pilot, &sizing.for_new(demand(16 * MIB, 4096)), false), Revision::Drain);
}

#[test]
fn a_cpu_does_not_widen_many_lanes_for_large_jobs() {
    let sizing = sizing(DeviceModel::CPU, MIB / 8);
    let many = Shape::one_row(sizing.target, sizing.first_needs, 0).with_rows(1024);
    assert!(sizing.widened(&many, [MIB / 4, 0, 0], 1024).is_some());
    assert_eq!(sizing.widened(&many, [6 * MIB, 0, 0], 1024), None);
    assert_eq!(sizing.widened(&many, [6 * MIB, 0, 0], 40).map(|shape| shape.lanes), Some(40));
}

#[test]
fn smaller_shapes_end_in_one_lane_with_just_what_its_job_needs() {
    let (sizing, needs) = (sizing(DeviceModel::H100, MIB), [100 * MIB, 1024, 0]);
    let shapes: Vec<_> =
        std::iter::successors(Some(sizing.for_evicted(needs, 100)), |shape| sizing.smaller(shape, needs))
            .collect();
    assert!(shapes.is_sorted_by(|a, b| a.bytes() > b.bytes()) && shapes.len() < 30, "{shapes:?}");
    assert_eq!(shapes.last().map(|last| (last.lanes, last.capacity)), Some((1, needs)));
}
