// count WORD: counts the lines of stdin that are WORD, and exits with 3 if there are none.

function readAll(): string {
  let bytes = new Uint8Array(4096);
  let length = 0;
  while (true) {
    const read = process.stdin.read(bytes.buffer, length);
    if (read == 0) return String.UTF8.decode(bytes.buffer.slice(0, length));
    length += read;
    if (length == bytes.length) {
      const larger = new Uint8Array(2 * length);
      larger.set(bytes);
      bytes = larger;
    }
  }
}

if (process.argv.length != 2) process.exit(2);
const word = process.argv[1];
const count = readAll().split("\n").filter((line) => line == word).length;
const job = process.env.has("GPUWASM_INDEX") ? process.env.get("GPUWASM_INDEX") : "0";
console.log(`job ${job}: ${count} ${word}`);
process.exit(count > 0 ? 0 : 3);
