//! Job files as people save them.

use super::*;

/// The same text with a byte-order mark, as UTF-16, with CRLF or CR, with empty lines and with no last newline.
fn savings(clean: &str) -> Vec<Vec<u8>> {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
    };
    let texts = [
        clean.into(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\r\n\n{}", clean.replace('\n', "\n\n\r\n")),
        clean.trim_end().into(),
        // As `cat` joins files that each have a mark.
        format!("\u{feff}{}", clean.replace('\n', "\n\u{feff}\u{feff}")),
    ];
    texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
        .collect()
}

#[test]
fn every_source_takes_every_saving() {
    let folder = Folder::new();
    for (words, clean) in [
        ("--args-lines", "é\n b\n"),
        ("--stdin-lines", "é\n b\n"),
        ("--stdin-files", "é\nb\n"),
        ("--header {b} --args-file", "a,b\né,\"1,2\"\n3,4\n"),
        ("--jobs-file", "{\"id\":\"é\"}\n{}\n"),
    ] {
        let jobs = |file: &[u8]| folder.stdout(&format!("batch echo.wat --dry-run {words} -"), file);
        let expected = jobs(clean.as_bytes());
        assert_eq!(expected.lines().count(), 2, "{words}");
        savings(clean).iter().for_each(|file| assert_eq!(jobs(file), expected, "{words}: {file:?}"));
    }
}

#[test]
fn tables() {
    let folder = Folder::new();
    for (words, file, expected) in [
        ("--header {b} {a}", " A ;B\n1,5;2\n", "2 1,5"),
        ("--header {b} {a}", ",,\na\tb\n\t\n  \n 1\t007\n", "007  1"),
        ("--header {b}", "\"a;\",b\n1,\"x\"\"\ny\"\n,\n", "x\"\ny"),
        ("--header {b}", "\"a\n;\",b\n1,2\n", "2"),
        ("--header {a}", "a,\n1,\n", "1"),
        ("--header {no.}", ",No.\n0,7\n", "7"),
        ("--header {any}", "", ""),
        ("--header", "a,b\r1,2\r3,4\r", "1 2|3 4"),
        ("", "\"a\" ,\"\"\"\"\r\n\"b\r\nc\rd\",1\r\n", "a \"|b\r\nc\rd 1"),
        ("", "5\" disk,1\n", "5\" disk 1"),
        ("", "a\n\"b;c\"\n \n", "a|b;c| "),
        ("", "Anna, \"big, slow\"\n\"x\" ,\t\" y \"\t\n a,b\n", "Anna big, slow|x  y | a b"),
        ("", "a, \"b\n \"\"c\"\" \"\n", "a b\n \"c\" "),
        ("--header", "a, b\n1, \"2\"\n", "1 2"),
        ("", "a, b\n", "a  b"),
        ("", "1,5\n", "1 5"),
        ("", "sep=;\r\n1,5;2\r\n", "1,5 2"),
        ("--header {b}", "\u{feff}\"SEP=|\"\na|b\n1|2\n\u{feff}sep=|\n3|4\n", "2|4"),
        ("--delimiter ;", "sep=;;;\n1;2;3\n", "1 2 3"),
        ("", "sep=x\n", "sep=x"),
        ("--header", "v\na\n\"\"\n\nb\n", "a||b"),
        ("", "\"\"\r\n\"\"\r\na\r\n\"\"", "||a|"),
        ("--header {1}", "\"\"\na\n", "a"),
        ("", "\",\"\na\n", ",|a"),
        ("", "\"\"\na,b\n\"\"\n\"\",\"\"\n", "a b"),
        ("--delimiter ;", "1,5;2\n", "1,5 2"),
        ("--delimiter tab", "a\nb,c\n", "a|b,c"),
    ] {
        assert_eq!(folder.arguments(&format!("--args-file - {words}"), file), expected, "{file:?}");
    }
}

#[test]
fn a_bad_file_is_named_with_its_line_and_cause() {
    let folder = Folder::new();
    for (words, file, message) in [
        (
            "--args-file",
            &b"a,b;c\n"[..],
            "1: it holds both a comma and a semicolon; give the separator with --delimiter",
        ),
        ("--args-file", b"a,b\r\n\r\n\"1\r\n\",2\r\n3\r\n", "5: it has 1 column(s), but line 1 has 2"),
        ("--args-file", b"a,b\n1,\"2\n3,4\n", "2: a quote is never closed"),
        ("--args-file", b"a,b\r1,2\r\r3\r", "4: it has 1 column(s), but line 1 has 2"),
        ("--args-file", b"a,b\n1,\"2\n3,4\n5,\"6\"\n", "2: text follows the quote"),
        ("--args-file", b"\"x\"y\n", "1: text follows the quote"),
        ("--args-file", b"1,2\n\"x\" \"y\",3\n", "2: text follows the quote"),
        ("--args-file", b"a\0,\0b\0\n\0", "1: it holds a NUL"),
        ("--stdin-lines", b"a\r\nb\0\n", "2: it holds a NUL"),
        ("--stdin-files", b"\0a\0\n", "1: it holds a NUL"),
        ("--args-file", b"a,b\n\xe9,1\n", "2: it is not UTF-8"),
        (
            "--header {a} --args-file",
            b"Title\n\na;b\n1;2\n",
            "3: it holds a semicolon, but line 1 has one column; if that is a title",
        ),
        (
            "--header {a} --args-file",
            b"Title,\na,b\n1,2\n",
            "1: only its first column has a name; if that is a title",
        ),
        ("--header --args-file", b"a, A\n1,2\n", "1: two columns are named \"a\""),
        ("--args-file", b"a, b\nc, \"d\"\n", "2: a blank follows a separator before a quote in line 2"),
        ("--args-file", b"a, \"b\", c\n", "1: a blank follows a separator"),
        ("--args-file", b"a,b\nsep=;\n1;2\n", "2: it names another separator"),
        ("--args-lines", b"a\xef\xbb\xbfb\n", "1: a byte-order mark stands within it"),
        ("--args-file", b"a,b\xef\xbb\xbfc\n", "1: a byte-order mark stands within it"),
        ("--args-lines", b"\xff\xfea\0\n\0\xfe\xff\0b", "2: it is cut short or is not UTF-16"),
        ("--args-lines", b"\xff\xfea\0\n\0b\0c", "2: it is cut short or is not UTF-16"),
        ("--stdin-lines", b"\xfe\xff\0a\0\n\xd8\x3d", "2: it is cut short or is not UTF-16"),
        ("--args-file", b"\xff\xfea\0\n\0\x00\xdcb\0\n\0", "2: it is cut short or is not UTF-16"),
        ("--args-lines", b"\xff\xfea\0\r\0\n\0bb\r\n", "2: it is cut short or is not UTF-16"),
        ("--jobs-file", b"{}\n\n{\"arg\":[]}\n", "3: unknown field `arg`"),
        ("--jobs-file", b"{\"args\":[true]}\n", "1: expected a string or a number, not true"),
        ("--jobs-file", b"[\"a\"]\n", "1: expected a JSON object"),
        ("--jobs-file", b"{\"stdin\":\"\",\"stdin_file\":\"a\"}\n", "1: give only one of"),
        ("--jobs-file", b"{\"stdin_base64\":\"*\"}\n", "1: `stdin_base64` is not base64"),
    ] {
        folder.write("jobs", file);
        folder.assert_fails(
            &format!("batch echo.wat {words} jobs"),
            "",
            125,
            &format!("jobs, line {message}"),
        );
    }
    folder.assert_fails(
        "batch echo.wat --args-lines - --dry-run",
        b"a\n\n\xe9\n",
        1,
        "stdin, line 3: it is not UTF-8",
    );
    folder.assert_fails("batch echo.wat --args-lines gone", "", 125, "cannot read gone: No such file");
    folder.assert_fails("batch echo.wat --args-lines .", "", 125, "Is a directory");
}

#[test]
fn the_jobs_before_a_bad_line_keep_their_results() {
    let folder = Folder::new();
    let finished =
        folder.run("batch guest.wat --jobs-file - --results rows.jsonl", "{\"stdin\":\"a\"}\n{\n{}\n");
    assert_eq!((finished.code, &*finished.stdout, folder.rows().len()), (125, "a", 1));
}
