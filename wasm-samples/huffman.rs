//! huffman [WORDS] | huffman -: counts the words of a text, and finds how short a Huffman code makes it.
//! With "-" the text is stdin. Otherwise each job writes one of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::error::Error;
use std::{env, io};

/// The generator of `random.h`.
struct Random(u64);

impl Random {
    fn for_this_job() -> Self {
        let index = env::var("GPUWASM_INDEX").ok().and_then(|index| index.parse::<u32>().ok()).unwrap_or(0);
        Self((u64::from(index) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * limit as u64) >> 32) as usize
    }
}

/// Short words are the most common, as in a real language.
fn write_text(words: usize) -> String {
    const SYLLABLES: [&str; 12] = ["ka", "ri", "to", "ne", "su", "mo", "la", "vi", "da", "pe", "shi", "gu"];
    let mut random = Random::for_this_job();
    let mut text = String::new();
    for _ in 0..words {
        for _ in 0..=random.below(3) {
            text += SYLLABLES[random.below(SYLLABLES.len())];
        }
        text.push(' ');
    }
    text
}

/// A `HashMap` would ask the host for random keys, and so use another amount of fuel in each run.
fn count_words(text: &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for word in text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    counts
}

/// Joining the two rarest trees adds one bit to the code of every word in them.
fn coded_bits(counts: impl Iterator<Item = u64>) -> u64 {
    let mut trees: BinaryHeap<_> = counts.map(Reverse).collect();
    let mut bits = 0;
    while let (Some(Reverse(rarest)), Some(Reverse(next))) = (trees.pop(), trees.pop()) {
        bits += rarest + next;
        trees.push(Reverse(rarest + next));
    }
    bits
}

fn main() -> Result<(), Box<dyn Error>> {
    let text = match env::args().nth(1).as_deref() {
        Some("-") => io::read_to_string(io::stdin())?,
        Some(words) => write_text(words.parse().map_err(|_| "the size is not a number")?),
        None => write_text(50_000),
    };
    let counts = count_words(&text);
    let (commonest, _) = counts.iter().max_by_key(|(_, count)| *count).ok_or("the text has no words")?;
    let words: u64 = counts.values().sum();
    let bits = coded_bits(counts.values().copied()) as f64 / words as f64;
    println!("{words} words, {} different, most often {commonest:?}, {bits:.3} bits each", counts.len());
    Ok(())
}
