//! count WORD: counts the lines of stdin that are WORD, and exits with 3 if there are none.

const std = @import("std");

pub fn main(init: std.process.Init) !u8 {
    const args = try init.minimal.args.toSlice(init.arena.allocator());
    if (args.len != 2) return 2;
    var buffer: [4096]u8 = undefined;

    var stdin = std.Io.File.stdin().readerStreaming(init.io, &buffer);
    var count: u32 = 0;
    while (try stdin.interface.takeDelimiter('\n')) |line| {
        if (std.mem.eql(u8, line, args[1])) count += 1;
    }

    var stdout = std.Io.File.stdout().writerStreaming(init.io, &buffer);
    const job = init.environ_map.get("GPUWASM_INDEX") orelse "0";
    try stdout.interface.print("job {s}: {d} {s}\n", .{ job, count, args[1] });
    try stdout.interface.flush();
    return if (count > 0) 0 else 3;
}
