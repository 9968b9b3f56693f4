# Prints `bytes` bytes of made-up words, some far more common than others. `state` is the seed.

# The generator of the C standard. Its multiplier, 1103515245, is split so that doubles stay exact.
function below(limit) {
  state = (state * 16838 % 32768 * 65536 + state * 20077 + 12345) % 2147483648
  return int(state / 256) % limit
}

BEGIN {
  for (i = 0; i < 2000; i++)
    for (left = 2 + below(7); left > 0; left--) words[i] = words[i] substr("etaoinshrdlucmfwyp", 1 + below(18), 1)
  for (; bytes > 0; bytes -= length(word)) {
    word = words[below(1 + below(2000))]
    word = word (below(12) ? " " : "\n")
    printf "%s", substr(word, 1, bytes)
  }
}
