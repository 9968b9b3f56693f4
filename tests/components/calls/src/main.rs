//! Calls WASI 0.2 directly, and prints what does not depend on the moment or the machine. It has `/ro` and `/out`.

use wasip2::cli::{environment, stdin, stdout, terminal_stdout};
use wasip2::clocks::{monotonic_clock, wall_clock};
use wasip2::filesystem::preopens;
use wasip2::filesystem::types::{
    Advice, Descriptor, DescriptorFlags as Flags, ErrorCode, NewTimestamp, OpenFlags, PathFlags,
    filesystem_error_code,
};
use wasip2::io::poll::poll;
use wasip2::io::streams::StreamError;
use wasip2::random::{insecure, insecure_seed, random};
use wasip2::sockets::{instance_network, ip_name_lookup, network, tcp_create_socket, udp_create_socket};

const FOLLOW: PathFlags = PathFlags::SYMLINK_FOLLOW;

macro_rules! show {
    ($($value:expr),* $(,)?) => { $(println!("{}: {:?}", stringify!($value).replace('\n', " "), $value);)* };
}

fn main() {
    process();
    let mounts = preopens::get_directories();
    show!(mounts.iter().map(|(_, name)| name).collect::<Vec<_>>());
    files(&mounts[1].0);
    paths(&mounts[1].0);
    listings(&mounts[1].0);
    read_only(&mounts[0].0);
    library();
}

fn process() {
    let digest = |texts: Vec<String>| (texts.len(), texts.concat().len(), texts.last().cloned());
    show!(
        digest(environment::get_arguments()[1..].to_vec()),
        environment::get_environment(),
        environment::initial_cwd()
    );
    let (input, output) = (stdin::get_stdin(), stdout::get_stdout());
    show!(terminal_stdout::get_terminal_stdout().is_some(), output.check_write());
    show!(input.blocking_read(2), input.blocking_skip(1), output.blocking_splice(&input, 2));
    show!(input.blocking_read(100), input.blocking_read(1), output.blocking_write_zeroes_and_flush(2));

    let began = monotonic_clock::now();
    let (soon, late) =
        (monotonic_clock::subscribe_duration(30_000_000), monotonic_clock::subscribe_instant(u64::MAX / 4));
    show!(late.ready(), poll(&[&late, &output.subscribe()]), poll(&[&late, &soon, &soon]), soon.ready());
    show!(monotonic_clock::now() - began >= 30_000_000, wall_clock::now().seconds > 1_700_000_000);
    show!(monotonic_clock::resolution() > 0, wall_clock::resolution().seconds);

    show!(
        random::get_random_bytes(100_000).len(),
        random::get_random_bytes(16) != insecure::get_insecure_random_bytes(16)
    );
    show!(
        random::get_random_u64() != insecure::get_insecure_random_u64(),
        insecure_seed::insecure_seed() != (0, 0)
    );

    show!(tcp_create_socket::create_tcp_socket(network::IpAddressFamily::Ipv4).err());
    show!(udp_create_socket::create_udp_socket(network::IpAddressFamily::Ipv6).err());
    show!(ip_name_lookup::resolve_addresses(&instance_network::instance_network(), "host.invalid").err());
}

fn open(dir: &Descriptor, path: &str, how: OpenFlags, flags: Flags) -> Result<Descriptor, ErrorCode> {
    dir.open_at(FOLLOW, path, how, flags)
}

fn cause<T>(result: Result<T, StreamError>) -> Option<Option<ErrorCode>> {
    result.err().map(|error| match error {
        StreamError::LastOperationFailed(error) => filesystem_error_code(&error),
        StreamError::Closed => None,
    })
}

fn files(dir: &Descriptor) {
    let file = open(dir, "new", OpenFlags::CREATE, Flags::READ | Flags::WRITE).unwrap();
    show!(file.get_flags(), file.get_type(), dir.get_flags(), dir.get_type(), file.write(b"0123456789", 2));
    show!(file.read(4, 1), file.read(100, 10), file.read(1, 12), file.advise(0, 4, Advice::Random));
    let (writer, appender, reader) = (
        file.write_via_stream(1).unwrap(),
        file.append_via_stream().unwrap(),
        file.read_via_stream(1).unwrap(),
    );
    show!(
        appender.blocking_write_and_flush(b"end"),
        writer.blocking_write_and_flush(b"ab"),
        writer.blocking_write_and_flush(b"c")
    );
    show!(
        appender.blocking_write_and_flush(b"!"),
        file.sync(),
        file.sync_data(),
        dir.sync(),
        file.stat().map(|stat| (stat.size, stat.link_count))
    );
    drop(file);
    show!(
        reader.blocking_read(5),
        reader.blocking_read(100),
        reader.blocking_read(1),
        reader.blocking_read(1)
    );

    let file = open(dir, "new", OpenFlags::empty(), Flags::WRITE).unwrap();
    let time = |seconds| NewTimestamp::Timestamp(wall_clock::Datetime { seconds, nanoseconds: 5 });
    let changed = || file.stat().map(|stat| (stat.data_access_timestamp, stat.data_modification_timestamp));
    show!(file.get_flags(), file.set_size(200_000), file.set_times(time(10), time(20)), changed());
    show!(dir.set_times_at(FOLLOW, "new", NewTimestamp::NoChange, time(30)), changed());
    show!(file.read(1, 0), cause(file.read_via_stream(0).unwrap().blocking_read(1)));
    let again = open(dir, "new", OpenFlags::empty(), Flags::empty()).unwrap();
    show!(again.get_flags(), again.read(1 << 40, 0).map(|(bytes, _)| bytes.len()), again.write(b"x", 0));
    show!(
        again.is_same_object(&file),
        again.is_same_object(dir),
        again.metadata_hash().unwrap().lower == dir.metadata_hash_at(FOLLOW, "new").unwrap().lower
    );
    show!(
        dir.read(1, 0),
        dir.write(b"x", 0),
        dir.set_size(0),
        dir.read_via_stream(0).err(),
        dir.append_via_stream().err()
    );
    show!(
        file.read_directory().err(),
        file.stat_at(FOLLOW, "x").err(),
        file.unlink_file_at("x"),
        open(&file, "x", OpenFlags::empty(), Flags::READ).err()
    );
}

fn paths(dir: &Descriptor) {
    let kind = |flags, path| dir.stat_at(flags, path).map(|stat| stat.type_);
    let opened = |path, how, flags| {
        open(dir, path, how, flags).and_then(|opened| Ok((opened.get_type()?, opened.get_flags()?)))
    };
    show!(
        dir.create_directory_at("sub"),
        dir.create_directory_at("sub"),
        dir.symlink_at("new", "link"),
        dir.readlink_at("link")
    );
    show!(
        dir.readlink_at("new"),
        kind(FOLLOW, "link"),
        kind(PathFlags::empty(), "link"),
        kind(FOLLOW, "none"),
        kind(FOLLOW, "")
    );
    let sub = open(dir, "sub", OpenFlags::DIRECTORY, Flags::READ).unwrap();
    show!(
        dir.link_at(PathFlags::empty(), "new", &sub, "hard"),
        dir.rename_at("link", &sub, "é"),
        dir.remove_directory_at("sub")
    );
    show!(
        dir.unlink_file_at("sub"),
        dir.remove_directory_at("new"),
        sub.unlink_file_at("é"),
        kind(FOLLOW, "sub/hard")
    );
    show!(
        kind(FOLLOW, "../outside"),
        kind(FOLLOW, "/new"),
        dir.symlink_at("/etc", "absolute"),
        sub.stat_at(FOLLOW, "../new").err()
    );
    show!(opened("sub", OpenFlags::empty(), Flags::READ), opened("sub", OpenFlags::empty(), Flags::WRITE));
    show!(
        opened("new", OpenFlags::DIRECTORY, Flags::READ),
        opened("new", OpenFlags::CREATE | OpenFlags::EXCLUSIVE, Flags::WRITE)
    );
    show!(
        opened("new", OpenFlags::TRUNCATE, Flags::READ),
        opened("new", OpenFlags::empty(), Flags::DATA_INTEGRITY_SYNC)
    );
    show!(opened("other", OpenFlags::CREATE | OpenFlags::DIRECTORY, Flags::READ));
}

/// It has more than one buffer of entries, and removes each as it reads it.
fn listings(dir: &Descriptor) {
    dir.create_directory_at("many").unwrap();
    let many = open(dir, "many", OpenFlags::DIRECTORY, Flags::READ).unwrap();
    for number in 0..400 {
        open(&many, &format!("{number:é<0$}", 60 + number % 40), OpenFlags::CREATE, Flags::WRITE).unwrap();
    }
    let (outer, entries, mut names) =
        (dir.read_directory().unwrap(), many.read_directory().unwrap(), Vec::new());
    while let Some(entry) = entries.read_directory_entry().unwrap() {
        many.unlink_file_at(&entry.name).unwrap();
    }
    drop(entries);
    show!(many.read_directory().unwrap().read_directory_entry(), dir.remove_directory_at("many"));
    while let Some(entry) = outer.read_directory_entry().unwrap() {
        names.push(format!("{entry:?}"));
    }
    names.sort();
    show!(names);
}

fn read_only(dir: &Descriptor) {
    let file = open(dir, "given", OpenFlags::empty(), Flags::READ).unwrap();
    show!(
        file.read(100, 0),
        open(dir, "given", OpenFlags::empty(), Flags::WRITE).err(),
        dir.create_directory_at("sub")
    );
    show!(
        dir.unlink_file_at("given"),
        file.set_size(0),
        file.write(b"x", 0),
        file.write_via_stream(0).err(),
        dir.get_flags()
    );
}

/// The same by way of Rust's own library.
fn library() {
    let counts: std::collections::HashMap<_, _> = [("key", 1)].into();
    show!(counts["key"]);
    let began = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_millis(5));
    show!(began.elapsed().as_millis() >= 5);
    std::process::exit(3);
}
