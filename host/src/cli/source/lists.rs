//! `::: a b ::: c d`: an input for each combination, last list fastest.

use super::{Input, Kind, Schema, Source, column_names};
use crate::cli::exit::Usage;
use anyhow::Result;
use std::ffi::OsString;

pub fn combinations(mut lists: Vec<Vec<OsString>>, header: bool) -> Result<Source> {
    let mut schema = Schema::new(Kind::Values, lists.len(), "the command line");
    if header {
        let names: Vec<String> = lists
            .iter_mut()
            .map(|list| list.drain(..list.len().min(1)).collect::<OsString>().to_string_lossy().into())
            .collect();
        schema.names = Some(column_names(names.iter()).map_err(|error| Usage(error.to_string()))?);
    }
    let count = lists.iter().fold(1u64, |count, list| count.saturating_mul(list.len() as u64));
    let inputs = (0..count).map(move |mut rest| {
        let (mut columns, mut not_text) = (Vec::with_capacity(lists.len()), None);
        for list in lists.iter().rev() {
            let value = &list[(rest % list.len() as u64) as usize];
            columns.push(value.to_string_lossy().into());
            not_text = not_text
                .or_else(|| value.to_str().is_none().then(|| format!("the argument {value:?} is not UTF-8")));
            rest /= list.len() as u64;
        }
        columns.reverse();
        Ok(Input { columns, not_text, ..Input::default() })
    });
    Ok(Source { schema, inputs: Box::new(inputs), count: Some(count), file: None })
}
