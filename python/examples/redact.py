"""Applies a library to a column of a data frame: it hides the secrets in some lines of a log.

    python redact.py pii-shield-wasi.wasm

The library is the Go module of PyPI's `pii-shield-wasi`. Like most, it takes its input through its memory:
`allocate` gives room, and `redact` gives the address and the length of its result in one number.
"""

import sys

import pandas

import gpuwasm

INSTANCES = 256


def redact(module: gpuwasm.Module, column: "pandas.Series[str]") -> list[str]:
    redacted: list[str] = []
    # `_initialize` starts Go's runtime, which costs as much as 40 calls. Here it runs once.
    with module.instantiate(min(len(column), INSTANCES), init="_initialize") as instances:
        for start in range(0, len(column), INSTANCES):
            texts = column.iloc[start : start + INSTANCES].str.encode("utf-8")
            used, lengths = range(len(texts)), texts.map(len)
            at = instances.call_on(used, "allocate", lengths).values
            instances.write(at, texts.tolist(), indices=used)
            result = instances.call_on(used, "redact", at, lengths)
            if not result.ok.all():
                raise RuntimeError(f"the library failed: {result.outcomes}")
            outputs = instances.read(result.values >> 32, result.values & 0xFFFFFFFF, indices=used)
            redacted += [output.decode() for output in outputs]
            # This frees all that the calls allocated, and no row sees anything of an earlier one.
            instances.reset()
    return redacted


if __name__ == "__main__":
    lines = [f"user {number} signed in with password=hunter{number}" for number in range(300)]
    frame = pandas.DataFrame({"line": [*lines, "", "nothing to hide, não é?"]})
    frame["redacted"] = redact(gpuwasm.Module(sys.argv[1]), frame.line)
    print(frame.to_csv(index=False), end="")
