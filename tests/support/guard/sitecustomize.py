import os
from pathlib import Path

import loopback_guard

loopback_guard.install(Path(os.environ.get("LOOPBACK_GUARD_REPORT", os.devnull)).write_text)
