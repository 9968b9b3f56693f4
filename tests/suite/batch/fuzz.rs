//! Damaged job files and results files are read, or refused with their line, and lose nothing.
//!
//! `GPUWASM_TEST_ROUNDS` multiplies the files.

use super::*;
use fastrand::Rng;
use std::io::Write;

const SOURCES: [(&str, &str); 8] = [
    ("--args-file", "a,\"b,\"\"c\"\"\",é\r\n1,\"2\r\n3\",\r\n,,x\r\n"),
    ("--header {b} {a} --args-file", "a;B;\n1,5;\"x\";\n\n2; y;z\n"),
    ("--header --delimiter tab --args-file", "a\tb\n1\t\"2\"\n3\t4"),
    ("{/.} {//} --args-lines", "a/b.txt\n \n/é.tar.gz\r\n{#}\n"),
    ("-0 --args-lines", "a\nb\0c\0\0d"),
    ("--lines-per-job 2 --stdin-lines", "one\ntwo\r\n\nthree"),
    ("{.} --stdin-files", "guest.wat\necho.wat\n"),
    (
        "--jobs-file",
        r#"{"id":"a","args":["-n",3,1.10],"env":{"K":"V\u00e9"},"stdin":"text\n","files":{"/in":"echo.wat"}}
{"id":7,"stdin_base64":"/w=="}
{"stdin_file":"guest.wat","args":null}
"#,
    ),
];

/// What readers give a meaning to.
const TOKENS: &[u8] =
    b"\" \"\" , ; \t \n \r \r\n \0 \xff \xc3 \xef\xbb\xbf \xff\xfe { } [ ] : \\ \\u0000 \\ud800 \
                        null true -1 0 1e999 18446744073709551615 18446744073709551616 = / ..";

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.u32(1..4) {
        let start = random.usize(..=bytes.len());
        let most = random.choice([0, 1, 3, 400]).unwrap();
        let end = bytes.len().min(start + random.usize(..=most));
        let is_in_value = |byte: &u8| !b":,}\n".contains(byte);
        let token = random.choice(TOKENS.split(|&byte| byte == b' ').collect::<Vec<_>>()).unwrap().to_vec();
        let (range, replacement) = match random.u32(..12) {
            0 => (start..bytes.len(), Vec::new()),
            1 => (start..end, Vec::new()),
            2 => (start..end, bytes[start..end].repeat(2)),
            3 => (start..end, vec![random.u8(..)]),
            // Longer than a reader's buffer.
            4 => (start..start, token.repeat(70_000 / token.len())),
            5 => {
                let mut lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
                lines.extend(random.choice(lines.clone()));
                random.shuffle(&mut lines);
                (0..bytes.len(), lines.concat())
            }
            6..9 => {
                let start =
                    bytes[..start].iter().rposition(|byte| b":\n".contains(byte)).map_or(0, |at| at + 1);
                (start..start + bytes[start..].iter().take_while(|byte| is_in_value(byte)).count(), token)
            }
            _ => (start..start, token),
        };
        bytes.splice(range, replacement);
    }
}

impl Folder {
    /// A hang gives code 124, and a panic 101.
    fn survive(&self, words: &str) -> (i32, Vec<u8>, String) {
        let output = self.shell(&format!("exec timeout 600 \"$0\" {words}")).output().unwrap();
        (output.status.code().unwrap_or(-1), output.stdout, String::from_utf8(output.stderr).unwrap())
    }
}

fn report(what: &str, [read, refused]: [u64; 2]) {
    std::io::stderr()
        .write_all(format!("damaged {what}: {read} read, {refused} refused\n").as_bytes())
        .unwrap();
    assert!(read > refused / 10 && refused > read / 10);
}

#[test]
fn job_files() {
    let (folder, mut counts) = (Folder::new(), [0; 2]);
    for (seed, (words, clean)) in (0..240 * rounds()).zip(SOURCES.iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut file = if random.u32(..8) == 0 { utf16 } else { clean.as_bytes().to_vec() };
        mutate(&mut file, &mut random);
        folder.write("jobs", &file);
        let (code, jobs, stderr) = folder.survive(&format!("batch guest.wat --dry-run {words} jobs"));
        let place = format!(
            "seed {seed}, {words}: {code} {stderr:.500} for {:.500}",
            file.escape_ascii().to_string()
        );
        // A header can lose the name that a placeholder needs, which is wrong usage.
        assert!(code == 0 || matches!(code, 1 | 2 | 125) && stderr.contains("jobs, line "), "{place}");
        assert!(!stderr.contains(|c: char| c.is_control() && c != '\n'), "{place}");
        counts[usize::from(code != 0)] += 1;
        if code == 0 && jobs.len() < 10_000 {
            folder.write("again", &jobs);
            let again = folder.survive("batch guest.wat --dry-run --jobs-file again");
            assert_eq!((again.0, text(&again.1)), (0, text(&jobs)), "{place}");
            let (code, _, stderr) = folder.survive(&format!("batch echo.wat --results - {words} jobs"));
            assert!(matches!(code, 0 | 1), "{place}: {stderr}");
        }
    }
    report("job files", counts);
}

#[test]
fn results_files() {
    const COMMAND: &str =
        "batch guest.wat --stdin-lines jobs --results rows.jsonl --resume --stats-json stats";
    let (folder, mut counts) = (Folder::new(), [0; 2]);
    // Among them a trap, an exit code, twins, and output that is not text.
    folder.write("jobs", b"a\n!\n?\na\n\xff\n");
    assert_eq!(folder.survive(COMMAND).0, 1);
    // With times that are all alike, a seed always does the same.
    let rows = folder.rows().into_iter().map(|mut row| {
        row["seconds"] = 0.5.into();
        format!("{row}\n")
    });
    let rows: Vec<_> = rows.collect();
    let bytes = |name| std::fs::read(folder.path(name)).unwrap_or_default();
    for seed in 0..120 * rounds() {
        let mut file = rows.concat().into_bytes();
        mutate(&mut file, &mut Rng::with_seed(seed));
        folder.write("rows.jsonl", &file);
        folder.write("rows.jsonl.old", "");
        let (code, stdout, stderr) = folder.survive(COMMAND);
        let place =
            format!("seed {seed}: {code} {stderr:.500} for {:.3000}", file.escape_ascii().to_string());
        assert!(
            matches!(code, 0 | 1) || code == 125 && stderr.contains("line ") && stderr.contains("rows.jsonl"),
            "{place}"
        );
        assert!(!stderr.contains(|c: char| c.is_control() && c != '\n'), "{place}");
        counts[usize::from(code == 125)] += 1;
        // A row that was whole is still there, unless a damaged copy with its key has replaced it.
        let [before, after] = [file, [bytes("rows.jsonl"), bytes("rows.jsonl.old")].concat()]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        for row in rows.iter().filter(|row| before.split_inclusive('\n').any(|line| line == *row)) {
            assert!(after.contains(json_lines(row)[0]["key"].as_str().unwrap()), "{place}");
        }
        if code != 125 {
            assert_eq!(
                bytes("rows.jsonl").iter().filter(|&&byte| byte == b'\n').count(),
                rows.len(),
                "{place}"
            );
            let again = folder.survive(COMMAND);
            assert!((again.0, again.1) == (code, stdout), "{place}");
            assert_eq!(json_lines(&folder.read("stats"))[0]["jobs"], 0, "{place}");
        }
    }
    report("results files", counts);
}
