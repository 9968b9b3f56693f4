//! reverse: reads a line, and prints it backwards.

fn main() -> std::io::Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    println!("{}", line.trim_end().chars().rev().collect::<String>());
    Ok(())
}
