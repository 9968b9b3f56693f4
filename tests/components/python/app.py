"""For componentize-py: counts the words of stdin into a file, and exits with 1 if there are none."""

import collections
import json
import os
import sys
from pathlib import Path


class Run:
    def run(self):
        counts = collections.Counter(sys.stdin.read().split())
        Path("/out/counts.json").write_text(json.dumps(counts))
        print(sys.argv[1:], os.environ["K"], counts.most_common(), os.listdir("/out"), flush=True)
        if not counts:
            os._exit(1)
