//! Placeholders, as in GNU parallel.

use crate::cli::exit::Usage;
use crate::cli::source::{Input, Kind, Schema, Stdin, column_name};
use std::borrow::Cow;
use std::fmt::Write;

/// Takes a part of a path.
type Cut = fn(&str) -> &str;

/// By the end of a placeholder's name, longest first.
const CUTS: [(&str, Cut); 4] =
    [("//", folder), ("/.", |path| stem(file_name(path))), ("/", file_name), (".", stem)];

#[derive(Clone, Copy)]
enum Field {
    Columns,
    Column(usize),
    Id,
    Stdin,
}

enum Piece {
    Text(String),
    /// The job's index plus this.
    Number(u64),
    Value(Field, Cut),
}

/// An argument or a path that may hold placeholders.
pub struct Template(Vec<Piece>);

/// Why a job cannot run.
pub type Refusal = String;

impl Template {
    pub fn literal(text: &str) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    pub fn parse(word: &str, schema: &Schema) -> Result<Self, Usage> {
        let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), word);
        while let Some(character) = rest.chars().next() {
            let is_doubled = rest.starts_with("{{") || rest.starts_with("}}");
            if character != '{' || is_doubled {
                text.push(character);
                rest = &rest[character.len_utf8() + usize::from(is_doubled)..];
                continue;
            }
            let unclosed =
                || Usage(format!("a placeholder is not closed in '{word}'; write {{{{ for a brace"));
            let (name, after) = rest[1..].split_once('}').ok_or_else(unclosed)?;
            pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
            pieces.push(placeholder(name, schema).ok_or_else(|| unknown(name, schema))?);
            rest = after;
        }
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        Ok(Self(pieces))
    }

    pub fn has_placeholder(&self) -> bool {
        self.0.iter().any(|piece| !matches!(piece, Piece::Text(_)))
    }

    pub fn uses_input(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Value(..)))
    }

    /// The text before the first placeholder.
    pub fn prefix(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    /// `{}` as a whole word gives an argument for each column.
    pub fn add_arguments(&self, index: u64, input: &Input, args: &mut Vec<String>) -> Result<(), Refusal> {
        match self.0[..] {
            [Piece::Value(Field::Columns, cut)] if input.columns.len() != 1 => {
                args.extend(input.columns.iter().map(|cell| cut(cell).into()))
            }
            _ => args.push(self.expand(index, input)?),
        }
        Ok(())
    }

    pub fn expand(&self, index: u64, input: &Input) -> Result<String, Refusal> {
        let mut text = String::new();
        for piece in &self.0 {
            match *piece {
                Piece::Text(ref literal) => text.push_str(literal),
                Piece::Number(first) => _ = write!(text, "{}", index + first),
                Piece::Value(field, cut) => text.push_str(&value(field, cut, input)?),
            }
        }
        Ok(text)
    }
}

fn value(field: Field, cut: Cut, input: &Input) -> Result<Cow<'_, str>, Refusal> {
    let whole = match (field, &input.stdin) {
        (_, Stdin::File(path)) if path.to_str().is_none() => {
            return Err("a placeholder needs the file's name, which is not UTF-8".into());
        }
        (Field::Columns, _) => {
            return Ok(input.columns.iter().map(|cell| cut(cell)).collect::<Vec<_>>().join(" ").into());
        }
        (Field::Column(column), _) => &input.columns[column],
        (Field::Id, _) => &input.id.as_ref().ok_or("a placeholder needs the job's id, and it has none")?.text,
        (Field::Stdin, Stdin::Bytes(bytes)) => {
            std::str::from_utf8(bytes.strip_suffix(b"\n").unwrap_or(bytes))
                .map_err(|_| "a placeholder needs the job's line, which is not UTF-8")?
        }
        (Field::Stdin, _) => "",
    };
    Ok(cut(whole).into())
}

fn placeholder(name: &str, schema: &Schema) -> Option<Piece> {
    match name {
        "#" => Some(Piece::Number(1)),
        "#0" => Some(Piece::Number(0)),
        // The whole of it first, since a column's name may end in a dot.
        _ => [("", (|text| text) as Cut)]
            .into_iter()
            .chain(CUTS)
            .find_map(|(suffix, cut)| Some(Piece::Value(field(name.strip_suffix(suffix)?, schema)?, cut))),
    }
}

fn field(name: &str, schema: &Schema) -> Option<Field> {
    let Some(width) = schema.width else { return Some(Field::Columns) };
    match (schema.kind, name) {
        (Kind::Nothing, _) => None,
        (Kind::StdinLines, "" | "1") => Some(Field::Stdin),
        (Kind::StdinLines, _) => None,
        (Kind::Jobs, "" | "id") | (Kind::StdinFiles, "id") => Some(Field::Id),
        (_, "") => Some(Field::Columns),
        _ => {
            let numbered = name.parse().ok().filter(|number| (1..=width).contains(number));
            let named = || schema.names.as_ref()?.iter().position(|known| *known == column_name(name));
            numbered.map(|number| number - 1).or_else(named).map(Field::Column)
        }
    }
}

fn unknown(name: &str, schema: &Schema) -> Usage {
    let Schema { kind, width, names, origin } = schema;
    let known = match (kind, names) {
        (Kind::Nothing, _) => "these jobs have no input, so there are only {#} and {#0}".into(),
        (Kind::Jobs, _) => "a jobs file gives only {id}".into(),
        (_, Some(names)) => format!("{origin} has the columns {names:?}"),
        (_, None) => format!("{origin} has {} column(s), and no --header names them", width.unwrap_or(0)),
    };
    Usage(format!("unknown placeholder {{{name}}}: {known}; write {{{{ and }}}} for braces"))
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn stem(path: &str) -> &str {
    path.rsplit_once('.').filter(|(_, extension)| !extension.contains('/')).map_or(path, |(stem, _)| stem)
}

/// As `dirname` gives it.
fn folder(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit_once('/').map(|(folder, _)| folder.trim_end_matches('/')) {
        Some(folder) if !folder.is_empty() => folder,
        _ if path.starts_with('/') => "/",
        _ => ".",
    }
}
