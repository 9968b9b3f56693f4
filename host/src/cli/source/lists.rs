//! `::: a b ::: c d`: an input for each combination, last list fastest.

use super::{Input, Kind, Schema, Source, column_names};
use crate::cli::exit::Usage;
use anyhow::Result;

pub fn combinations(mut lists: Vec<Vec<String>>, header: bool) -> Result<Source> {
    let mut schema = Schema::new(Kind::Values, lists.len(), "the command line");
    if header {
        let names: Vec<String> =
            lists.iter_mut().map(|list| list.drain(..list.len().min(1)).collect()).collect();
        schema.names = Some(column_names(names.iter()).map_err(|error| Usage(error.to_string()))?);
    }
    let count = lists.iter().fold(1u64, |count, list| count.saturating_mul(list.len() as u64));
    let inputs = (0..count).map(move |mut rest| {
        let mut columns = Vec::with_capacity(lists.len());
        for list in lists.iter().rev() {
            columns.push(list[(rest % list.len() as u64) as usize].clone());
            rest /= list.len() as u64;
        }
        columns.reverse();
        Ok(Input { columns, ..Input::default() })
    });
    Ok(Source { schema, inputs: Box::new(inputs), count: Some(count), file: None })
}
