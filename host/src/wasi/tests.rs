//! What a device may ask of a [`Context`] agrees with what the calls themselves do.

use super::*;
use crate::model::SharedInput;
use std::io::Write;
use std::task::Wake;

fn options() -> Options {
    Options { program_name: "main.wasm".into(), max_output: 6, ..Options::default() }
}

fn context(mut job: Job) -> Context {
    Context::new(&options(), 0, &mut job).unwrap()
}

fn call(context: &mut Context, call: Wasi, words: &[u64], waker: &Waker) -> Reply {
    let bytes = bytemuck::cast_slice(words);
    let (memory_bytes, max_gather, host_memory) = (1 << 16, 1 << 16, &HostMemory::for_test(1 << 30));
    context.call(Request { call, bytes, memory_bytes, max_gather, fuel: 0, waker, host_memory }).unwrap()
}

/// `None` if the job is parked.
fn read(context: &mut Context, count: u64, waker: &Waker) -> Option<Vec<u8>> {
    match call(context, Wasi::fd_read, &[0, 0, 1, 8, 16 | count << 32], waker) {
        Reply::Errno(0, writes) => {
            Some(writes.into_iter().filter(|write| write.0 == 16).flat_map(|write| write.1).collect())
        }
        Reply::Parked { until: None, sleeps: false, listens: true } => None,
        _ => panic!("the read failed"),
    }
}

#[test]
fn strings_end_in_nul() {
    let options = Options { env: vec![("A".into(), "batch".into()), ("B".into(), "".into())], ..options() };
    let context = Context::new(&options, 0, &mut Job::new().args(["x", ""]).env("A", "job")).unwrap();
    assert_eq!(context.args(), (3, &b"main.wasm\0x\0\0"[..]));
    assert_eq!(context.env(), (2, &b"B=\0A=job\0"[..]));
}

#[test]
fn stdio_is_plain_until_it_is_moved() {
    assert!(!context(Job::new().inherit_stdio()).stdio_is_plain());
    let cases: [(Wasi, &[u64], bool); 6] = [
        (Wasi::fd_close, &[0], false),
        (Wasi::fd_renumber, &[3, 2], false),
        (Wasi::fd_renumber, &[1, 1], true),
        (Wasi::fd_close, &[3], true),
        // These two fail.
        (Wasi::fd_fdstat_set_flags, &[1, 4], true),
        (Wasi::fd_fdstat_set_rights, &[1, 0, 0], true),
    ];
    for (name, args, plain) in cases {
        let mut context = context(Job::new().output_dir("unused"));
        assert!(context.stdio_is_plain());
        call(&mut context, name, args, Waker::noop());
        assert_eq!(context.stdio_is_plain(), plain, "{name:?}{args:?}");
    }
}

#[test]
fn any_folder_or_file_is_a_preopen() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(!context(Job::new().stdin_file(file.path())).has_preopens());
    assert!(context(Job::new().file("a", file.path())).has_preopens());
    assert!(context(Job::new().output_dir("unused")).has_preopens());
    let dir = tempfile::tempdir().unwrap();
    let mut options = options();
    options.mount(dir.path().into(), "/ro".into(), false);
    options.mount(dir.path().join("."), "/rw".into(), true);
    assert!(Context::new(&options, 0, &mut Job::new()).unwrap().has_preopens());
    assert_eq!(options.writable_mounts().collect::<Vec<_>>(), [dir.path().canonicalize().unwrap()]);
}

#[test]
fn stdin_ahead_and_reads_take_turns() {
    let bytes: Vec<u8> = (0..100_000).map(|at| (at % 251) as u8).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &bytes).unwrap();
    for job in [Job::new().stdin(&bytes[..]), Job::new().stdin_file(file.path())] {
        let mut context = context(job);
        assert_eq!(context.stdin_ahead(50_000), (&bytes[..50_000], false));
        context.skip_stdin(49_000);
        assert_eq!(read(&mut context, 2000, Waker::noop()).unwrap(), bytes[49_000..51_000]);
        assert_eq!(context.stdin_ahead(50_000), (&bytes[51_000..], true));
        context.skip_stdin(49_000);
        assert_eq!(context.stdin_ahead(1), (&[][..], true));
    }
    assert_eq!(context(Job::new().inherit_stdio()).stdin_ahead(1), (&[][..], false));
}

struct Notifier(std::sync::mpsc::Sender<()>);

impl Wake for Notifier {
    fn wake(self: std::sync::Arc<Self>) {
        _ = self.0.send(());
    }
}

#[test]
fn shared_stdin_is_ahead_only_where_some_job_has_asked() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let input = SharedInput::new(reader);
    let [mut first, mut second] = [(); 2].map(|()| context(Job::new().shared_stdin(&input)));
    let (sender, woken) = std::sync::mpsc::channel();
    let waker = Waker::from(std::sync::Arc::new(Notifier(sender)));
    writer.write_all(b"abc").unwrap();
    assert_eq!(second.stdin_ahead(9), (&[][..], false));
    assert_eq!(read(&mut first, 2, &waker), None);
    woken.recv().unwrap();
    assert_eq!(read(&mut first, 2, &waker).unwrap(), b"ab");
    assert_eq!(second.stdin_ahead(9), (&b"abc"[..], false));
    assert_eq!(read(&mut first, 2, &waker), None);
    drop(writer);
    woken.recv().unwrap();
    assert_eq!(read(&mut first, 2, &waker).unwrap(), b"c");
    assert_eq!(second.stdin_ahead(9), (&b"abc"[..], true));
}

#[test]
fn output_is_cut_at_the_limit_and_keeps_its_order() {
    let (mut context, memory) = (context(Job::new()), HostMemory::for_test(1 << 30));
    context.capture(&memory, false, b"ab").and(context.capture(&memory, true, b"cd")).unwrap();
    assert_eq!(context.output_room(), 2);
    context.capture(&memory, false, b"e").and(context.capture(&memory, false, b"fg")).unwrap();
    assert_eq!(context.output_room(), 0);
    let mut outcome = Outcome::default();
    context.take_output(&mut outcome);
    assert_eq!((&outcome.stdout[..], &outcome.stderr[..]), (&b"abef"[..], &b"cd"[..]));
    assert_eq!(outcome.interruptions, [[2, 2]]);
}

#[test]
fn a_context_can_move_to_another_thread() {
    let mut context = context(Job::new().stdin("ab").output_dir("unused"));
    assert_eq!(
        std::thread::spawn(move || read(&mut context, 9, Waker::noop())).join().unwrap().unwrap(),
        b"ab"
    );
}
